//! Locks and opens a worktree, and removes it again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk::{self, write};
use super::{Record, Wanted, Worktree, Worktrees, cwd, record, version_1};
use crate::run::{Changes, Isolation, random_hex};
use crate::store::files;
use crate::store::lock::Lock;
use crate::workspace::git::path_from;
use crate::workspace::{Git, blocking};

/// A new folder is locked by its creator within this time, so an older one without a lock is abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub fn lock(folder: &Path) -> Result<Lock, String> {
    let lock = Lock::try_exclusive(&folder.join("lock")).map_err(|error| format!("{}: {error}", folder.display()))?;
    lock.ok_or_else(|| "a run is working in it, or another command. Wait for that, or stop the run".into())
}

impl Worktrees {
    /// Whether it is a copy of this project, perhaps from before the project was moved.
    pub fn owns(&self, folder: &Path, record: &Record) -> bool {
        let is_linked =
            || record.project.is_gone() && version_1::registration(&self.root, &record.tree(folder)).is_some();
        record.project.is_now_at(&self.root) || is_linked()
    }

    /// Locks and opens the worktree in `folder`. `None` if there is none.
    pub async fn open(&self, folder: &Path) -> Result<Option<Worktree>, String> {
        if !record::exists(folder) {
            return Ok(None);
        }
        self.open_locked(folder, lock(folder)?).await.map(Some)
    }

    async fn open_locked(&self, folder: &Path, _lock: Lock) -> Result<Worktree, String> {
        let mut worktree =
            Worktree { project: self.clone(), folder: folder.to_owned(), record: Record::read(folder)?, _lock };
        // Remove the scratch files of a pi that was killed. We hold the lock, so nobody is using them.
        let scratch = worktree.snapshots().scratch_root();
        blocking(move || disk::remove_folder(&scratch)).await?;
        if worktree.record.project.root != self.root && self.owns(folder, &worktree.record) {
            worktree.follow_project().await?;
        }
        // A worktree that cannot be upgraded can still be discarded. All else then fails, because it has no base.
        if let Err(cause) = worktree.upgrade().await {
            tracing::warn!(cause, "cannot upgrade a worktree");
        }
        Ok(worktree)
    }

    /// For a run: makes the worktree from the user's files unless it exists.
    pub async fn enter(&self, isolation: &Isolation, wanted: Wanted) -> Result<Worktree, String> {
        let (folder, lock) = (&isolation.folder, lock(&isolation.folder)?);
        let worktree = match record::exists(folder) {
            true => self.open_locked(folder, lock).await?,
            false => self.create(folder, lock, wanted, None).await?,
        };
        worktree.make_private().await?;
        worktree.revert_check().await?;
        std::fs::create_dir_all(cwd(isolation)).map_err(|error| error.to_string())?;
        Ok(worktree)
    }

    /// For a run that only reads in another's worktree: keeps that from being changed or removed meanwhile.
    pub fn borrow(&self, folder: &Path) -> Result<Worktree, String> {
        if !record::exists(folder) {
            return Err("the copy that this run reads has been applied or discarded. Start a new run".into());
        }
        let _lock = Lock::try_shared_file(&folder.join("lock"))
            .map_err(|_| "the run that it belongs to is working in it. Wait for that")?;
        Ok(Worktree { project: self.clone(), folder: folder.to_owned(), record: Record::read(folder)?, _lock })
    }

    /// The folders that a stop or a crash left half made or half removed.
    pub(super) fn leftovers(&self) -> Vec<PathBuf> {
        let was_locked = |folder: &Path| files::list(folder).len() > 1 || files::is_older_than(folder, ABANDONED_AFTER);
        files::list(&self.folder()).into_iter().filter(|folder| !record::exists(folder) && was_locked(folder)).collect()
    }

    /// Removes a half-made worktree. One that is complete, or still being made, is left alone.
    pub async fn remove_if_unfinished(&self, folder: &Path) {
        if folder.exists()
            && let Ok(_lock) = lock(folder)
            && !record::exists(folder)
        {
            let _ = self.delete(folder).await;
        }
    }

    async fn delete(&self, folder: &Path) -> Result<(), String> {
        let (root, folder) = (self.root.clone(), folder.to_owned());
        blocking(move || {
            files::list(&folder.join("tree")).iter().try_for_each(|tree| version_1::unregister(&root, tree))?;
            disk::remove_folder(&folder)
        })
        .await
    }
}

pub enum Discarded {
    Changes(Changes),
    /// No patch could be made, so all its files are kept.
    Unread {
        cause: String,
        files: PathBuf,
    },
}

impl Worktree {
    /// Points the copy and its snapshots at the git objects of a project that was moved.
    async fn follow_project(&mut self) -> Result<(), String> {
        let mut stores = Vec::new();
        for prefix in self.record.repositories.iter().map(|prefix| path_from(prefix.as_bytes())) {
            let git = Git::at_root(&self.project.root.join(&prefix), &self.project.env).await?;
            let Ok(store) = git.path_of("objects").await else { continue };
            let replica = self.tree().join(prefix).join(".git");
            if replica.is_dir() {
                write(&replica.join("objects/info/alternates"), format!("{}\n", store.display()).as_bytes())?;
            }
            stores.push(store);
        }
        self.snapshots().borrow_from(stores)?;
        self.record.move_to(&self.project.root);
        self.record.save(&self.folder)
    }

    /// Removes it, and keeps its patch for as long as an apply can be undone.
    pub async fn discard(self) -> Result<Discarded, String> {
        let folder = self.project.home.finished_applies().join(random_hex(16));
        let keep = |from: &Path, name: &str| {
            let kept = folder.join(name);
            let moved = files::create_folder(&folder).and_then(|()| std::fs::rename(from, &kept));
            moved.map_err(|error| disk::naming(&kept)(error).to_string()).map(|()| kept)
        };
        let discarded = match self.changes().await {
            Ok(changes) if changes.file_count == 0 => Discarded::Changes(changes),
            Ok(changes) => Discarded::Changes(Changes { patch: keep(&changes.patch, "discarded.patch")?, ..changes }),
            // Where `.git` is a file, the project's git has the folder registered under this path.
            Err(cause) if self.tree().is_dir() && !self.tree().join(".git").is_file() => {
                Discarded::Unread { cause, files: keep(&self.tree(), "discarded")? }
            }
            Err(_) => Discarded::Changes(Changes::default()),
        };
        self.project.forget_old_applies().await;
        self.remove().await.map(|()| discarded)
    }

    /// The record goes first, so that a crash leaves no worktree that looks like a mass deletion.
    pub async fn remove(self) -> Result<(), String> {
        record::remove(&self.folder)?;
        self.project.delete(&self.folder).await
    }
}
