//! The only builder of a run. It decides who does the work, within which limits, with which prompt, and after whose
//! consent. Everything that can refuse a request happens here, before anything is paid for.

pub mod agents;
mod assembly;
mod build;
mod call;
mod consent;
mod context;
mod continuation;
mod message;
mod on_harness;
mod on_pi;
mod prompt;
mod request;
pub mod resolve;
pub mod scope;
pub mod targets;
mod trust;

pub use assembly::pi_runs_at_once;
pub use build::build;
pub use call::{Call, Calls};
pub use consent::for_message as consent_to_message;
pub use context::PlanContext;
pub use message::{Messaged, message};
pub use request::{AgentTask, Allowances, Origin, RunRequest};
pub use trust::Trust;
