//! The user's project: its changes, its instruction files, and what a sandbox leaves in it.

pub mod changes;
mod git;
pub mod instructions;
mod litter;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use git::{Git, inert_git_env, wary_git_env};
pub use litter::Litter;

/// The nearest folder that has a `.git`, or `cwd` outside a repository.
pub fn root(cwd: &Path) -> &Path {
    cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(cwd)
}

/// From the project's root down to `cwd`.
pub fn folders_down_to(cwd: &Path) -> Vec<&Path> {
    let root = root(cwd);
    let mut folders: Vec<_> = cwd.ancestors().take_while(|folder| folder.starts_with(root)).collect();
    folders.reverse();
    folders
}
