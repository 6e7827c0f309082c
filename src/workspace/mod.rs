//! The user's project: its files and changes, private copies of it, and checks on a run's work.

pub mod changes;
mod git;
mod git_index;
pub mod instructions;
pub mod inventory;
mod litter;
mod parallel;
pub mod reach;
#[cfg(test)]
mod tests;
pub mod verify;
pub mod worktree;

use std::path::{Path, PathBuf};

use crate::store::files;
pub use git::{Filters, Git, confined_git_env, inert_git_env, wary_git_env};
pub use litter::Litter;

const LINK_FILE_BYTES: usize = 8192;

/// The nearest folder that has a `.git`, or `cwd` outside a repository.
pub fn root(cwd: &Path) -> &Path {
    cwd.ancestors().find(|folder| has_repository(folder)).unwrap_or(cwd)
}

pub fn is_in_git(cwd: &Path) -> bool {
    has_repository(root(cwd))
}

/// Where git keeps what belongs to this checkout alone, and what it shares with linked worktrees.
pub fn git_folders(root: &Path) -> (PathBuf, PathBuf) {
    let read = |path: PathBuf| files::read_text(&path, LINK_FILE_BYTES).ok();
    let linked = read(root.join(".git")).and_then(|line| Some(root.join(line.strip_prefix("gitdir:")?.trim())));
    let own = linked.unwrap_or_else(|| root.join(".git"));
    let common = read(own.join("commondir")).map_or(own.clone(), |common| own.join(common.trim()));
    (own, common)
}

/// For a linked worktree or a submodule: the folder outside it that holds its repository.
pub fn shared_git_folder(root: &Path) -> Option<PathBuf> {
    let (own, common) = git_folders(root);
    (own != root.join(".git")).then_some(common)
}

/// An empty `.git` is only a mount point of Codex's sandbox.
fn has_repository(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

/// Runs file system work off the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> Result<T, String> {
    let work = || {
        crate::supervisor::priority::lower_for_this_thread();
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// From the project's root down to `cwd`.
pub fn folders_down_to(cwd: &Path) -> Vec<&Path> {
    let root = root(cwd);
    let mut folders: Vec<_> = cwd.ancestors().take_while(|folder| folder.starts_with(root)).collect();
    folders.reverse();
    folders
}
