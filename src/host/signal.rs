//! All that Rust tells its host unasked.

use std::path::PathBuf;

use serde::Serialize;
use ts_rs::TS;

use super::subagent::SubagentStart;
use crate::run::{RunId, RunKey, RunView};

#[derive(Clone, Debug, Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Signal {
    /// The runs that changed, at most 20 times a second.
    Changed {
        runs: Vec<RunView>,
    },
    /// `collect` may have something.
    Mail,
    /// Reply with the chosen option. Without options it is a confirmation: reply with a boolean.
    Dialog {
        id: u32,
        title: String,
        body: String,
        options: Vec<String>,
        /// The run that asks, if one does.
        run: Option<RunId>,
        /// The user is not waiting for it, so it must not come up by itself.
        #[serde(rename = "isBackground")]
        is_background: bool,
    },
    /// Something that the user should know now.
    Notice {
        text: String,
    },
    /// A dialog that is no longer wanted.
    Withdrawn {
        id: u32,
    },
    /// Reply with every listed price for a model of this id.
    Price {
        id: u32,
        model: String,
    },
    /// The user chose to trust this project from now on.
    SaveTrust {
        cwd: PathBuf,
    },
    StartSubagent(Box<SubagentStart>),
    SteerSubagent {
        key: RunKey,
        message: String,
    },
    /// Answers an `asks` report. The call may go ahead unless there is a denial.
    AnswerSubagent {
        key: RunKey,
        id: String,
        denial: Option<String>,
    },
    AbortSubagent {
        key: RunKey,
    },
    /// The subagent's session is no longer kept in memory.
    ReleaseSubagent {
        key: RunKey,
    },
}
