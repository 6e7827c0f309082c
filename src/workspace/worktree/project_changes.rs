//! What changed in the user's own project while a run worked in a copy of it. A shell command can write anywhere.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use super::{Worktree, disk};
use crate::workspace::git::path_from;
use crate::workspace::git_index::{self, Stat};
use crate::workspace::{Git, blocking, inventory, parallel};

impl Worktree {
    /// The project's files that were written or removed after `since`. Ignored folders are not searched.
    pub async fn project_changes(&self, since: SystemTime) -> Result<Vec<PathBuf>, String> {
        let (root, since) = (self.project.root.clone(), git_index::time(since));
        let (git, snapshots) = (Git::at_root(&root, &self.project.env).await?, self.snapshots());
        let (base, listed, ignored) = tokio::try_join!(
            snapshots.load(self.base_file()),
            git.paths(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"]),
            inventory::ignored(&git),
        )?;
        blocking(move || {
            let is_recent = move |found: &std::fs::Metadata| Stat::of(found).is_after(since);
            let copied: BTreeSet<_> =
                base.iter().filter(|(_, entry)| !entry.is_sparse()).map(|(name, _)| path_from(name)).collect();
            let others = listed.into_iter().chain(ignored).filter(|path| !copied.contains(path));
            let paths: Vec<_> = others.chain(copied.iter().cloned()).collect();
            let has_changed = parallel::map(&paths, |path| {
                Ok(match root.join(path).symlink_metadata() {
                    Ok(found) => !found.is_dir() && is_recent(&found),
                    Err(_) => {
                        let folder = || path.ancestors().find_map(|folder| disk::look(&root, folder));
                        copied.contains(path) && folder().is_some_and(|folder| is_recent(&folder))
                    }
                })
            })?;
            let changed =
                paths.into_iter().zip(has_changed).filter_map(|(path, has_changed)| has_changed.then_some(path));
            let of_git = inventory::git_files(&root).into_iter();
            let of_git = of_git.filter(|(_, path)| path.symlink_metadata().is_ok_and(|found| is_recent(&found)));
            Ok(changed.chain(of_git.map(|(name, _)| name)).collect::<BTreeSet<_>>().into_iter().collect())
        })
        .await
    }
}
