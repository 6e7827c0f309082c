//! A run as a display shows it: already worded, and safe to draw.

use std::path::PathBuf;

use serde::Serialize;
use ts_rs::TS;

use super::{RunId, RunKey, Spend, Status};

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    pub key: RunKey,
    pub id: RunId,
    pub status: Status,
    /// The harness and mode, or a subagent's model.
    pub label: String,
    /// The start of the task, on one line.
    pub task: String,
    /// A few words that set it apart from other runs. It keeps them when it is continued.
    pub title: String,
    /// Once it has ended: the start of its answer, or why it has none.
    pub answer: Option<String>,
    /// What it is doing now, or how it ended.
    pub activity: String,
    /// While it is queued: what it waits for, if that is known.
    pub waits_for: Option<String>,
    /// Tokens and cost add up across continuations; the clock covers the latest one.
    pub tokens: String,
    pub cost: String,
    pub clock: String,
    pub spend: Spend,
    pub feed: Vec<FeedLine>,
    pub transcript: PathBuf,
    /// While it is live in this process: the id of the call that started it.
    pub call: Option<String>,
    // The public API has this name.
    #[serde(rename = "isSidekick")]
    pub is_subagent: bool,
    /// It is an agent's run on a task in controller mode.
    pub is_assigned: bool,
    pub takes_messages: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum FeedKind {
    ToolRunning,
    ToolDone,
    ToolFailed,
    Thinking,
    Text,
    Retry,
    Denied,
    Message,
}

impl FeedKind {
    pub fn mark(self) -> char {
        match self {
            Self::ToolRunning => '▶',
            Self::ToolDone => '✓',
            Self::ToolFailed => '✗',
            Self::Thinking => '∴',
            Self::Text => '✎',
            Self::Retry => '↻',
            Self::Denied => '⊘',
            Self::Message => '➜',
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct FeedLine {
    pub kind: FeedKind,
    pub mark: char,
    pub text: String,
}
