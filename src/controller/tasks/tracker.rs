//! The tasks in `.pi/tracker`. Only those that are not archived are kept in memory and looked at again, so the cost
//! of a refresh does not grow with the archive.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::task::{self, Task, TaskStatus};
use super::task_files::{self, ACCEPTANCE, INSTRUCTIONS, TaskFiles, checked_text};
use crate::controller::json::{pretty, without_unset};
use crate::controller::project::{TRACKER, unwritable};
use crate::run::{Refusal, limits, random_hex, text};
use crate::store::files;

const STATE: &str = crate::run::Assignment::STATE;
const STATE_BYTES: usize = 64_000_000;
const SLUG_CHARS: usize = 40;
/// File times are coarse, so a folder that changed this recently may change again and keep its time.
const UNSETTLED: Duration = Duration::from_millis(100);

type Stamp = Option<(SystemTime, u64)>;

#[derive(Debug)]
struct Entry {
    stamp: Stamp,
    /// The error says what is damaged.
    task: Result<Task, String>,
}

#[derive(Debug)]
pub struct Tracker {
    folder: PathBuf,
    listed: Stamp,
    open: BTreeMap<String, Entry>,
    archived: HashSet<String>,
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().and_then(|file| Some((file.modified().ok()?, file.len())))
}

/// The title's words in lower case, with hyphens between them.
pub fn slug(title: &str) -> String {
    let lower = title.to_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "task".to_owned() } else { words.join("-") }
}

pub fn checked_title(title: &str) -> Result<String, Refusal> {
    let title = text::one_line(title, usize::MAX);
    match (1..=limits::TRACKER_TITLE_CHARS).contains(&title.chars().count()) {
        true => Ok(title),
        false => Err(Refusal::invalid(format!("`title` must have 1 to {} characters.", limits::TRACKER_TITLE_CHARS))),
    }
}

fn new_id(title: &str) -> String {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ");
    format!("{time}-{}-{}", text::head(&slug(title), SLUG_CHARS).trim_end_matches('-'), random_hex(6))
}

fn encoded(task: &Task) -> std::io::Result<Vec<u8>> {
    pretty(&without_unset(serde_json::to_value(task)?))
}

impl Tracker {
    pub fn new(project: &Path) -> Self {
        Self { folder: project.join(TRACKER), listed: None, open: BTreeMap::new(), archived: HashSet::new() }
    }

    /// Takes in what others wrote. What is in memory stands for the tasks that `is_live` names.
    pub fn refresh(&mut self, is_live: impl Fn(&str) -> bool) {
        let now = stamp(&self.folder);
        if now != self.listed || now.is_none() {
            self.listed = now.filter(|(time, _)| !time.elapsed().is_ok_and(|age| age < UNSETTLED));
            let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let ids: HashSet<_> = folders.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            self.archived.retain(|id| ids.contains(id));
            self.open.retain(|id, _| ids.contains(id) || is_live(id));
            for id in ids.into_iter().filter(|id| task_files::is_task_id(id) && !self.archived.contains(id)) {
                self.open.entry(id).or_insert(Entry { stamp: None, task: Err(String::new()) });
            }
        }
        let is_outdated = |(id, entry): &(&String, &Entry)| {
            !is_live(id) && (entry.task.is_err() || entry.stamp != stamp(&self.folder.join(id).join(STATE)))
        };
        for id in self.open.iter().filter(is_outdated).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let stamp = stamp(&self.folder.join(&id).join(STATE));
            self.remember(&id, stamp, self.read(&id));
        }
    }

    /// For a new controller: forgets what may be outdated, and removes what a killed one left half written.
    pub fn take_over(&mut self) {
        self.open.clear();
        self.listed = None;
        self.refresh(|_| false);
        files::sweep_drafts(&self.folder, 1);
        self.open.keys().for_each(|id| files::sweep_drafts(&self.folder.join(id), 2));
    }

    fn remember(&mut self, id: &str, stamp: Stamp, task: Result<Task, String>) {
        if task.as_ref().is_ok_and(|task| task.status == TaskStatus::Archived) {
            self.open.remove(id);
            self.archived.insert(id.to_owned());
        } else {
            self.open.insert(id.to_owned(), Entry { stamp, task });
        }
    }

    fn read(&self, id: &str) -> Result<Task, String> {
        let task_files = TaskFiles { folder: self.folder.join(id) };
        let path = task_files.folder.join(STATE);
        let damaged = |cause: String| format!("{}: {}", path.display(), text::one_line(&cause, 300));
        let json = files::read_whole_text(&path, STATE_BYTES).map_err(|error| damaged(error.to_string()))?;
        let json = crate::dialect::json::repaired(json.as_bytes());
        let mut task: Task = serde_json::from_str(&json).map_err(|error| {
            damaged(
                files::refuse_newer(&path, task::VERSION).err().map_or(error.to_string(), |newer| newer.to_string()),
            )
        })?;
        if task.version > task::VERSION {
            return Err(damaged(files::newer_format(task.version.into()).to_string()));
        }
        if task.id != id {
            return Err(damaged(format!("its id is {:?}, which is not the folder's name", task.id)));
        }
        task.upgrade();
        if task.status != TaskStatus::Archived {
            // A crash can come between a requirement's file and the state that counts it.
            let last = task_files.last_requirement();
            if last > task.revision {
                task.revise(last);
            }
            if let Some(missing) =
                TaskFiles::definition(task.revision).find(|name| !task_files.folder.join(name).is_file())
            {
                return Err(format!("{} is missing", task_files.folder.join(missing).display()));
            }
        }
        Ok(task)
    }

    /// Those that are neither archived nor damaged, newest first.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.open.values().rev().filter_map(|entry| entry.task.as_ref().ok())
    }

    /// Each id, with what is wrong.
    pub fn damaged(&self) -> impl Iterator<Item = (&str, &str)> {
        self.open.iter().filter_map(|(id, entry)| Some((id.as_str(), entry.task.as_ref().err()?.as_str())))
    }

    pub fn archived_count(&self) -> usize {
        self.archived.len()
    }

    pub fn has(&self, id: &str) -> bool {
        self.open.contains_key(id) || self.archived.contains(id)
    }

    pub fn get(&self, id: &str) -> Result<Task, Refusal> {
        let task = match self.open.get(id) {
            Some(entry) => entry.task.clone(),
            None if self.archived.contains(id) => self.read(id),
            None => {
                let id = text::one_line(id, 110);
                return Err(Refusal::invalid(format!("There is no task {id:?}. The action `tasks` lists their ids.")));
            }
        };
        task.map_err(|fault| {
            Refusal::unavailable(format!("Task {id} is damaged: {fault}. Mend it, or remove its folder."))
        })
    }

    /// For a change that stays in memory until [`Self::flush`].
    pub fn get_mut(&mut self, id: &str) -> Option<&mut Task> {
        self.open.get_mut(id)?.task.as_mut().ok()
    }

    pub fn flush(&mut self, id: &str) -> Result<(), Refusal> {
        self.save(&self.get(id)?)
    }

    /// On an error nothing has changed.
    pub fn save(&mut self, task: &Task) -> Result<(), Refusal> {
        let path = self.folder.join(&task.id).join(STATE);
        encoded(task)
            .and_then(|json| files::write_atomically(&path, &json))
            .map_err(|error| unwritable(&path, error))?;
        self.remember(&task.id, stamp(&path), Ok(task.clone()));
        Ok(())
    }

    /// Gives `draft` its id. The folder appears with all its files or not at all.
    pub fn create(&mut self, draft: Task, instructions: &str, acceptance: &str) -> Result<Task, Refusal> {
        let title = checked_title(&draft.title)?;
        let texts = [
            (INSTRUCTIONS, checked_text("instructions", instructions)?),
            (ACCEPTANCE, checked_text("acceptance", acceptance)?),
        ];
        let task = Task { version: task::VERSION, id: new_id(&title), title, ..draft };
        let folder = self.folder.join(&task.id);
        let write = || {
            files::create_folder(&self.folder)?;
            let draft = tempfile::tempdir_in(&self.folder)?;
            texts
                .iter()
                .try_for_each(|(name, text)| files::write_atomically(&draft.path().join(name), text.as_bytes()))?;
            files::write_atomically(&draft.path().join(STATE), &encoded(&task)?)?;
            std::fs::rename(draft.path(), &folder)
        };
        write().map_err(|error| unwritable(&folder, error))?;
        self.remember(&task.id, stamp(&folder.join(STATE)), Ok(task.clone()));
        Ok(task)
    }

    pub fn delete_all(&mut self) -> Result<(), Refusal> {
        let removed = if self.folder.exists() { std::fs::remove_dir_all(&self.folder) } else { Ok(()) };
        self.archived.clear();
        self.take_over();
        removed.map_err(|error| Refusal::unavailable(format!("Cannot delete {}: {error}.", self.folder.display())))
    }
}
