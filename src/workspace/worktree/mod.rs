//! A run's private copy of a project, which users know as its worktree.
//!
//! Its folder holds the [`record`], the copy itself under `tree/`, the latest patch, and [`snapshots`]. The copy has a
//! [`repository`] of its own, so no git command in it reaches the user's refs, stash, configuration or index. What the
//! run changed is found by comparing the files with the *base*: a snapshot of what they were when it started.
//!
//! | To | See |
//! | --- | --- |
//! | make one | [`create`], [`survey`] |
//! | open or remove one | [`lifecycle`] |
//! | find out what the run did | [`collect`], [`commits`], [`versions`], [`losses`], [`project_changes`] |
//! | bring that into the project, and take it back | [`apply`], [`journal`] |
//! | commit what was brought | [`committing`] |
//! | bring the project's changes into the copy | [`update`] |
//! | have another machine work on it | [`shipment`], [`far_copy`], [`arrivals`] |

mod apply;
mod arrivals;
mod collect;
mod commits;
mod committing;
mod create;
mod disk;
mod far_copy;
mod journal;
mod lifecycle;
mod losses;
mod merge;
mod project_changes;
mod record;
mod repository;
mod rewrite;
mod setup;
mod shipment;
mod snapshots;
mod staged;
mod survey;
#[cfg(test)]
mod tests;
mod update;
mod version_1;
mod versions;

use std::path::{Path, PathBuf};

pub use apply::{Applied, ApplyError};
pub use arrivals::{Arrivals, FileKind};
pub use committing::Committer;
pub use create::{CopyProgress, Wanted};
pub use far_copy::FarCopy;
pub use journal::Entry as PastApply;
pub use lifecycle::Discarded;
pub use record::{Record, record};
pub use shipment::{Layout, Packing, ProjectName};

use self::snapshots::Snapshots;
use crate::run::{Env, Isolation, is_hex_name, random_hex};
use crate::store::lock::Lock;
use crate::store::{Home, files};

const NAME_DIGITS: usize = 8;

/// The worktrees of one project.
#[derive(Clone)]
pub struct Worktrees {
    home: Home,
    root: PathBuf,
    env: Env,
}

/// While this exists, no other run or command uses the worktree.
pub struct Worktree {
    project: Worktrees,
    folder: PathBuf,
    record: Record,
    _lock: Lock,
}

/// The folder in the copy that corresponds to `isolation.origin`.
pub fn cwd(isolation: &Isolation) -> PathBuf {
    let root = super::root(&isolation.origin);
    let below = isolation.origin.strip_prefix(root).unwrap_or(Path::new(""));
    let name = record(&isolation.folder).map_or_else(|| record::tree_name(root), |record| record.tree_name());
    isolation.folder.join("tree").join(name).components().chain(below.components()).collect()
}

pub fn new_name() -> String {
    format!("w{}", random_hex(NAME_DIGITS))
}

pub fn is_name(word: &str) -> bool {
    is_hex_name(word, "w", NAME_DIGITS)
}

pub fn name(folder: &Path) -> String {
    files::name(folder)
}

impl Worktrees {
    /// For the project that holds `cwd`.
    pub fn new(home: &Home, cwd: &Path, env: &Env) -> Self {
        Self { home: home.clone(), root: super::root(cwd).to_owned(), env: env.clone() }
    }

    /// Where its new worktrees go.
    pub fn folder(&self) -> PathBuf {
        self.home.worktrees(&self.root)
    }

    /// Oldest first. Those whose project has moved or is gone are among them, since no other list would show them.
    pub fn list(&self) -> Vec<(PathBuf, Record)> {
        let folders = files::list(&self.home.all_worktrees()).into_iter().flat_map(|project| files::list(&project));
        let recorded = folders.filter_map(|folder| record(&folder).map(|record| (folder, record)));
        let mut listed: Vec<_> =
            recorded.filter(|(_, record)| record.project.root == self.root || record.project.is_gone()).collect();
        listed.sort_by_key(|(_, record)| record.created);
        listed
    }

    /// Where the worktree with this name is, or would be made.
    pub fn folder_named(&self, wanted: &str) -> PathBuf {
        let usual = self.folder().join(wanted);
        let elsewhere = || self.list().into_iter().map(|(folder, _)| folder).find(|folder| name(folder) == wanted);
        if usual.exists() { usual } else { elsewhere().unwrap_or(usual) }
    }
}

impl Worktree {
    pub fn tree(&self) -> PathBuf {
        self.record.tree(&self.folder)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    fn snapshots(&self) -> Snapshots {
        let (folder, format) = (self.folder.join("snapshots"), self.record.object_format);
        Snapshots { folder, format, env: self.project.env.clone() }
    }

    fn base_file(&self) -> PathBuf {
        self.folder.join("snapshots/base")
    }

    /// Fails if the project that was copied is no longer where it was.
    fn check_project(&self) -> Result<(), String> {
        match &self.record.project.root {
            root if *root == self.project.root => Ok(()),
            root => Err(format!(
                "it is a copy of {}, which is no longer there. If this is that project, use the patch that /delegate diff names",
                root.display()
            )),
        }
    }
}
