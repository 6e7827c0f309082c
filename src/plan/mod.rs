//! The only builder of a run. It decides who does the work, within which limits, with which prompt, and after whose
//! consent. Everything that can refuse a request happens here, before anything is paid for.

pub mod agents;
mod assembly;
mod build;
mod call;
mod checking;
mod consent;
mod context;
mod continuation;
mod diff;
mod fallbacks;
mod handover;
mod message;
mod model;
mod on_harness;
mod on_pi;
mod project_file;
mod prompt;
mod request;
mod resolve;
mod review;
mod rounds;
pub mod scope;
pub mod targets;
mod title;
mod trust;

pub use assembly::pi_runs_at_once;
pub use build::build;
pub use call::{Call, Calls};
pub use checking::Checker;
pub use consent::for_message as consent_to_message;
pub use context::PlanContext;
pub use diff::Diff;
pub use message::{Messaged, NextStep, check_only_a_message, message, next_step};
pub use model::on_pi as model_on_pi;
pub use project_file::ProjectCommands;
pub use request::{AgentTask, Allowances, Origin, RunRequest};
pub use review::check_name as check_reviewer;
pub use rounds::reviewer_of;
pub use trust::Trust;
