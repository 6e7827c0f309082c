//! What to ask of an ACP agent, and how it differs from other agents.

use std::path::PathBuf;

use crate::dialect::Effects;

pub struct AcpConfig {
    pub title: String,
    pub cwd: PathBuf,
    pub resume: Option<String>,
    /// `None` for an agent that has no modes.
    pub mode: Option<String>,
    /// The way to sign in, for an agent that asks to be told.
    pub auth_method: Option<String>,
    /// `None` if the model is given on the command line.
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub add_dirs: Vec<PathBuf>,
    /// What the session had cost before, if that is known.
    pub spent_usd: Option<f64>,
    /// Whether the agent adds a second prompt to the running turn.
    pub takes_steering: bool,
    pub counts_only_last_request: bool,
    /// Whether a failed call's output says that the agent's own rules refused it.
    pub is_denial: fn(&str) -> bool,
    /// ACP has no word for a retry, so this looks for one in a line of stderr.
    pub read_retry: fn(&str, &mut Effects),
}
