//! The terms on which a harness session last ran. The CLIs forget them, and a resume may come from any pi session.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Home, files};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resumable {
    pub harness: String,
    pub mode: String,
    pub model: Option<String>,
    pub cwd: PathBuf,
    /// Folders outside `cwd` that the prompt pointed to.
    pub readable: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    terms: Resumable,
}

impl Resumable {
    pub fn load(home: &Home, session: &str) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(&std::fs::read(home.resumable(session)).ok()?).ok()?;
        (stored.version == VERSION).then_some(stored.terms)
    }

    pub fn save(&self, home: &Home, session: &str) -> std::io::Result<()> {
        let stored = Stored { version: VERSION, terms: self.clone() };
        files::write_atomically(&home.resumable(session), &serde_json::to_vec(&stored)?)
    }
}
