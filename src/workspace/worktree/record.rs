//! `worktree.json`. It is written last and removed first, so a folder without one holds no work.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::disk::{self, write};
use super::merge::ConflictKind;
use crate::run::RunId;
use crate::store::files;
use crate::workspace::git_index::ObjectFormat;
use crate::workspace::has_repository;

pub const VERSION: u32 = 2;
const FILE: &str = "worktree.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub(super) version: u32,
    #[serde(flatten)]
    pub project: Project,
    /// The copy's folder under `tree/`, if the project had another name then.
    tree_name: Option<PathBuf>,
    /// Only in version 1: the git tree of the files that it started with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<String>,
    pub purpose: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<RunId>,
    /// The fan-out that the run belongs to, whose other worktrees are attempts at the same task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fanout: Option<String>,
    /// The host on which its latest run worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub created: jiff::Timestamp,
    /// When the project's `setup` command last ran in it, once it has passed. Ignored files that are older are not the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) set_up: Option<jiff::Timestamp>,
    /// The exceptions to that: the ignored paths that the run had written by then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) written_before_setup: Vec<String>,
    /// An update has changed files since, perhaps the list of dependencies.
    #[serde(default)]
    pub(super) is_setup_due: bool,
    /// For the run: how the repeat of that command has failed, until it passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_failure: Option<String>,
    /// The latest check of its work has failed.
    #[serde(default)]
    pub has_failed_check: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) updated: Option<jiff::Timestamp>,
    /// How a check went that was run after its run had ended, and that the run has not been told of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_check: Option<String>,
    #[serde(default)]
    pub(super) object_format: ObjectFormat,
    /// The path of each repository in the copy, with a final slash. That of the project itself is empty.
    #[serde(default = "only_the_project")]
    pub(super) repositories: Vec<String>,
    /// The prefix of each submodule that the user has not checked out.
    #[serde(default)]
    pub(super) absent_submodules: Vec<String>,
    /// The ignored paths that were asked for.
    #[serde(default)]
    pub(super) include: Vec<String>,
    /// The conflicts that the last update left.
    #[serde(default)]
    pub(super) conflicts: Vec<OpenConflict>,
    /// It was updated, and no run has been told yet.
    #[serde(default)]
    pub(super) has_news: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenConflict {
    pub path: String,
    pub kind: ConflictKind,
}

/// The user's repository, in a form that recognizes it after it was moved or renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Project {
    pub root: PathBuf,
    identity: Option<String>,
}

fn only_the_project() -> Vec<String> {
    vec![String::new()]
}

pub fn tree_name(root: &Path) -> PathBuf {
    root.file_name().unwrap_or("project".as_ref()).into()
}

/// The inode and creation time of `.git`. They identify a repository, and survive a move within one file system.
fn identity(root: &Path) -> Option<String> {
    let git = root.join(".git").symlink_metadata().ok()?;
    let born = git.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&git);
    #[cfg(windows)]
    let inode = 0;
    Some(format!("{inode}-{}", born?.as_nanos()))
}

impl Project {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), identity: identity(root) }
    }

    pub fn is_gone(&self) -> bool {
        !has_repository(&self.root)
    }

    pub fn is_now_at(&self, root: &Path) -> bool {
        self.root == root || self.is_gone() && self.identity.is_some() && self.identity == identity(root)
    }
}

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}

pub fn record(folder: &Path) -> Option<Record> {
    files::read_json(&folder.join(FILE))
}

pub fn remove(folder: &Path) -> Result<(), String> {
    disk::if_present(std::fs::remove_file(folder.join(FILE))).map(drop).map_err(|error| error.to_string())
}

impl Record {
    pub fn note_absent_submodules(&mut self, folders: &[Vec<u8>]) {
        self.absent_submodules = folders.iter().map(|name| format!("{}/", String::from_utf8_lossy(name))).collect();
    }

    /// The run that it was made for. Older records have its id only at the start of their purpose.
    pub fn run(&self) -> Option<RunId> {
        self.run.or_else(|| self.purpose.split(' ').next()?.parse().ok())
    }

    pub(super) fn new(root: &Path, purpose: String, run: Option<RunId>, include: Vec<String>) -> Self {
        let (project, created, repositories) = (Project::at(root), jiff::Timestamp::now(), only_the_project());
        Self { version: VERSION, project, purpose, run, created, repositories, include, ..Self::default() }
    }

    pub(super) fn read(folder: &Path) -> Result<Self, String> {
        let path = folder.join(FILE);
        files::refuse_newer(&path, VERSION).map_err(|error| format!("{}: {error}", path.display()))?;
        record(folder).ok_or_else(|| format!("{} is damaged; the files are beside it", path.display()))
    }

    pub(super) fn save(&self, folder: &Path) -> Result<(), String> {
        write(&folder.join(FILE), &serde_json::to_vec(self).map_err(|error| error.to_string())?)
    }

    pub(super) fn tree_name(&self) -> PathBuf {
        self.tree_name.clone().unwrap_or_else(|| tree_name(&self.project.root))
    }

    pub(super) fn tree(&self, folder: &Path) -> PathBuf {
        folder.join("tree").join(self.tree_name())
    }

    pub(super) fn move_to(&mut self, root: &Path) {
        (self.tree_name, self.project) = (Some(self.tree_name()), Project::at(root));
    }
}
