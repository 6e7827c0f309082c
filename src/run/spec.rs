//! What a run is asked to do, and on what terms.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A child's whole environment. It comes from JavaScript, because under Bun `process.env` is invisible to Rust.
pub type Env = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Readonly,
    Edit,
    Danger,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Readonly => "readonly",
            Self::Edit => "edit",
            Self::Danger => "danger",
        })
    }
}

impl FromStr for Permission {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().replace(['-', '_'], "").as_str() {
            "readonly" => Ok(Self::Readonly),
            "edit" => Ok(Self::Edit),
            "danger" => Ok(Self::Danger),
            _ => Err(format!("{text:?} is not a permission; use readonly, edit or danger")),
        }
    }
}

/// Who decides on a shell command that an edit run's harness will not run by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ShellPolicy {
    #[default]
    Ask,
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum WorkerKind {
    /// Another vendor's CLI.
    Harness { name: String, mode: String, permission: Permission },
    /// A pi session in this process.
    Sidekick { thinking: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSpec {
    pub worker: WorkerKind,
    /// As the caller wrote it, without a template or a diff.
    pub task: String,
    pub cwd: PathBuf,
    pub model: Option<String>,
    /// The worker's own session to continue.
    pub resume: Option<String>,
    pub budget_usd: Option<f64>,
    pub timeout_ms: Option<u64>,
}

impl RunSpec {
    pub fn is_sidekick(&self) -> bool {
        matches!(self.worker, WorkerKind::Sidekick { .. })
    }

    /// Who does the work: `claude review`, or a sidekick's model without its provider.
    pub fn label(&self) -> String {
        match &self.worker {
            WorkerKind::Harness { name, mode, .. } => format!("{name} {mode}"),
            WorkerKind::Sidekick { .. } => {
                let model = self.model.as_deref().unwrap_or("default");
                model.split_once('/').map_or(model, |(_, id)| id).to_owned()
            }
        }
    }
}
