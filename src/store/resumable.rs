//! The terms on which a harness session last ran. The CLIs forget them, and a resume may come from any pi session.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Home, files};
use crate::run::{Isolation, Permission};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Resumable {
    pub harness: String,
    pub mode: String,
    pub permission: Option<Permission>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    /// The user's own folder, also for a run in a worktree.
    pub cwd: PathBuf,
    pub isolation: Option<Isolation>,
    pub add_dirs: Vec<PathBuf>,
    /// Folders outside `cwd` that the prompt pointed to.
    pub readable: Vec<PathBuf>,
    /// A digest of the instructions that it was given for its mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The command that checked its last run. It is named, and never run from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// What the session has cost so far, if that is known.
    pub spent_usd: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    terms: Resumable,
}

impl Resumable {
    pub fn digest_of(instructions: &str) -> String {
        super::home::digest(instructions.as_bytes())
    }

    /// Whether the session has these instructions already. For a record without a digest, the mode's name decides.
    pub fn knows(&self, mode: &str, instructions: &str) -> bool {
        self.mode == mode && self.instructions.as_ref().is_none_or(|known| *known == Self::digest_of(instructions))
    }

    pub fn load(home: &Home, session: &str) -> Option<Self> {
        let stored: Stored = files::read_json(&home.resumable(session))?;
        (stored.version == VERSION).then_some(stored.terms)
    }

    pub fn save(&self, home: &Home, session: &str) -> std::io::Result<()> {
        let path = home.resumable(session);
        files::refuse_newer(&path, VERSION)?;
        files::write_atomically(&path, &serde_json::to_vec(&Stored { version: VERSION, terms: self.clone() })?)
    }
}
