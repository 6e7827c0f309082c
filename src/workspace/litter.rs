//! Empty folders that a CLI's sandbox creates as mount points and does not always remove.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::store::lock::Lock;

/// On drop, removes those of the named folders that are new and still empty.
pub struct Litter {
    absent_before: Vec<PathBuf>,
    users: Option<Lock>,
}

impl Litter {
    /// `names` lists a folder's children before the folder.
    pub fn watch(workspace: &Path, names: &[&str]) -> Self {
        let users = File::open(workspace).and_then(Lock::try_shared).ok();
        let paths = names.iter().map(|name| workspace.join(name));
        Self { absent_before: paths.filter(|path| path.symlink_metadata().is_err()).collect(), users }
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        // Removing a mount point would take its protection from another run's sandbox.
        if let Some(users) = &self.users {
            users.if_alone(|| self.absent_before.iter().for_each(|path| drop(std::fs::remove_dir(path))));
        }
    }
}
