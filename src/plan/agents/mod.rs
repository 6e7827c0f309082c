//! Agents: one definition, and the files that spell it.

mod definition;
pub mod modes;
pub mod template;
pub mod yaml;

pub use definition::{Access, AgentDef};
