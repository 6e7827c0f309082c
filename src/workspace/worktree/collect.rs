//! Finds what a run has changed in its copy, and keeps the effects of `verify` out of that.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::disk::{self, shown};
use super::merge::{Merge, Side};
use super::record::Record;
use super::rewrite::Rewrite;
use super::snapshots::{Difference, Snapshot};
use super::{Worktree, losses};
use crate::run::{Changes, Check, Listed, limits};
use crate::workspace::git::path_from;
use crate::workspace::git_index::{self, Name};
use crate::workspace::{Git, blocking, has_repository, inventory};

/// The snapshot from before a `verify` command. A heartbeat renews its modification time while the command runs.
pub(super) const BEFORE_CHECK: &str = "snapshots/before-verify";
const CHECK_HEARTBEAT: Duration = Duration::from_millis(500);
/// How long after the last heartbeat a check can have gone on writing, if pi was killed.
const CHECK_EXIT_GRACE: Duration = Duration::from_secs(2);

/// The copy's files at one time.
pub(super) struct Scan {
    pub base: Snapshot,
    /// As they are on the disk.
    pub now: Snapshot,
    /// Repositories that the run has made.
    new_repositories: Vec<Name>,
}

impl Worktree {
    pub(super) async fn scan(&self) -> Result<Scan, String> {
        let (snapshots, tree) = (self.snapshots(), self.tree());
        if !tree.is_dir() {
            return Err(format!("{} is gone", tree.display()));
        }
        let (base, (added, new_repositories)) = tokio::try_join!(snapshots.load(self.base_file()), self.added_files())?;
        let known = base.iter().map(|(name, entry)| (name.clone(), Some(entry.clone())));
        let files: BTreeMap<_, _> = added.into_iter().map(|name| (name, None)).chain(known).collect();
        let mut now = snapshots.take(&tree, files).await?;
        // A file that the run has put out of a sparse checkout is not deleted.
        if tree.join(".git/info/sparse-checkout").exists() && base.keys().any(|name| !now.contains_key(name)) {
            let listed = Git::at_root(&tree, &self.project.env).await?.names(&["ls-files", "-t", "-z"]).await?;
            for (name, entry) in listed.iter().filter_map(|line| base.get_key_value(line.strip_prefix(b"S ")?)) {
                now.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        Ok(Scan { base, now, new_repositories })
    }

    /// The files that are not ignored and may be missing from the base, and the new repositories among their folders.
    async fn added_files(&self) -> Result<(Vec<Name>, Vec<Name>), String> {
        let (tree, Record { repositories, absent_submodules, .. }) = (self.tree(), &self.record);
        let known = repositories.iter().filter(|prefix| !prefix.is_empty() && has_repository(&tree.join(prefix)));
        let known: Vec<_> = known.map(|prefix| prefix.clone().into_bytes()).collect();
        let (mut added, mut new_repositories) = (Vec::new(), Vec::new());
        let mut prefixes = [vec![Name::new()], known.clone()].concat();
        while let Some(prefix) = prefixes.pop() {
            // An inner repository has ignore rules of its own, and none of those around it.
            let inner = || known.iter().filter(|inner| inner.len() > prefix.len());
            for name in self.unignored_in(&prefix).await? {
                let name = [&prefix[..], &name].concat();
                if inner().any(|inner| name.starts_with(inner)) {
                    continue;
                }
                // git lists a repository as one name, without looking inside.
                if !name.ends_with(b"/") {
                    added.push(name);
                } else if !absent_submodules.iter().any(|absent| absent.as_bytes() == name) {
                    prefixes.push(name.clone());
                    new_repositories.push(name);
                }
            }
        }
        Ok((added, new_repositories))
    }

    async fn unignored_in(&self, prefix: &[u8]) -> Result<Vec<Name>, String> {
        let others = ["ls-files", "-z", "--others", "--exclude-standard"];
        if prefix.is_empty() {
            return self.snapshots().git(&self.tree())?.with_index(&self.base_file()).names(&others).await;
        }
        let root: PathBuf = self.tree().join(path_from(prefix)).components().collect();
        Git::at_root(&root, &self.project.env).await?.names(&[&others[..], &["--cached"]].concat()).await
    }

    /// `now` without what an unreverted `verify` command wrote. Changes made after that command had ended are kept.
    async fn without_check(&self, now: &Snapshot) -> Result<Snapshot, String> {
        let path = self.folder.join(BEFORE_CHECK);
        let Ok(alive) = path.metadata().and_then(|marker| marker.modified()) else { return Ok(now.clone()) };
        let (mut files, dead) = (self.snapshots().load(path).await?, git_index::time(alive + CHECK_EXIT_GRACE));
        let later: Vec<_> = now.iter().filter(|(_, entry)| entry.stat.modified > dead).collect();
        files.extend(later.into_iter().map(|(name, entry)| (name.clone(), entry.clone())));
        Ok(files)
    }

    /// What a check writes from here on is no part of the run's work, even if pi dies meanwhile.
    pub async fn begin_check(&self) -> Result<(), String> {
        let now = self.scan().await?.now;
        self.snapshots().save(self.folder.join(BEFORE_CHECK), now).await
    }

    pub async fn during_check<T>(&self, check: impl Future<Output = T>) -> T {
        let beat = || {
            let marker = std::fs::File::options().write(true).open(self.folder.join(BEFORE_CHECK));
            let _ = marker.and_then(|marker| marker.set_modified(SystemTime::now()));
        };
        let mut check = std::pin::pin!(check);
        loop {
            let ended = tokio::time::timeout(CHECK_HEARTBEAT, &mut check).await;
            beat();
            if let Ok(result) = ended {
                return result;
            }
        }
    }

    /// Reverts what a `verify` command wrote, except in ignored files.
    pub async fn revert_check(&self) -> Result<(), String> {
        let marker = self.folder.join(BEFORE_CHECK);
        if !marker.exists() {
            return Ok(());
        }
        let (now, snapshots) = (self.scan().await?.now, self.snapshots());
        let reverse = snapshots.resolve(Difference::between(&now, &self.without_check(&now).await?)).await?;
        let scratch = snapshots.scratch()?;
        let side = |root| Side { root, label: "copy" };
        let merge = Merge::new(scratch.path(), side(scratch.path().join("incoming")), side(self.tree()));
        merge.prepare(&snapshots, &reverse).await?;
        self.rewrite_files(merge.rewrite).await?;
        std::fs::remove_file(marker).map_err(|error| error.to_string())
    }

    /// Runs a command outside any run, and reverts what it writes. A run that goes on here is told how `script` went.
    pub async fn check(&mut self, script: &str, command: impl Future<Output = Check>) -> Result<Check, String> {
        self.begin_check().await?;
        let check = self.during_check(command).await;
        self.revert_check().await?;
        self.note_check(script, &check).map(|()| check)
    }

    pub fn note_check(&mut self, script: &str, check: &Check) -> Result<(), String> {
        (self.record.last_check, self.record.has_failed_check) = (Some(check.account(script)), check.has_failed());
        self.record.save(&self.folder)
    }

    /// How a run's own check went, of which the run knows.
    pub fn note_verdict(&mut self, check: &Check) -> Result<(), String> {
        self.record.has_failed_check = check.has_failed();
        self.record.save(&self.folder)
    }

    pub fn last_check(&self) -> Option<String> {
        self.record.last_check.clone()
    }

    pub(super) async fn rewrite_files(&self, rewrite: Rewrite) -> Result<(), String> {
        let tree = self.tree();
        blocking(move || rewrite.carry_out(&tree).map_err(|failure| std::io::Error::other(failure.cause))).await
    }

    /// What the run has changed. This also writes the patch, and changes no file of the copy.
    pub async fn changes(&self) -> Result<Changes, String> {
        Ok(self.collect().await?.0)
    }

    pub(super) async fn collect(&self) -> Result<(Changes, Difference), String> {
        let (Scan { base, now, new_repositories }, snapshots) = (self.scan().await?, self.snapshots());
        let now = self.without_check(&now).await?;
        let difference = Difference::between(&base, &now);
        snapshots.keep(difference.before.values().map(|entry| &entry.id).collect(), &self.tree()).await?;
        let difference = snapshots.resolve(difference).await?;
        let (names, patch) = (difference.names(), self.folder.join("changes.patch"));
        let ((added_lines, removed_lines), ignored, commits, versions) = tokio::try_join!(
            self.write_patch(&difference, &patch),
            self.written_though_ignored(&difference),
            self.commits(),
            async { Ok(self.versions(&now, &difference).await) },
        )?;

        let text = |name: &Name| String::from_utf8_lossy(name).into_owned();
        let repositories = new_repositories.iter().map(|name| format!("the repository {}", text(name)));
        // Commits on `HEAD` are covered by the files, unless the files show no change.
        let in_git_only =
            commits.elsewhere.into_iter().chain(if names.is_empty() { commits.on_head } else { Vec::new() });
        let changes = Changes {
            file_count: names.len(),
            added_lines,
            removed_lines,
            files: names.iter().take(limits::LISTED_FILES).map(|name| text(name)).collect(),
            patch,
            ignored,
            deleted: difference.before.keys().filter(|name| !difference.after.contains_key(*name)).map(text).collect(),
            uncommitted: self.uncommitted_losses(&difference).await?,
            in_git_only: in_git_only.chain(repositories).chain(versions.stranded).collect(),
            unresolved: self.open_conflicts(&difference, &versions.unmerged),
        };
        Ok((changes, difference))
    }

    /// Returns the numbers of added and removed lines.
    async fn write_patch(&self, difference: &Difference, patch: &Path) -> Result<(usize, usize), String> {
        if difference.names().is_empty() {
            return disk::write(patch, b"").map(|()| (0, 0));
        }
        let snapshots = self.snapshots();
        let scratch = snapshots.scratch()?;
        let before = snapshots.with_only(&difference.before, &scratch.path().join("before")).await?;
        let before = before.line(&["write-tree"]).await?;
        let git = snapshots.with_only(&difference.after, &scratch.path().join("after")).await?;
        let diff = ["diff-index", "--cached", "--no-renames", "--no-ext-diff", "--no-textconv", &before];
        let output = format!("--output={}", patch.display());
        git.output(&[&diff[..], &["--patch", "--binary", "--full-index", &output]].concat()).await?;
        let counts = git.output(&[&diff[..], &["--numstat", "-z"]].concat()).await?;
        let counts = String::from_utf8_lossy(&counts);
        // A binary file has dashes.
        let sum =
            |column| counts.split('\0').filter_map(|row| row.split('\t').nth(column)?.parse::<usize>().ok()).sum();
        Ok((sum(0), sum(1)))
    }

    async fn uncommitted_losses(&self, difference: &Difference) -> Result<Listed, String> {
        if self.check_project().is_err() {
            return Ok(Listed::default());
        }
        let paths = difference.before.keys().map(|name| path_from(name)).collect();
        let at_risk: HashSet<PathBuf> = losses::uncommitted(&self.project, paths).await?.into_iter().collect();
        if at_risk.is_empty() {
            return Ok(Listed::default());
        }
        let snapshots = self.snapshots();
        let scratch = snapshots.scratch()?;
        let rewrite = Rewrite::in_folder(scratch.path());
        for (side, folder) in [(&difference.before, &rewrite.before), (&difference.after, &rewrite.after)] {
            let mut side = side.clone();
            side.retain(|name, _| at_risk.contains(&path_from(name)));
            snapshots.extract(&side, folder).await?;
        }
        losses::wiped_out(&self.project, &rewrite, at_risk.into_iter().collect()).await
    }

    pub(super) async fn written_though_ignored(&self, collected: &Difference) -> Result<Vec<String>, String> {
        let (tree, Record { created, set_up, written_before_setup, .. }) = (self.tree(), self.record.clone());
        let collected: HashSet<_> = collected.after.keys().map(|name| tree.join(path_from(name))).collect();
        let ignored = inventory::ignored(&self.snapshots().git(&tree)?.with_index(&self.base_file())).await?;
        blocking(move || {
            let is_newer = |entry: walkdir::DirEntry, made| {
                let file = entry.metadata().ok().filter(|file| !file.is_dir() && !collected.contains(entry.path()));
                file.and_then(|file| jiff::Timestamp::try_from(file.modified().ok()?).ok()).is_some_and(|at| at > made)
            };
            let was_written = |name: &&PathBuf| {
                let inside = walkdir::WalkDir::new(tree.join(name)).follow_root_links(false);
                let made = set_up.filter(|_| !written_before_setup.contains(&shown(name))).unwrap_or(created);
                disk::look(&tree, name).is_some() && inside.into_iter().flatten().any(|entry| is_newer(entry, made))
            };
            Ok(ignored.iter().filter(was_written).take(limits::LISTED_FILES).map(|name| shown(name)).collect())
        })
        .await
    }
}
