//! The files of a project, and which of them changed between two snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::git_index::{self, Stat};
use super::{Git, blocking};
use crate::run::{Env, limits, random_hex};
use crate::store::files;

/// The parts of a repository that a commit, a checkout or a new hook changes. Each has its name under `.git`, and its
/// path, which for a linked worktree or a submodule is outside `root`.
pub(super) fn git_files(root: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (own, common) = super::git_folders(root);
    let hooks = files::list(&common.join("hooks")).into_iter().map(|hook| format!("hooks/{}", files::name(&hook)));
    let shared = ["config", "refs/stash"].map(String::from).into_iter().chain(hooks).map(|name| (name, &common));
    let all = ["HEAD", "logs/HEAD", "commondir"].map(|name| (name.to_owned(), &own)).into_iter().chain(shared);
    all.map(|(name, folder)| (Path::new(".git").join(&name), folder.join(name))).collect()
}

/// Tracked and untracked files, relative to the root, including those of submodules and nested repositories.
pub async fn unignored(git: &Git) -> Result<Vec<PathBuf>, String> {
    let (mut files, mut repositories) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(repository) = repositories.pop() {
        let inner = git.at(&git.root().join(&repository));
        for name in inner.paths(&["ls-files", "--cached", "--others", "--exclude-standard", "-z"]).await? {
            let path = repository.join(name);
            match git.root().join(&path).symlink_metadata() {
                Ok(metadata) if !metadata.is_dir() => files.push(path),
                Ok(_) if git.root().join(&path).join(".git").exists() => repositories.push(path),
                _ => {}
            }
        }
    }
    files.sort_unstable();
    files.dedup();
    Ok(files)
}

/// The ignored paths, relative to the root. A folder that is ignored whole is one entry.
pub async fn ignored(git: &Git) -> Result<Vec<PathBuf>, String> {
    git.paths(&["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"]).await
}

/// The project's root, and what is in it as absolute paths, without the insides of ignored folders.
pub async fn entries(cwd: &Path, env: &Env) -> Result<(PathBuf, Vec<PathBuf>), String> {
    if super::is_in_git(cwd) {
        let git = Git::open(cwd, env).await?;
        let (unignored, ignored) = tokio::try_join!(unignored(&git), ignored(&git))?;
        let paths = unignored.iter().chain(&ignored).map(|name| git.root().join(name));
        return Ok((git.root().to_owned(), paths.collect()));
    }
    let root = cwd.to_owned();
    blocking(move || {
        let files = walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
        match files.take(limits::FILES_OUTSIDE_GIT + 1).map(walkdir::DirEntry::into_path).collect::<Vec<_>>() {
            files if files.len() <= limits::FILES_OUTSIDE_GIT => Ok((root, files)),
            _ => Err(std::io::Error::other(format!(
                "the folder is not in git and has more than the limit of {} files",
                limits::FILES_OUTSIDE_GIT
            ))),
        }
    })
    .await
}

/// Of the files' names, modes and contents. A folder counts for nothing, and a link is not followed.
pub async fn digest(paths: Vec<PathBuf>) -> String {
    let hashing = blocking(move || {
        let mut hash = Sha256::new();
        for (path, file) in paths.iter().map(|path| (path, path.symlink_metadata().ok())) {
            if file.as_ref().is_some_and(std::fs::Metadata::is_dir) {
                continue;
            }
            hash.update(format!("{path:?} {:?} {:?}", file.as_ref().map(files::is_executable), path.read_link().ok()));
            if file.is_some_and(|file| file.is_file()) {
                let mut content = std::io::BufReader::new(std::fs::File::open(path)?);
                while let length @ 1.. = content.fill_buf()?.len() {
                    hash.update(content.buffer());
                    content.consume(length);
                }
            }
        }
        Ok(format!("{:?}", hash.finalize()))
    });
    // What cannot be read may have changed.
    hashing.await.unwrap_or_else(|_| random_hex(16))
}

/// Whether a file that git does not ignore has been written, added or removed after `since`, apart from `is_exempt` ones.
pub async fn has_changed(
    cwd: &Path,
    env: &Env,
    since: SystemTime,
    is_exempt: fn(&Path) -> bool,
) -> Result<bool, String> {
    let (root, paths) = match super::is_in_git(cwd) {
        true => {
            let git = Git::open(cwd, env).await?;
            let (present, removed) = tokio::try_join!(unignored(&git), git.paths(&["ls-files", "--deleted", "-z"]))?;
            (git.root().to_owned(), present.iter().chain(&removed).map(|name| git.root().join(name)).collect())
        }
        false => entries(cwd, env).await?,
    };
    let since = git_index::time(since);
    blocking(move || {
        // A removal shows only in the time of a folder above it.
        let kept = paths.iter().filter(|path| !is_exempt(path));
        let with_folders: BTreeSet<_> =
            kept.flat_map(|path| path.ancestors().take_while(|folder| folder.starts_with(&root))).collect();
        let is_recent = |path: &Path| path.symlink_metadata().is_ok_and(|found| Stat::of(&found).is_after(since));
        Ok(with_folders.into_iter().any(is_recent))
    })
    .await
}

#[derive(PartialEq)]
struct Stamp {
    bytes: u64,
    modified: Option<SystemTime>,
    permissions: std::fs::Permissions,
}

pub struct Snapshot(BTreeMap<PathBuf, Stamp>);

impl Snapshot {
    pub async fn take(cwd: &Path, env: &Env) -> Result<Self, String> {
        let (root, paths) = entries(cwd, env).await?;
        blocking(move || {
            let named = paths.into_iter().filter_map(|path| Some((path.strip_prefix(&root).ok()?.to_owned(), path)));
            let stamped = named.chain(git_files(&root)).filter_map(|(name, path)| {
                let file = path.symlink_metadata().ok()?;
                Some((
                    name,
                    Stamp { bytes: file.len(), modified: file.modified().ok(), permissions: file.permissions() },
                ))
            });
            Ok(Self(stamped.collect()))
        })
        .await
    }

    /// The paths that were added, changed or removed.
    pub fn differences(&self, later: &Self) -> Vec<String> {
        let changed = later.0.iter().filter(|(path, stamp)| self.0.get(*path) != Some(stamp)).map(|(path, _)| path);
        let removed = self.0.keys().filter(|path| !later.0.contains_key(*path));
        changed.chain(removed).map(|path| path.display().to_string()).collect()
    }
}
