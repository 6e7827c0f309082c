//! Versions of files that a run has staged or committed, and that its files do not carry: a file that git ignores and
//! the run added anyway, one that was staged and then restored, a submodule's commit. An apply would lose these.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Worktree;
use super::disk::write;
use super::repository::Repository;
use super::snapshots::{Difference, Snapshot};
use super::staged::{Version, committed, staged};
use crate::store::files;
use crate::workspace::Git;
use crate::workspace::git_index::{Name, SUBMODULE};

const START_FILE: &str = "snapshots/start-versions.json";

/// One of the copy's repositories, as it was when the copy got it.
#[derive(Serialize, Deserialize)]
struct Start {
    /// Its commit, or the empty tree.
    head: String,
    /// The versions that were staged, each as its [`Version::key`].
    staged: HashSet<String>,
}

/// What the copy's git holds that its files do not show.
#[derive(Default)]
pub(super) struct Versions {
    /// The versions that an apply would lose, each described for the user.
    pub stranded: Vec<String>,
    /// The files in which a merge, rebase or stash of the run's has met a conflict that git still has on record.
    pub unmerged: Vec<Name>,
}

impl Worktree {
    pub(super) fn save_start_versions(&self, repositories: &[Repository]) -> Result<(), String> {
        let start = |repository: &Repository| {
            let staged = repository.staged.iter().map(Version::key).collect();
            (String::from_utf8_lossy(&repository.prefix).into_owned(), Start { head: repository.head(), staged })
        };
        let starts: BTreeMap<_, _> = repositories.iter().map(start).collect();
        write(&self.folder.join(START_FILE), &serde_json::to_vec(&starts).map_err(|error| error.to_string())?)
    }

    /// `now` is the copy's files, and `collected` how they differ from the base. A version that a collected file has
    /// replaced does not count.
    pub(super) async fn versions(&self, now: &Snapshot, collected: &Difference) -> Versions {
        let starts = files::read_json(&self.folder.join(START_FILE)).filter(|_| self.check_project().is_ok());
        let starts: BTreeMap<String, Start> = starts.unwrap_or_default();
        let mut all = Versions::default();
        for prefix in starts.keys().filter(|prefix| self.tree().join(prefix).join(".git").is_dir()) {
            match self.versions_in(prefix, &starts, now, collected).await {
                Ok(Versions { stranded, unmerged }) => {
                    all.stranded.extend(stranded);
                    all.unmerged.extend(unmerged);
                }
                Err(cause) => all.stranded.push(format!("perhaps staged files, but {cause}")),
            }
        }
        all.stranded.sort();
        all.stranded.dedup();
        all
    }

    async fn versions_in(
        &self,
        prefix: &str,
        starts: &BTreeMap<String, Start>,
        now: &Snapshot,
        collected: &Difference,
    ) -> Result<Versions, String> {
        let (git, start) = (Git::at_root(&self.tree().join(prefix), &self.project.env).await?, &starts[prefix]);
        let (mut versions, head) =
            tokio::try_join!(staged(&git, &start.head), git.lookup(&["rev-parse", "--quiet", "--verify", "HEAD"]))?;
        let in_index: HashSet<_> = versions.iter().map(Version::key).collect();
        if let Some(head) = head.filter(|head| *head != start.head) {
            versions.extend(committed(&git, &start.head, &head).await?);
        }
        let full_name = |version: &Version| [prefix.as_bytes(), &version.name].concat();
        let shown = |version: &Version| String::from_utf8_lossy(&full_name(version)).into_owned();
        versions.retain(|version| !start.staged.contains(&version.key()));
        let unmerged = versions.iter().filter(|version| version.is_unmerged).map(full_name).collect();
        versions.retain(|version| {
            let name = full_name(version);
            let is_in_files = match now.get(&name) {
                Some(file) => file.mode == version.mode && file.id.to_string() == version.id,
                None if version.mode == SUBMODULE => {
                    starts.get(&format!("{}/", shown(version))).is_some_and(|inner| inner.head == version.id)
                }
                None => version.mode == 0,
            };
            let is_replaced = collected.before.contains_key(&name) || collected.after.contains_key(&name);
            !is_in_files && !is_replaced && !version.is_unmerged
        });
        if versions.is_empty() {
            return Ok(Versions { stranded: Vec::new(), unmerged });
        }
        // git stores some files as other bytes, so only it can tell whether its index has what the file has.
        let modified: HashSet<_> = git.names(&["diff-files", "--name-only", "-z"]).await?.into_iter().collect();
        let is_converted_file = |version: &Version| {
            let is_on_disk = now.get(&full_name(version)).is_some_and(|file| !file.is_sparse());
            is_on_disk && version.mode != 0 && in_index.contains(&version.key()) && !modified.contains(&version.name)
        };
        let described = |version: &Version| match version.mode {
            0 => format!("the removal of {}", shown(version)),
            SUBMODULE => format!("the commit of the submodule {}", shown(version)),
            _ => format!("a version of {}", shown(version)),
        };
        let stranded = versions.iter().filter(|version| !is_converted_file(version)).map(described).collect();
        Ok(Versions { stranded, unmerged })
    }
}
