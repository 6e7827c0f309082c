//! Turns a request for a harness into runs that the engine can start: who gets it, on what terms, with which prompt, and
//! after whose consent. `delegate` and the controller's harness agents both come through here.

mod agent;
mod consent;
mod context;
mod message;
pub mod modes;
mod preparation;
mod prompt;
pub mod request;
pub mod resolve;
pub mod scope;
pub mod targets;
pub mod template;

pub use agent::{AgentRun, prepare_agent};
pub use context::PlanContext;
pub use message::{allow_message, message, steer};
pub use preparation::prepare;
pub use request::{DelegateRequest, Order};
