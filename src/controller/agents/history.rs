//! The pi session of one agent on one task. It has a folder of its own, outside pi's session list.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::controller::project::unwritable;
use crate::controller::tasks::task::TaskRun;
use crate::run::{Refusal, random_hex};
use crate::store::{Home, files};

#[derive(Clone, Debug)]
pub struct History {
    pub id: String,
    pub folder: PathBuf,
}

impl History {
    pub fn new(home: &Home) -> Self {
        Self::named(home, format!("split-{}", random_hex(24)))
    }

    fn named(home: &Home, id: String) -> Self {
        Self { folder: home.agent_session(&id), id }
    }

    /// The session of an earlier run, ready to go on in `cwd`. `None` if its file is gone or was never made.
    pub fn reopen(home: &Home, run: &TaskRun, cwd: &Path) -> Result<Option<Self>, Refusal> {
        let Some(file) = file_of(home, run) else { return Ok(None) };
        let history = Self::named(home, run.session.clone());
        let bytes = std::fs::read(&file)
            .map_err(|error| Refusal::unavailable(format!("Cannot read {}: {error}.", file.display())))?;
        let Some((header, _)) = split_header(&bytes) else { return Ok(None) };
        // pi finds a session by its id and its project, and the project may have moved.
        if !file.starts_with(&history.folder) || header["cwd"].as_str().map(Path::new) != Some(cwd) {
            history.fill(&bytes, cwd)?;
        }
        Ok(Some(history))
    }

    pub fn file(&self) -> Option<PathBuf> {
        files::list(&self.folder).into_iter().rfind(|path| files::name(path).ends_with(".jsonl"))
    }

    /// Gives it the entries of the session whose file held `source`.
    pub fn fill(&self, source: &[u8], cwd: &Path) -> Result<(), Refusal> {
        let (mut header, entries) =
            split_header(source).ok_or_else(|| Refusal::unavailable("The saved file is no pi session."))?;
        (header["id"], header["cwd"]) = (json!(self.id), json!(cwd.to_string_lossy()));
        let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S-%3fZ");
        let path = self.file().unwrap_or_else(|| self.folder.join(format!("{time}_{}.jsonl", self.id)));
        files::write_atomically(&path, &[header.to_string().as_bytes(), entries].concat())
            .map_err(|error| unwritable(&path, error))
    }
}

fn split_header(session: &[u8]) -> Option<(Value, &[u8])> {
    let (header, entries) = session.split_at(memchr::memchr(b'\n', session)?);
    serde_json::from_slice(header)
        .ok()
        .filter(|header: &Value| header["type"] == "session")
        .map(|header| (header, entries))
}

fn is_session(path: &Path, id: &str) -> bool {
    let has_header = |bytes: Vec<u8>| split_header(&bytes).is_some_and(|(header, _)| header["id"] == id);
    path.extension().is_some_and(|ending| ending == "jsonl")
        && path.is_file()
        && std::fs::read(path).is_ok_and(has_header)
}

/// Ours, or else the one that pi-split-work left among pi's own sessions.
pub fn file_of(home: &Home, run: &TaskRun) -> Option<PathBuf> {
    let is_plain = run.session.starts_with(|c: char| c.is_ascii_alphanumeric())
        && run.session.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_its = |path: &PathBuf| files::name(path).ends_with(&format!("_{}.jsonl", run.session)) && path.is_file();
    // A tracker can come with a repository, and name any file.
    let recorded = || run.session_file.as_ref().map(PathBuf::from).filter(|path| is_session(path, &run.session));
    let among_pis = || files::list(&home.sessions_of_pi()).iter().flat_map(|project| files::list(project)).find(is_its);
    is_plain.then(|| History::named(home, run.session.clone()).file().or_else(recorded).or_else(among_pis)).flatten()
}
