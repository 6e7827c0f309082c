//! Worktrees of format 1. Their base was a git tree, and the copy was a linked worktree of the user's repository.

use std::io;
use std::path::{Path, PathBuf};

use super::collect::BEFORE_CHECK;
use super::disk::{self, write};
use super::repository::Repository;
use super::{Worktree, record};
use crate::store::files;
use crate::workspace::LINK_FILE_BYTES;
use crate::workspace::blocking;
use crate::workspace::git_index::ObjectFormat;

const OLD_BEFORE_CHECK: &str = "before-verify";

/// The folder in which the repository at `root` lists `tree` as one of its worktrees.
pub fn registration(root: &Path, tree: &Path) -> Option<PathBuf> {
    let read = |path: PathBuf| Some(files::read_text(&path, LINK_FILE_BYTES).ok()?.trim().to_owned());
    let (_, common_dir) = crate::workspace::git_folders(root);
    // Comparing the path's end is enough, since the worktree's name is random. git may have resolved a link further up.
    let end: PathBuf = tree.iter().skip(tree.iter().count().saturating_sub(3)).chain([".git".as_ref()]).collect();
    let lists_it = |folder: &PathBuf| read(folder.join("gitdir")).is_some_and(|path| Path::new(&path).ends_with(&end));
    files::list(&common_dir.join("worktrees")).into_iter().find(lists_it)
}

/// Not `git worktree prune`, which would also forget the user's own worktrees on a drive that is not mounted.
pub fn unregister(root: &Path, tree: &Path) -> io::Result<()> {
    let Some(folder) = registration(root, tree) else { return Ok(()) };
    std::fs::remove_dir_all(&folder)?;
    let _ = folder.parent().map(std::fs::remove_dir);
    Ok(())
}

impl Worktree {
    /// Turns the git trees of format 1 into snapshots.
    pub(super) async fn upgrade(&mut self) -> Result<(), String> {
        let Some(base) = self.record.base.clone() else { return Ok(()) };
        let git = self.snapshots().git(&self.folder)?;
        git.with_index(&self.base_file()).output(&["read-tree", &base]).await?;
        if let Ok(tree) = std::fs::read_to_string(self.folder.join(OLD_BEFORE_CHECK)) {
            git.with_index(&self.folder.join(BEFORE_CHECK)).output(&["read-tree", tree.trim()]).await?;
        }
        self.record.object_format = if base.len() == 64 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 };
        (self.record.version, self.record.base) = (record::VERSION, None);
        self.record.save(&self.folder)
    }

    /// Before a run goes on in a linked worktree, gives it a repository of its own.
    pub(super) async fn make_private(&self) -> Result<(), String> {
        let (tree, root) = (self.tree(), self.project.root.clone());
        if !tree.join(".git").is_file() || registration(&root, &tree).is_none() {
            return Ok(());
        }
        // After the project was moved, the link leads nowhere.
        let link = registration(&root, &tree).map(|folder| format!("gitdir: {}\n", folder.display()));
        write(&tree.join(".git"), link.unwrap_or_default().as_bytes())?;
        let scratch = self.snapshots().scratch()?;
        let linked = Repository::open(&tree, Vec::new(), &self.project.env, scratch.path()).await?;
        let replica = scratch.path().join("replica");
        linked.make_replica(&replica, &self.project.env).await?;
        // The run's earlier commits are on no branch, and must not count as the project's.
        let branches = linked.git.output(&["for-each-ref", "--format=%(objectname)"]).await?;
        self.save_start_commits(&String::from_utf8_lossy(&branches))?;
        blocking(move || {
            linked.write_replica_index(&replica, |_, entry| Some(entry.stat))?;
            std::fs::remove_file(tree.join(".git"))?;
            std::fs::rename(&replica, tree.join(".git")).map_err(disk::naming(&replica))?;
            unregister(&root, &tree)
        })
        .await
    }
}
