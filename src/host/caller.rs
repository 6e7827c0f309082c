//! Who is asking: one tool call or typed command, with the facts that only the host knows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::models::Models;
use crate::run::Env;

#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Caller {
    /// Any unique text. `cancel` takes it, and the run's views carry it.
    pub id: String,
    /// The attached session that asks. Without one, the result is only returned.
    pub session: Option<String>,
    pub cwd: PathBuf,
    /// The whole environment for the run.
    #[ts(type = "Record<string, string | undefined>")]
    pub env: Env,
    /// Without them the project is not trusted.
    pub trust: Option<TrustFacts>,
    /// A person's standing consent to `danger`, which counts only where there is no UI to ask.
    pub allows_danger: Option<bool>,
    /// Needed for a run on one of pi's models.
    pub models: Option<Models>,
    /// Needed for a controller's agent.
    pub pi: Option<PiProgram>,
    /// The session's own tools, without any narrowing by controller mode.
    pub active_tools: Option<Vec<String>>,
    /// The last entry of the conversation before the message that makes this call.
    pub last_entry: Option<String>,
    /// The tasks of the other calls in that message, from which a run's title has to set it apart.
    pub sibling_tasks: Option<Vec<String>>,
    /// The call is part of a `/split-agent` turn.
    pub is_creating_agent: Option<bool>,
}

/// What pi knows about trust in the caller's project, beyond what it has saved.
#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TrustFacts {
    /// What pi reports, which is also true where nobody was asked.
    pub pi_trusts: bool,
    /// pi was started with `--approve`.
    pub has_approve_flag: bool,
    /// The folder had protected files when pi opened it, so pi's answer was a decision.
    pub pi_decided: bool,
}

/// How the running pi was started.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct PiProgram {
    /// The executable, and its script if it has one.
    pub command: Vec<String>,
    /// The values of its `--extension` flags.
    pub extensions: Vec<String>,
    /// Its arguments that choose skills, instructions and tools, which an agent's pi gets too.
    #[serde(default)]
    pub shared_args: Vec<String>,
    /// The provider that it started on, and the value of its `--api-key`.
    #[serde(default)]
    pub api_key: Option<(String, String)>,
    /// It has `--no-extensions`.
    pub loads_only_those: bool,
    /// By the id of each provider that an extension registered: that extension's file, if it is known.
    pub provider_files: BTreeMap<String, Option<String>>,
    /// The extension that gives a controller's agent its tools and guards.
    pub agent_extension: String,
}

/// A pi session that attaches to the engine.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct SessionInfo {
    pub id: String,
    pub cwd: PathBuf,
    /// Where pi saves it. The file may not exist yet.
    pub file: Option<PathBuf>,
    pub has_ui: bool,
    /// Its UI is pi's own, and not an RPC client's.
    #[serde(default)]
    pub is_terminal: bool,
}
