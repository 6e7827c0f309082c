//! The vocabulary that every layer shares. A run is one task given to one worker.

mod event;
mod key;
pub mod limits;
mod outcome;
mod refusal;
mod spec;
mod spend;
pub mod text;

pub use event::{Action, Ending, Event, PermissionRequest, ToolCall, Usage};
pub use key::{RunId, RunKey};
pub use outcome::{Finished, Outcome, Reason, Standing, Status};
pub use refusal::Refusal;
pub use spec::{Env, Permission, RunSpec, ShellPolicy, WorkerKind};
pub use spend::{Price, Spend, Tokens};
