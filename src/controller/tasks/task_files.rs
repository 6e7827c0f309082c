//! A task's texts: write-once instructions and acceptance, and append-only requirements and artifacts.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::controller::project::{self, TRACKER, unwritable};
use crate::run::{Refusal, limits, text};
use crate::store::files;

pub const INSTRUCTIONS: &str = "instructions.md";
pub const ACCEPTANCE: &str = "acceptance.md";
pub const REQUIREMENTS: &str = "requirements";

pub struct TaskFiles {
    pub folder: PathBuf,
}

pub fn is_task_id(id: &str) -> bool {
    (2..=101).contains(&id.len())
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// As it is stored. `noun` names the parameter.
pub fn checked_text(noun: &str, text: &str) -> Result<String, Refusal> {
    match text.trim().chars().count() {
        0 => Err(Refusal::invalid(format!("`{noun}` is empty. Say it in at least a few words."))),
        count if count > limits::TRACKER_TEXT_CHARS => Err(Refusal::over_limit(format!(
            "`{noun}` has {count} characters, over the limit of {}. Shorten it, or put the material in a file and name the file.",
            limits::TRACKER_TEXT_CHARS
        ))),
        _ => Ok(format!("{}\n", text.trim())),
    }
}

fn entry_name(folder: &str, number: u32) -> String {
    format!("{folder}/{number:04}.md")
}

impl TaskFiles {
    pub fn of(project: &Path, task: &str) -> Self {
        Self { folder: project.join(TRACKER).join(task) }
    }

    /// Never through a link, with which a repository could put any of the user's files into a prompt.
    pub fn read(&self, name: &str) -> Result<String, Refusal> {
        let path = self.folder.join(name);
        let read = match path.ancestors().take(Path::new(name).components().count() + 1).any(Path::is_symlink) {
            true => Err(std::io::Error::other("it is a link")),
            false => files::read_whole_text(&path, limits::TASK_BYTES),
        };
        read.map(|text| text.trim().to_owned()).map_err(|error| {
            Refusal::unavailable(format!("Cannot read {}: {error}. Restore that file.", path.display()))
        })
    }

    pub fn last_requirement(&self) -> u32 {
        files::numbered(&self.folder.join(REQUIREMENTS), ".md").last().map_or(0, |(number, _)| *number)
    }

    /// The names of those after the first `seen`, up to `revision`.
    pub fn requirements(seen: u32, revision: u32) -> impl Iterator<Item = String> {
        (seen.saturating_add(1)..=revision).map(|number| entry_name(REQUIREMENTS, number))
    }

    /// The names of all that defines the task.
    pub fn definition(revision: u32) -> impl Iterator<Item = String> {
        [INSTRUCTIONS.to_owned(), ACCEPTANCE.to_owned()].into_iter().chain(Self::requirements(0, revision))
    }

    /// Their names, by folder and then by number.
    pub fn artifacts(&self) -> Vec<String> {
        let folders = files::list(&self.folder).into_iter().map(|path| files::name(&path));
        let entries = |folder: String| {
            let found = files::numbered(&self.folder.join(&folder), ".md").into_iter();
            found.map(move |(_, path)| format!("{folder}/{}", files::name(&path)))
        };
        folders.filter(|name| name != REQUIREMENTS && project::is_plain_name(name)).flat_map(entries).collect()
    }

    /// `name` is a file such as `reviews/0001.md`, or a folder for its newest.
    pub fn artifact_named(&self, name: &str) -> Result<String, Refusal> {
        let all = self.artifacts();
        let is_it = |known: &&String| *known == name || known.split('/').next() == Some(name.trim_end_matches('/'));
        all.iter().rfind(is_it).cloned().ok_or_else(|| {
            let known = if all.is_empty() { "none".to_owned() } else { text::listed(&all, all.len()) };
            let task = files::name(&self.folder);
            Refusal::invalid(format!("Task {task} has no artifact {:?}. It has: {known}.", text::one_line(name, 100)))
        })
    }

    /// Returns its number and its name. An agent and its controller may both append, so a taken number is skipped.
    pub fn append(&self, folder: &str, text: &str) -> Result<(u32, String), Refusal> {
        project::refuse_link(&self.folder)?;
        project::refuse_link(&self.folder.join(folder))?;
        let mut number = files::numbered(&self.folder.join(folder), ".md").last().map_or(0, |(number, _)| *number);
        loop {
            number =
                number.checked_add(1).ok_or_else(|| Refusal::over_limit(format!("{folder} has no number left.")))?;
            let name = entry_name(folder, number);
            match files::write_once(&self.folder.join(&name), text.as_bytes()) {
                Ok(()) => return Ok((number, name)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists && self.folder.join(&name).exists() => {}
                Err(error) => return Err(unwritable(&self.folder.join(name), error)),
            }
        }
    }

    /// Refuses one that would make the task too long to dispatch. Returns the new revision.
    pub fn add_requirement(&self, content: &str) -> Result<u32, Refusal> {
        let text = checked_text("content", content)?;
        let size =
            |name: String| self.folder.join(&name).metadata().map_or(0, |file| file.len() as usize + name.len() + 8);
        if Self::definition(self.last_requirement()).map(size).sum::<usize>() + text.len() > limits::TRACKER_TASK_BYTES
        {
            return Err(Refusal::over_limit(format!(
                "This requirement would take the task's texts over the limit of {} kB. Create a follow-up task for it.",
                limits::TRACKER_TASK_BYTES / 1000
            )));
        }
        self.append(REQUIREMENTS, &text).map(|(number, _)| number)
    }

    /// Each under its name as a heading.
    pub fn sections(&self, names: impl Iterator<Item = String>) -> Result<Vec<String>, Refusal> {
        names.map(|name| Ok(format!("# {name}\n\n{}", self.read(&name)?))).collect()
    }

    /// All the task's texts. Where they do not fit, the oldest artifacts and then requirements give only their path.
    pub fn context(&self, revision: u32) -> Result<String, Refusal> {
        let artifacts = self.artifacts();
        let names = || Self::definition(revision).chain(artifacts.iter().cloned());
        let mut sections = self.sections(names())?;
        let names: Vec<_> = names().collect();
        let (first, count) = (names.len() - artifacts.len(), names.len());
        let mut chars: usize = sections.iter().map(|section| section.chars().count()).sum();
        for index in (first..count).chain(2..first) {
            if chars <= limits::TRACKER_CONTEXT_CHARS {
                break;
            }
            chars -= sections[index].chars().count();
            sections[index] = format!(
                "# {}\n\n(Left out for length. Read {})",
                names[index],
                self.folder.join(&names[index]).display()
            );
        }
        Ok(sections.join("\n\n"))
    }
}
