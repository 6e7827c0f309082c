//! File locks between pi processes. The kernel frees them when a process dies, so none goes stale.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use super::files;

const POLL: Duration = Duration::from_millis(10);

/// Held until dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// `None` if someone else holds it.
    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        Self::try_exclusive_on(files::open_appending(path)?)
    }

    /// `None` if someone uses `folder`.
    pub fn try_exclusive_folder(folder: &Path) -> io::Result<Option<Self>> {
        Self::try_exclusive_on(lockable(folder)?)
    }

    /// Whether someone uses `folder`.
    pub fn is_held(folder: &Path) -> bool {
        matches!(Self::try_exclusive_folder(folder), Ok(None))
    }

    /// `None` if someone else still holds it after `wait`. No thread is blocked meanwhile.
    pub async fn exclusive_within(path: &Path, wait: Duration) -> io::Result<Option<Self>> {
        let give_up_at = tokio::time::Instant::now() + wait;
        loop {
            match Self::try_exclusive(path)? {
                None if tokio::time::Instant::now() < give_up_at => tokio::time::sleep(POLL).await,
                lock => return Ok(lock),
            }
        }
    }

    fn try_exclusive_on(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Joins those who use `folder`.
    pub fn shared(folder: &Path) -> io::Result<Self> {
        let file = lockable(folder)?;
        file.lock_shared()?;
        Ok(Self(file))
    }

    /// As [`Self::shared`], for a folder that is not ours and that another program may lock for long.
    /// It puts no file there, and so fails on Windows.
    pub fn try_shared(folder: &Path) -> io::Result<Self> {
        let file = File::open(folder)?;
        file.try_lock_shared()?;
        Ok(Self(file))
    }

    /// Fails if someone holds the file's exclusive lock.
    pub fn try_shared_file(path: &Path) -> io::Result<Self> {
        let file = files::open_appending(path)?;
        file.try_lock_shared()?;
        Ok(Self(file))
    }

    /// For a shared lock: runs `action` if nobody else holds it, and keeps others out meanwhile.
    pub fn if_alone<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        self.prepare_to_change();
        let result = self.0.try_lock().is_ok().then(action);
        self.prepare_to_change();
        // Even a failed upgrade gives up the shared lock.
        if let Err(error) = self.0.lock_shared() {
            tracing::warn!(%error, "lost a shared lock");
        }
        result
    }

    /// Unix turns one kind of lock into the other. Windows would take it for a second lock.
    fn prepare_to_change(&self) {
        if cfg!(windows) {
            let _ = self.0.unlock();
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough: a program that is just being started still has a copy of the open file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(unix)]
fn lockable(folder: &Path) -> io::Result<File> {
    File::open(folder)
}

/// Windows cannot lock a folder, so a file in it stands for it.
#[cfg(windows)]
fn lockable(folder: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(folder.join("folder.lock"))
}

/// This process as the owner of live runs: a locked folder, which also holds the runs' scratch files.
#[derive(Debug)]
pub struct Owner {
    folder: PathBuf,
    _lock: Lock,
}

impl Owner {
    pub fn new_name() -> String {
        Uuid::new_v4().to_string()
    }

    /// Also removes what dead owners left, since scratch files can hold a key.
    pub fn claim(owners: &Path, name: &str) -> io::Result<Self> {
        // Keeps another process from sweeping our folder between its creation and its lock.
        files::create_folder(owners)?;
        let gate = Lock(lockable(owners)?);
        gate.0.lock()?;
        for abandoned in files::list(owners).iter().filter(|folder| folder.is_dir() && !Lock::is_held(folder)) {
            let _ = std::fs::remove_dir_all(abandoned);
        }
        let folder = owners.join(name);
        files::create_folder(&folder)?;
        Ok(Self { _lock: Lock::shared(&folder)?, folder })
    }

    pub fn is_alive(owners: &Path, name: &str) -> bool {
        Lock::is_held(&owners.join(name))
    }

    pub fn scratch(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_owner_sweeps_the_dead_and_spares_the_living() {
        let owners = tempfile::tempdir().unwrap();
        let _living = Owner::claim(owners.path(), "living").unwrap();
        files::write_atomically(&owners.path().join("dead/key.json"), b"secret").unwrap();
        assert!(!Owner::is_alive(owners.path(), "dead"));
        let _new = Owner::claim(owners.path(), "new").unwrap();
        assert!(Owner::is_alive(owners.path(), "living"));
        assert!(!owners.path().join("dead").exists());
    }

    #[test]
    fn a_shared_lock_knows_when_it_is_alone() {
        let folder = tempfile::tempdir().unwrap();
        let join = || Lock::shared(folder.path()).unwrap();
        let (first, second) = (join(), join());
        assert_eq!(first.if_alone(|| ()), None);
        assert_eq!(second.if_alone(|| ()), None);
        drop(second);
        assert_eq!(first.if_alone(|| ()), Some(()));
    }
}
