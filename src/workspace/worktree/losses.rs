//! Finds the files in which a change would wipe out work of the user's that no commit holds.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::Worktrees;
use super::disk::{self, shown};
use super::rewrite::Rewrite;
use crate::run::Listed;
use crate::workspace::git::name_from;
use crate::workspace::{Git, blocking, has_repository};

/// The lines of a longer file are not compared, so any change to it counts.
const COMPARED_BYTES: u64 = 30_000_000;
/// This many small files stay within the limit on git's output. Any other file is read by itself.
const SMALL_AT_ONCE: usize = 50;
const SMALL_BYTES: u64 = 1_000_000;

/// Groups `paths` by the innermost repository that holds each, and adds each path's name in that repository.
fn by_repository(root: &Path, paths: Vec<PathBuf>) -> BTreeMap<PathBuf, Vec<(PathBuf, Vec<u8>)>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for path in paths {
        let folders = disk::folders_above(&path);
        let inner = folders.into_iter().rfind(|folder| has_repository(&root.join(folder))).unwrap_or(Path::new(""));
        let name = name_from(path.strip_prefix(inner).unwrap_or(&path));
        groups.entry(root.join(inner).components().collect()).or_default().push((path, name));
    }
    groups
}

/// Those of the project's files that are untracked, or differ from the last commit.
pub async fn uncommitted(project: &Worktrees, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, String> {
    let mut found = Vec::new();
    for (root, paths) in by_repository(&project.root, paths) {
        let git = Git::at_root(&root, &project.env).await?;
        let (tracked, status) = tokio::try_join!(
            git.names(&["ls-files", "-v", "-z"]),
            git.names(&["status", "--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules"]),
        )?;
        // Any other tag, as for `--assume-unchanged`, marks a file whose edits `status` does not show.
        let mut committed: HashSet<_> = tracked.iter().filter_map(|line| line.strip_prefix(b"H ")).collect();
        for line in &status {
            committed.remove(line.get(3..).unwrap_or_default());
        }
        found.extend(paths.into_iter().filter(|(_, name)| !committed.contains(&name[..])).map(|(path, _)| path));
    }
    Ok(found)
}

/// Those of the uncommitted `paths` that the rewrite deletes, or whose uncommitted lines it throws away.
pub async fn wiped_out(project: &Worktrees, rewrite: &Rewrite, paths: Vec<PathBuf>) -> Result<Listed, String> {
    let (mut wiped, changed): (Vec<_>, Vec<_>) =
        paths.into_iter().partition(|path| disk::look_at_file(&rewrite.after, path).is_none());
    let size = |path: &Path| {
        let of = |side: &Path| disk::look_at_file(side, path).filter(|file| file.is_file()).map(|file| file.len());
        Some(of(&rewrite.before)?.max(of(&rewrite.after)?))
    };
    let (compared, too_long): (Vec<_>, Vec<_>) =
        changed.into_iter().filter(|path| size(path).is_some()).partition(|path| size(path) <= Some(COMPARED_BYTES));
    wiped.extend(too_long);
    for (root, paths) in by_repository(&project.root, compared) {
        let git = Git::at_root(&root, &project.env).await?;
        let (small, large): (Vec<_>, Vec<_>) = paths.into_iter().partition(|(path, _)| size(path) <= Some(SMALL_BYTES));
        for batch in small.chunks(SMALL_AT_ONCE).chain(large.chunks(1)) {
            let committed =
                git.contents(batch.iter().map(|(_, name)| format!("HEAD:{}", String::from_utf8_lossy(name))));
            let (committed, batch, rewrite) = (committed.await?, batch.to_vec(), rewrite.clone());
            let lost = blocking(move || {
                let mut lost = Vec::new();
                for ((path, _), committed) in batch.into_iter().zip(committed) {
                    let (before, after) =
                        (std::fs::read(rewrite.before.join(&path))?, std::fs::read(rewrite.after.join(&path))?);
                    lost.extend(throws_away_edits(committed.as_deref(), &before, &after).then_some(path));
                }
                Ok(lost)
            });
            wiped.extend(lost.await?);
        }
    }
    wiped.sort();
    Ok(wiped.iter().map(|path| shown(path)).collect())
}

/// Whether `after` discards the user's uncommitted lines: it restores the commit, drops most of those lines, or drops
/// some and adds nothing. Reworking a few of them is ordinary work.
fn throws_away_edits(committed: Option<&[u8]>, before: &[u8], after: &[u8]) -> bool {
    let (old, current, kept) = (lines(committed.unwrap_or_default()), lines(before), lines(after));
    let edits = &current - &old;
    let lost = edits.difference(&kept).count();
    let adds_nothing = kept.is_subset(&(&current | &old));
    let is_reverted = committed == Some(after) && before != after;
    is_reverted || lost > 0 && (adds_nothing || lost * 2 > edits.len())
}

fn lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}
