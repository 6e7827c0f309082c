//! What the controller tells an agent's process as it starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// Holds the agent's [`AgentSetup`], as JSON.
pub const SETUP_VARIABLE: &str = "PI_DEPUTY_AGENT";

/// An agent's task, and what it may do there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct AgentSetup {
    pub project: PathBuf,
    pub task: String,
    pub artifact: Option<String>,
    pub edits_markdown: bool,
    pub is_study: bool,
}
