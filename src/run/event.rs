//! What a worker reports. No vendor's words pass this line. A far side sends these as JSON, so a change here
//! is a change of the protocol.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{AgentMessage, Hold, Payer, Quota, Reason, Spend, Tokens, Trouble};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// It comes first. `open_folders` are those beside the workspace in which the worker's file tools may write.
    Confined {
        hold: Option<Hold>,
        open_folders: Vec<PathBuf>,
    },
    SessionStarted {
        id: String,
        model: Option<String>,
    },
    /// A piece of what the worker says.
    Text(String),
    /// The pieces so far make a whole message, which a retry no longer replaces.
    TextEnded,
    Thinking(String),
    ToolStarted {
        id: String,
        call: ToolCall,
    },
    /// Those lines of an open call's output in which the system refuses it something. A sandbox may be the cause.
    AccessRefused {
        id: String,
        lines: Vec<String>,
    },
    /// `output` is only its start.
    ToolEnded {
        id: String,
        ok: bool,
        output: String,
    },
    Usage(Usage),
    /// The worker's own account of what it has spent since it started. It replaces the sum of its requests.
    Total(Spend),
    /// Something was spent that the worker does not report.
    Unmetered,
    /// The worker's count of what its session has cost, earlier attempts included.
    SessionCost(f64),
    ContextWindow(u64),
    ContextUsed(u64),
    /// A request to the model failed. `None` if the cause is of no known kind.
    RequestFailed(Option<Trouble>),
    /// All that the failed request said is void, its whole messages too.
    ResponseDropped,
    /// What the worker said since its last tool call was meant for itself, as a summary of its context is.
    AnswerWithdrawn,
    Retry(String),
    Quotas(Vec<Quota>),
    PaidBy(Payer),
    PermissionRequested(PermissionRequest),
    Denied(String),
    SteeringDelivered(String),
    Told(AgentMessage),
    /// Something that the result must mention.
    Note(String),
    /// A note that would be the same for many runs, and so goes only into the first such result of a session.
    NoteOnce(String),
    Ended(Ending),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    /// The command, file or query that the call is about; may be empty.
    pub target: String,
    /// The files that the call changes, as the worker names them.
    pub files: Vec<String>,
}

impl std::fmt::Display for ToolCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.target.as_str() {
            "" => f.write_str(&self.name),
            target => write!(f, "{}: {target}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub model: Option<String>,
    pub tokens: Tokens,
    /// Absent when the worker names no cost; the engine then estimates one.
    pub usd: Option<f64>,
    /// How many of the conversation's requests it covers: none if it was spent beside it, as by a helper.
    pub turns: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PermissionRequest {
    pub id: String,
    pub action: Action,
    pub call: ToolCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Shell,
    /// A command that another extension's tool runs, and that our sandbox therefore cannot hold.
    ForeignShell,
    /// A change to the call's `files`.
    Write,
    /// A file change that the harness does not count as an ordinary edit in the workspace.
    ProtectedWrite,
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Completed,
    Failed(Reason, String),
}

impl Ending {
    pub fn error(message: impl Into<String>) -> Self {
        Self::Failed(Reason::Error, message.into())
    }

    pub fn cut_off() -> Self {
        Self::Failed(Reason::CutOff, "The answer was cut off by the model's output token limit.".into())
    }

    pub fn aborted() -> Self {
        Self::Failed(Reason::Stopped, "The worker was aborted before it finished.".into())
    }
}
