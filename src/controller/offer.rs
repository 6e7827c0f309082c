//! What a session needs of controller mode before any of it is used.

use std::path::Path;

use serde::Serialize;
use ts_rs::TS;

use super::agents::creation;
use super::mode_file::ModeFile;
use super::prompts;
use super::tasks::team::Teams;
use super::tool::{TOOL_NAME, tool};
use crate::dialect::pi::READING_TOOLS;
use crate::host::ToolDefinition;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct SplitOffer {
    tool: ToolDefinition,
    /// For the system prompt, while the mode is on.
    instructions: &'static str,
    creation_type: &'static str,
    while_on: ToolLimit,
    /// For a `/split-agent` turn.
    while_creating: ToolLimit,
    /// The project's file or this process has something to restore.
    is_wanted: bool,
}

#[derive(Serialize, TS)]
pub struct ToolLimit {
    tools: Vec<&'static str>,
    /// For the model, when it calls another.
    reason: &'static str,
}

pub fn offer(teams: &Teams, project: &Path) -> SplitOffer {
    SplitOffer {
        tool: tool(),
        instructions: prompts::CONTROLLER,
        creation_type: creation::MESSAGE_TYPE,
        while_on: ToolLimit {
            tools: [TOOL_NAME].into_iter().chain(READING_TOOLS).collect(),
            reason: "In controller mode this session only delegates and reads. Give the work to an agent with split_work.",
        },
        while_creating: ToolLimit { tools: vec![TOOL_NAME], reason: "This turn only creates an agent." },
        // A file that cannot be read is restored too, so that the user hears of it.
        is_wanted: teams.has(project) || ModeFile::load(project).ok().is_none_or(|file| file.is_enabled()),
    }
}
