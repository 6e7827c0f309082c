//! A pi session that the host runs for the engine: how it is to start, and what the host tells of it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::run::RunKey;

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct SubagentStart {
    pub key: RunKey,
    /// The id of the parent session.
    pub parent: String,
    /// The attempt whose session is still in memory, and is to be used.
    pub reuse: Option<RunKey>,
    /// Otherwise the session file to reopen; without one, a new session is made in `folder`.
    pub file: Option<String>,
    pub folder: Option<PathBuf>,
    pub prompt: String,
    pub cwd: PathBuf,
    /// Whose settings and extensions apply. It differs from `cwd` in a worktree.
    pub project: PathBuf,
    /// A new session starts with the parent's conversation up to this entry.
    pub fork: Option<String>,
    /// The only tools that it has, if they are limited.
    pub tools: Option<Vec<String>>,
    pub withheld_tools: Vec<String>,
    pub loads_extensions: bool,
    /// As `provider/id`.
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub is_trusted: bool,
    pub excluded_extensions: Vec<String>,
    /// An extension that gives no tool or provider, and hears only these events, is not started.
    pub events_beside_work: Vec<&'static str>,
}

/// What the host tells of a subagent. `finished` comes last, and always.
#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SubagentReport {
    /// The session is ready, and is about to be given the prompt.
    Opened {
        file: Option<String>,
        context_window: Option<u64>,
    },
    /// One of pi's session events, as JSON.
    Event {
        json: String,
    },
    /// A tool call, which may be one that a script makes, waits for an `answerSubagent` signal.
    Asks {
        id: String,
        name: String,
        json: String,
        /// The tool is the shell whose commands the engine runs.
        #[ts(optional)]
        is_supervised: Option<bool>,
    },
    /// An extension blocked a tool call, whose arguments are given as JSON.
    Blocked {
        name: String,
        json: String,
    },
    /// The extensions that have handlers, and were not started.
    LeftOut {
        names: Vec<String>,
    },
    Note {
        text: String,
    },
    Finished {
        error: Option<String>,
    },
}
