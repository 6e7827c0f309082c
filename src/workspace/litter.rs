//! What a CLI leaves in a project unasked: the empty mount points of its sandbox, and its cache files.

use std::path::{Path, PathBuf};

use crate::store::lock::Lock;

/// On drop, removes those of the named folders that are new and still empty, and the named files that are new.
pub struct Litter {
    absent_before: Vec<PathBuf>,
    are_files: bool,
    users: Option<Lock>,
}

impl Litter {
    /// `names` lists a folder's children before the folder.
    pub fn watch(workspace: &Path, names: &[&str]) -> Self {
        let users = Lock::try_shared(workspace).ok();
        let paths = names.iter().map(|name| workspace.join(name));
        Self { absent_before: paths.filter(|path| path.symlink_metadata().is_err()).collect(), are_files: false, users }
    }

    pub fn watch_files(folder: &Path, names: &[&str]) -> Self {
        let mut litter = Self::watch(folder, names);
        litter.are_files = true;
        litter
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        // Folders are removed only by the last run here: removing a mount point would weaken another run's sandbox.
        if self.are_files {
            self.absent_before.iter().for_each(|path| drop(std::fs::remove_file(path)));
        } else if let Some(users) = &self.users {
            users.if_alone(|| self.absent_before.iter().for_each(|path| drop(std::fs::remove_dir(path))));
        }
    }
}
