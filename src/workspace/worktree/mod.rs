//! A run's private copy of a project: a git worktree that starts from the user's current files.
//!
//! Its folder holds `worktree.json`, the worktree itself under `tree/`, the latest patch, and `snapshots/`: a git
//! directory of our own, through which the files are compared and applied byte for byte. That keeps the repository's
//! filters and hooks, and whatever a run does to the worktree's own git state, out of the result.

mod apply;
mod copy;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Git, blocking, inventory};
use crate::run::{Changes, Env, Isolation, is_hex_name, limits, random_hex};
use crate::store::files;
use crate::store::lock::Lock;

const VERSION: u32 = 1;
const NAME_DIGITS: usize = 8;
const RECORD: &str = "worktree.json";
/// Holds the snapshot from before a `verify` that is under way.
const BEFORE_CHECK: &str = "before-verify";
/// By then, whoever made a folder has locked it.
const ABANDONED_AFTER: std::time::Duration = std::time::Duration::from_secs(60);
const NO_CONVERSION: &str = "* -text -filter -ident -working-tree-encoding !diff\n";

/// Written last, so a folder without one holds no work.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    /// The user's repository.
    root: PathBuf,
    /// The git tree of the files that it started with.
    base: String,
    pub purpose: String,
    pub created: jiff::Timestamp,
}

/// While this exists, no other run or command uses the worktree.
pub struct Worktree {
    folder: PathBuf,
    record: Record,
    env: Env,
    _lock: Lock,
}

fn tree_of(folder: &Path, root: &Path) -> PathBuf {
    folder.join("tree").join(root.file_name().unwrap_or("project".as_ref()))
}

/// Where a run works in place of `isolation.origin`.
pub fn cwd(isolation: &Isolation) -> PathBuf {
    let root = super::root(&isolation.origin);
    let below = isolation.origin.strip_prefix(root).unwrap_or(Path::new(""));
    tree_of(&isolation.folder, root).components().chain(below.components()).collect()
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

pub fn record(folder: &Path) -> Option<Record> {
    files::read_json(&folder.join(RECORD))
}

fn lock(folder: &Path) -> Result<Lock, String> {
    let lock = Lock::try_exclusive(&folder.join("lock")).map_err(|error| format!("{}: {error}", folder.display()))?;
    lock.ok_or_else(|| "a run is working in it. Wait for that run, or stop it".into())
}

fn write(path: &Path, content: &[u8]) -> Result<(), String> {
    files::write_atomically(path, content).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

impl Worktree {
    /// `None` if there is none in `folder`.
    pub fn open(folder: &Path, env: &Env) -> Result<Option<Self>, String> {
        if !folder.join(RECORD).exists() {
            return Ok(None);
        }
        Self::read(folder, env, lock(folder)?).map(Some)
    }

    fn read(folder: &Path, env: &Env, _lock: Lock) -> Result<Self, String> {
        let path = folder.join(RECORD);
        files::refuse_newer(&path, VERSION).map_err(|error| format!("{}: {error}", path.display()))?;
        let record = record(folder).ok_or_else(|| format!("{} is damaged; the files are beside it", path.display()))?;
        // Left by a git that was killed. We hold the folder's lock, so no other is at work.
        let _ = std::fs::remove_file(folder.join("snapshots/index.lock"));
        Ok(Self { folder: folder.to_owned(), record, env: env.clone(), _lock })
    }

    /// Makes it from the user's files unless it exists. `include` names ignored paths to bring along.
    pub async fn enter(isolation: &Isolation, env: &Env, include: &[String], purpose: String) -> Result<Self, String> {
        let (folder, _lock) = (&isolation.folder, lock(&isolation.folder)?);
        if folder.join(RECORD).exists() {
            let worktree = Self::read(folder, env, _lock)?;
            return worktree.undo_check().await.map(|()| worktree);
        }
        let is_old = |other: &PathBuf| {
            other
                .metadata()
                .and_then(|made| made.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        };
        for other in folder.parent().map(files::list).unwrap_or_default().into_iter().filter(is_old) {
            Self::remove_if_unfinished(&Isolation { folder: other, ..isolation.clone() }, env).await;
        }
        let mut worktree = Self::blank(folder, &isolation.origin, env, purpose, _lock);
        match worktree.fill(&cwd(isolation), include).await {
            Ok(()) => Ok(worktree),
            Err(error) => {
                let _ = worktree.remove().await;
                Err(error)
            }
        }
    }

    /// For a copy that a stop or a crash cut short.
    pub async fn remove_if_unfinished(Isolation { folder, origin }: &Isolation, env: &Env) {
        if folder.join("lock").exists()
            && let Ok(_lock) = lock(folder)
            && !folder.join(RECORD).exists()
        {
            let _ = Self::blank(folder, origin, env, String::new(), _lock).remove().await;
        }
    }

    fn blank(folder: &Path, origin: &Path, env: &Env, purpose: String, _lock: Lock) -> Self {
        let root = super::root(origin).to_owned();
        let record = Record { version: VERSION, root, base: String::new(), purpose, created: jiff::Timestamp::now() };
        Self { folder: folder.to_owned(), record, env: env.clone(), _lock }
    }

    pub fn tree(&self) -> PathBuf {
        tree_of(&self.folder, &self.record.root)
    }

    fn snapshots(&self) -> Result<Git, String> {
        Git::with_directory(&self.folder.join("snapshots"), &self.tree(), &self.env)
    }

    async fn fill(&mut self, cwd: &Path, include: &[String]) -> Result<(), String> {
        self.clear().await?;
        let (project, tree) = (Git::open(&self.record.root, &self.env).await?, self.tree());
        let tree_name = tree.to_string_lossy();
        let committed = project.lookup(&["rev-parse", "--quiet", "--verify", "HEAD^{tree}"]).await?;
        if committed.is_some() {
            project
                .output(&["worktree", "add", "--force", "--quiet", "--no-checkout", "--detach", &tree_name, "HEAD"])
                .await?;
            project.at(&tree).output(&["read-tree", "HEAD"]).await?;
        } else {
            // git makes no worktree before the first commit.
            project.output(&["init", "--quiet", "--template=", &tree_name]).await?;
        }
        copy::copy(project.root(), &tree, inventory::unignored(&project).await?).await?;

        let snapshots = self.snapshots()?;
        let format = project.line(&["rev-parse", "--show-object-format"]).await?;
        snapshots.output(&["init", "--quiet", "--template=", &format!("--object-format={format}")]).await?;
        let objects = project.path_of("objects").await?;
        let excluded = std::fs::read(project.path_of("info/exclude").await?).unwrap_or_default();
        for (name, content) in [
            ("objects/info/alternates", objects.as_os_str().as_encoded_bytes()),
            ("info/attributes", NO_CONVERSION.as_bytes()),
            ("info/exclude", &excluded),
        ] {
            write(&self.folder.join("snapshots").join(name), content)?;
        }
        // Forced, for the files that are tracked although a rule ignores them.
        snapshots.output(&["add", "--all", "--force"]).await?;
        self.record.base = snapshots.line(&["write-tree"]).await?;
        // The project's objects are borrowed, and `git gc` may prune those that no commit holds, such as a staged file.
        let uncommitted =
            format!("{}\n{}", self.record.base, committed.map(|tree| format!("^{tree}\n")).unwrap_or_default());
        let pack = self.folder.join("snapshots/objects/pack/pack");
        snapshots
            .with_input(uncommitted)
            .output(&["pack-objects", "--quiet", "--revs", &pack.to_string_lossy()])
            .await?;

        if !include.is_empty() {
            self.bring_ignored(&project, include, excluded).await?;
        }
        std::fs::create_dir_all(cwd).map_err(|error| error.to_string())?;
        self.record.created = jiff::Timestamp::now();
        write(&self.folder.join(RECORD), &serde_json::to_vec(&self.record).map_err(|error| error.to_string())?)
    }

    /// `excluded` is the project's own `info/exclude`.
    async fn bring_ignored(&self, project: &Git, include: &[String], excluded: Vec<u8>) -> Result<(), String> {
        let ignored = inventory::ignored(project).await?;
        let wanted: Vec<_> = include.iter().map(|name| Path::new(name.trim_start_matches("./"))).collect();
        // A name counts at any depth, and a path may lead into an ignored folder.
        let anywhere = ignored.iter().filter(|path| wanted.iter().any(|name| path.ends_with(name))).cloned();
        let is_inside = |name: &Path| ignored.iter().any(|path| name != path && name.starts_with(path));
        let inside = wanted.iter().filter(|name| is_inside(name) && !name.iter().any(|part| part == ".."));
        let names: Vec<PathBuf> =
            anywhere.chain(inside.map(PathBuf::from)).map(|name| name.components().collect()).collect();
        // So that they stay out of the patch even if the run rewrites `.gitignore`.
        let rules = names.iter().map(|name| {
            format!("\n/{}", name.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/").replace('[', r"\["))
        });
        write(
            &self.folder.join("snapshots/info/exclude"),
            &[excluded, rules.collect::<String>().into_bytes()].concat(),
        )?;
        copy::copy(project.root(), &self.tree(), names).await
    }

    /// The git tree of the files as they are now.
    async fn snapshot(&self) -> Result<String, String> {
        if !self.tree().is_dir() {
            return Err(format!("{} is gone", self.tree().display()));
        }
        let snapshots = self.snapshots()?;
        snapshots.output(&["add", "--all"]).await?;
        snapshots.line(&["write-tree"]).await
    }

    /// What a check writes from here on is no part of the run's work, even if pi dies meanwhile.
    pub async fn begin_check(&self) -> Result<(), String> {
        write(&self.folder.join(BEFORE_CHECK), self.snapshot().await?.as_bytes())
    }

    /// Undoes all that happened since [`Self::begin_check`], but to ignored files.
    pub async fn undo_check(&self) -> Result<(), String> {
        let path = self.folder.join(BEFORE_CHECK);
        let Ok(before) = std::fs::read_to_string(&path) else { return Ok(()) };
        if self.snapshot().await? != before {
            self.snapshots()?.output(&["read-tree", "--reset", "-u", &before]).await?;
        }
        std::fs::remove_file(path).map_err(|error| error.to_string())
    }

    async fn written_though_ignored(&self) -> Result<Vec<String>, String> {
        let (ignored, tree, made) = (inventory::ignored(&self.snapshots()?).await?, self.tree(), self.record.created);
        blocking(move || {
            let is_new = |entry: walkdir::DirEntry| {
                entry.metadata().is_ok_and(|file| {
                    !file.is_dir()
                        && file.modified().is_ok_and(|at| jiff::Timestamp::try_from(at).is_ok_and(|at| at > made))
                })
            };
            let was_written =
                |name: &&PathBuf| walkdir::WalkDir::new(tree.join(name)).into_iter().flatten().any(is_new);
            Ok(ignored
                .iter()
                .filter(was_written)
                .take(limits::LISTED_FILES)
                .map(|name| name.display().to_string())
                .collect())
        })
        .await
    }

    /// Also writes the patch.
    pub async fn changes(&self) -> Result<Changes, String> {
        self.undo_check().await?;
        let (now, snapshots, patch) = (self.snapshot().await?, self.snapshots()?, self.folder.join("changes.patch"));
        let diff = ["diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv", &self.record.base, &now];
        let output = format!("--output={}", patch.display());
        snapshots.output(&[&diff[..], &["--patch", "--binary", "--full-index", &output]].concat()).await?;
        let counts = snapshots.output(&[&diff[..], &["--numstat", "-z"]].concat()).await?;
        let mut changes = Changes { patch, ignored: self.written_though_ignored().await?, ..Changes::default() };
        for row in String::from_utf8_lossy(&counts).split_terminator('\0') {
            let mut cells = row.splitn(3, '\t');
            // A binary file has dashes.
            let mut lines = || cells.next().and_then(|count| count.parse::<usize>().ok()).unwrap_or(0);
            changes.added_lines += lines();
            changes.removed_lines += lines();
            changes.file_count += 1;
            changes.files.extend(cells.next().filter(|_| changes.file_count <= limits::LISTED_FILES).map(String::from));
        }
        Ok(changes)
    }

    /// The record goes first, so that a crash leaves no worktree that looks like a mass deletion.
    pub async fn remove(self) -> Result<(), String> {
        let _ = std::fs::remove_file(self.folder.join(RECORD));
        self.clear().await?;
        let folder = self.folder.clone();
        blocking(move || std::fs::remove_dir_all(folder)).await
    }

    async fn clear(&self) -> Result<(), String> {
        let parts: Vec<_> =
            ["tree", "snapshots"].map(|name| self.folder.join(name)).into_iter().filter(|part| part.exists()).collect();
        if parts.is_empty() {
            return Ok(());
        }
        blocking(move || parts.iter().try_for_each(std::fs::remove_dir_all)).await?;
        // Not `prune`, which would also forget the user's own worktrees on a drive that is not mounted.
        if let Ok(project) = Git::open(&self.record.root, &self.env).await {
            project.run(&["worktree", "remove", "--force", "--force", &self.tree().to_string_lossy()]).await?;
        }
        Ok(())
    }
}
