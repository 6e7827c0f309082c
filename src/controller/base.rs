//! Knowledge bases: a study's session, frozen as a numbered version and pinned by its hash.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{pretty, with, without_unset};
use super::project::{self, BASES, sha256, unwritable};
use super::tasks::task::{RunStatus, Task, TaskRun, TaskStatus};
use crate::run::{Refusal, text};
use crate::store::{Home, files};

/// The version of the file's format. It is not called `version`, which numbers the base's own versions.
const FORMAT: u32 = 1;
const ENTRY_BYTES: usize = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Base {
    /// Absent in pi-split-work's entries, which have no copy of their own.
    format: Option<u32>,
    pub name: String,
    pub version: u32,
    task: String,
    pub agent: String,
    session: String,
    session_file: PathBuf,
    sha256: String,
    created_at: String,
    model: Option<String>,
    think: Option<String>,
}

fn entry_path(project: &Path, name: &str, version: u32) -> PathBuf {
    project.join(BASES).join(name).join(format!("{version:06}.json"))
}

/// Newest first.
fn versions(project: &Path, name: &str) -> Vec<u32> {
    files::numbered(&project.join(BASES).join(name), ".json").into_iter().rev().map(|(version, _)| version).collect()
}

fn names(project: &Path) -> Vec<String> {
    let names = files::list(&project.join(BASES)).into_iter().map(|path| files::name(&path));
    names.filter(|name| project::is_plain_name(name)).collect()
}

impl Base {
    fn read(project: &Path, name: &str, version: u32) -> Result<Self, String> {
        let path = entry_path(project, name, version);
        let json = files::read_whole_text(&path, ENTRY_BYTES).map_err(|error| error.to_string());
        let base = json.and_then(|json| serde_json::from_str::<Self>(&json).map_err(|error| error.to_string()));
        base.and_then(|base| match base.format.filter(|format| *format > FORMAT) {
            Some(format) => Err(files::newer_format(format.into()).to_string()),
            None if (base.name.as_str(), base.version) != (name, version) => {
                Err("its name and version do not match its path".into())
            }
            None => Ok(base),
        })
        .map_err(|fault| format!("{} is damaged: {}.", path.display(), text::one_line(&fault, 300)))
    }

    /// Without a version, the newest.
    pub fn find(project: &Path, name: &str, version: Option<u32>) -> Result<Self, Refusal> {
        project::check_name("a base", name)?;
        let found = versions(project, name).into_iter().find(|known| version.is_none_or(|wanted| wanted == *known));
        let wanted = version.map(|version| format!(" with version {version}")).unwrap_or_default();
        let found = found.ok_or_else(|| {
            Refusal::invalid(format!("There is no base {name}{wanted}. The action `bases` lists them."))
        })?;
        Self::read(project, name, found).map_err(Refusal::unavailable)
    }

    /// The version that a session was published as.
    pub fn of_session(project: &Path, name: &str, session: &str) -> Option<Self> {
        let readable =
            versions(project, name).into_iter().filter_map(|version| Self::read(project, name, version).ok());
        readable.into_iter().find(|base| base.session == session)
    }

    /// Its session, if that is still what was published. The bytes that were checked are those returned.
    pub fn session_bytes(&self, project: &Path) -> Result<Vec<u8>, Refusal> {
        let own = entry_path(project, &self.name, self.version).with_extension("jsonl");
        let path = if self.format.is_some() { &own } else { &self.session_file };
        let fault = match path.is_file().then(|| std::fs::read(path)) {
            Some(Ok(bytes)) if sha256(&bytes) == self.sha256 => return Ok(bytes),
            Some(Ok(_)) => "has changed since it was published".to_owned(),
            Some(Err(error)) => format!("cannot be read ({error})"),
            None => "is missing".to_owned(),
        };
        let (name, version) = (&self.name, self.version);
        Err(Refusal::unavailable(format!(
            "Cannot clone version {version} of the base {name}: {} {fault}. Restore it, or prepare a new version.",
            path.display()
        )))
    }

    fn facts(&self) -> Value {
        let Self { name, version, task, agent, session, created_at, model, think, .. } = self;
        json!({"name": name, "version": version, "task": task, "agent": agent, "session": session, "createdAt": created_at, "model": model, "think": think})
    }
}

pub fn list(project: &Path) -> Value {
    let facts = |name: &str, version| match Base::read(project, name, version) {
        Ok(base) => base.facts(),
        Err(fault) => json!({"name": name, "version": version, "invalid": fault}),
    };
    names(project)
        .iter()
        .flat_map(|name| versions(project, name).into_iter().map(move |version| facts(name, version)))
        .collect()
}

pub fn publish(project: &Path, home: &Home, task: &Task) -> Result<Value, Refusal> {
    let Some((preparation, run)) = task.base_preparation.as_ref().zip(task.runs.last()) else {
        return Err(Refusal::invalid(format!("Task {} is no finished study. Start one with `base_prepare`.", task.id)));
    };
    let name = &preparation.name;
    project::check_name("a base", name)?;
    if let Some(base) = Base::of_session(project, name, &run.session) {
        return Ok(with(base.facts(), json!({"alreadyPublished": true})));
    }
    if task.status != TaskStatus::Review || run.status != RunStatus::Done || run.agent != preparation.agent {
        return Err(Refusal::invalid(format!(
            "A study can be published once it is in review after a run of {}. This one is {}, after a run of {}.",
            preparation.agent, task.status, run.agent
        )));
    }
    project::refuse_link(&project.join(BASES).join(name))?;
    let bytes = super::agents::history::file_of(home, run).and_then(|file| std::fs::read(file).ok());
    let bytes =
        bytes.ok_or_else(|| Refusal::unavailable("The study's session file is gone. Prepare the base again."))?;
    let version = versions(project, name).first().map_or(1, |newest| newest.saturating_add(1));
    let (path, TaskRun { agent, session, model, think, .. }) = (entry_path(project, name, version), run.clone());
    let base = Base {
        format: Some(FORMAT),
        name: name.clone(),
        version,
        task: task.id.clone(),
        agent,
        session,
        session_file: path.with_extension("jsonl"),
        sha256: sha256(&bytes),
        created_at: format!("{:.3}", jiff::Timestamp::now()),
        model,
        think,
    };
    // The entry comes last, so a crash leaves no version without its session.
    files::write_atomically(&base.session_file, &bytes)
        .and_then(|()| files::write_once(&path, &pretty(&without_unset(serde_json::to_value(&base)?))?))
        .map_err(|error| unwritable(&path, error))?;
    let message =
        format!("Published. Dispatch {} with base {name} to start from it, and `complete` this task.", base.agent);
    Ok(with(base.facts(), json!({"message": message})))
}
