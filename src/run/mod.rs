//! The vocabulary that every layer shares. A run is one task given to one worker.

mod assignment;
mod event;
mod failure;
mod key;
pub mod limits;
mod listed;
mod model_size;
mod outcome;
mod permission;
mod refusal;
mod rounds;
pub mod slips;
mod spec;
mod spend;
pub mod text;
mod view;
mod waiting;

pub use assignment::{AgentMessage, Assignment, TaskEvent, TaskStatus, TaskUpdate};
pub use event::{Action, Ending, Event, PermissionRequest, ToolCall, Usage};
pub use failure::{Failure, FailureKind, Hop, Payer, Quota, Reset, Trouble};
pub use key::{RunId, RunKey, is_hex_name, random_hex};
pub use listed::Listed;
pub use model_size::ModelSize;
pub use outcome::{Changes, Check, Finished, InPlace, Outcome, Reason, RunSnapshot, Status};
pub use permission::{Hold, Permission, SandboxKind, ShellPolicy};
pub use refusal::Refusal;
pub use rounds::{Review, Round, Rounds, Share};
pub use spec::{
    Absent, Asked, Env, Fanout, Granted, Isolation, PI_HARNESS, RunSpec, THINKING_LEVELS, WorkerKind, lowest,
    thinking_level,
};
pub use spend::{Price, Spend, Tokens};
pub use view::{FeedKind, FeedLine, RunView};
pub use waiting::{contained, or_never};
