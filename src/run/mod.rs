//! The vocabulary that every layer shares. A run is one task given to one worker.

mod assignment;
pub mod command;
mod event;
mod key;
pub mod limits;
mod outcome;
mod refusal;
pub mod slips;
mod spec;
mod spend;
pub mod text;

pub use assignment::{AgentMessage, Assignment, TaskUpdate};
pub use event::{Action, Ending, Event, PermissionRequest, ToolCall, Usage};
pub use key::{RunId, RunKey, is_hex_name, random_hex};
pub use outcome::{Changes, Check, Finished, Listed, Outcome, Reason, RunSnapshot, Status};
pub use refusal::Refusal;
pub use spec::{
    Absent, Asked, Env, Fanout, Isolation, PI_HARNESS, Permission, RunSpec, ShellPolicy, THINKING_LEVELS, WorkerKind,
};
pub use spend::{Price, Spend, Tokens};
