//! The agent's side, in its own pi process: its two tools, and the guard on all others.

mod guard;
mod setup;
mod tools;

pub use guard::Guard;
pub use setup::{AgentSetup, SETUP_VARIABLE};
