//! Brings a worktree's changes into the user's files, by a three-way merge against its base: all of them or none, and
//! never through the user's index.

use std::fmt;
use std::path::{Path, PathBuf};

use super::disk::{self, shown};
use super::merge::{Merge, Side};
use super::snapshots::Difference;
use super::survey::Survey;
use super::{Committer, Worktree, Worktrees, losses};
use crate::run::{Changes, Listed};
use crate::workspace::blocking;
use crate::workspace::git::path_from;
use crate::workspace::git_index::{Entry, Name};

pub struct Applied {
    /// `deleted` and `uncommitted` tell what happened in the project.
    pub changes: Changes,
    /// The project had all the changes already, so there is nothing to undo.
    pub was_in_place: bool,
    /// Why the worktree is still there, as a sentence.
    pub kept: Option<String>,
}

/// Unless it is `HalfDone`, no file of the project has changed.
#[derive(Debug)]
pub enum ApplyError {
    Conflicts(Listed),
    /// Conflicts from an update are still open in these files.
    Unresolved(Listed),
    Failed(String),
    /// A write failed, and so did putting back the files before it. The next start tries that again.
    HalfDone(String),
}

impl From<String> for ApplyError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl fmt::Display for ApplyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflicts(files) => write!(f, "it conflicts with your version of {files}"),
            Self::Unresolved(files) => write!(f, "its copy still has unresolved conflicts in {files}"),
            Self::Failed(cause) | Self::HalfDone(cause) => f.write_str(cause),
        }
    }
}

impl Worktree {
    /// Applies the changes and removes the worktree. It stays if some of the run's work is only in its git.
    pub async fn apply(self) -> Result<Applied, ApplyError> {
        self.apply_for(None).await
    }

    /// As [`Self::apply`]. With a `committer`, no file changes unless that could commit the changes by themselves.
    pub async fn apply_for(self, committer: Option<&Committer>) -> Result<Applied, ApplyError> {
        self.check_project()?;
        let project = self.project.clone();
        let locked = project.lock_for_rewrite().await?;
        let (mut changes, difference) = self.collect().await?;
        if !changes.unresolved.is_empty() {
            return Err(ApplyError::Unresolved(changes.unresolved));
        }
        if changes.file_count == 0 && !changes.is_empty() {
            return Err(self.nothing_to_apply(&changes).into());
        }

        let snapshots = self.snapshots();
        let scratch = snapshots.scratch()?;
        let target = Side { root: project.root.clone(), label: "project" };
        let merge = Merge::new(scratch.path(), Side { root: self.tree(), label: "run" }, target);
        let conflicts = merge.prepare(&snapshots, &difference).await?;
        let unseen = self.changed_outside_checkout(&difference, scratch.path()).await?;
        let conflicts: Listed =
            conflicts.iter().map(|conflict| &conflict.path).chain(&unseen).map(|path| shown(path)).collect();
        if !conflicts.is_empty() {
            return Err(ApplyError::Conflicts(conflicts));
        }

        if let Some(committer) = committer {
            committer.check(&merge.rewrite).await?;
        }
        let rewrite = merge.rewrite.clone();
        let paths = blocking(move || rewrite.paths()).await?;
        let rewrite = &merge.rewrite;
        let replaced = paths.iter().filter(|path| disk::look_at_file(&rewrite.before, path).is_some());
        let at_risk = losses::uncommitted(&self.project, replaced.cloned().collect()).await?;
        changes.uncommitted = losses::wiped_out(&self.project, rewrite, at_risk).await?;
        let deleted = paths.iter().filter(|path| disk::look_at_file(&rewrite.after, path).is_none());
        changes.deleted = deleted.map(|path| shown(path)).collect();

        let stays = !changes.in_git_only.is_empty();
        let entry = match paths.is_empty() {
            true => None,
            false => Some(locked.write_files(&self, rewrite, stays).await?),
        };
        drop(scratch);
        let kept = match stays {
            true => Some(format!(
                "Its worktree stays, for the work that is only in its git: {}. Fetch what you want from {}, then discard it.",
                changes.in_git_only,
                self.tree().display()
            )),
            false => self.remove().await.err().map(|cause| format!("Its worktree could not be removed: {cause}.")),
        };
        let was_in_place = entry.is_none();
        entry.into_iter().for_each(|entry| locked.close(entry));
        Ok(Applied { changes, was_in_place, kept })
    }

    /// The files that the run changed, that the project's sparse checkout leaves out, and that have changed in its
    /// index. The merge sees only files on disk, so it would overwrite those changes.
    async fn changed_outside_checkout(&self, difference: &Difference, scratch: &Path) -> Result<Vec<PathBuf>, String> {
        let Worktrees { root, env, .. } = &self.project;
        let is_unseen =
            |(name, entry): &(&Name, &Entry)| entry.is_sparse() && disk::look_at_file(root, &path_from(name)).is_none();
        let unseen: Vec<_> = difference.before.iter().filter(is_unseen).collect();
        if unseen.is_empty() {
            return Ok(Vec::new());
        }
        let now = Survey::of(root, env, scratch).await?.files;
        let has_changed = |(name, entry): &(&Name, &Entry)| {
            !now.get(*name).and_then(Option::as_ref).is_some_and(|now| now.is_sparse() && now.has_content_of(entry))
        };
        Ok(unseen.into_iter().filter(has_changed).map(|(name, _)| path_from(name)).collect())
    }

    fn nothing_to_apply(&self, changes: &Changes) -> String {
        let tree = self.tree();
        match changes.in_git_only.is_empty() {
            true => format!(
                "it wrote only files that git ignores ({}). Copy what you want from {}, then discard it",
                changes.ignored.iter().cloned().collect::<Listed>(),
                tree.display()
            ),
            false => format!(
                "its files are unchanged, and its work is only in its git: {}. Check that out in {} and apply again, or fetch it from there",
                changes.in_git_only,
                tree.display()
            ),
        }
    }
}
