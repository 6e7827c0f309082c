//! What passes between Rust and its host, which is pi or a program that uses the public API.

mod caller;
mod cancellation;
mod definitions;
mod link;
mod models;
mod signal;
mod subagent;

pub use caller::{Caller, PiProgram, SessionInfo, TrustFacts};
pub use cancellation::{Cancellation, Cancellations};
pub use definitions::{CommandDefinition, Completion, ToolDefinition, TypedCommand};
#[cfg(test)]
pub use link::ListedPrice;
pub use link::{Asker, Host, fits_a_dialog};
pub use models::Models;
pub use signal::Signal;
pub use subagent::{SubagentReport, SubagentStart};
