//! How much of the disk a file or folder takes.

use std::fs::Metadata;
use std::path::Path;
use std::time::SystemTime;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DiskUse {
    pub bytes: u64,
    /// When a file in it was last written. `None` if it has no file.
    pub written: Option<SystemTime>,
}

impl DiskUse {
    /// No link is followed.
    pub fn of(path: &Path) -> Self {
        let entries = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
        entries.filter_map(|entry| entry.path().symlink_metadata().ok()).fold(Self::default(), |sum, found| Self {
            bytes: sum.bytes + allocated(&found),
            written: sum.written.max(found.modified().ok().filter(|_| !found.is_dir())),
        })
    }
}

#[cfg(unix)]
fn allocated(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::blocks(metadata) * 512
}

#[cfg(windows)]
fn allocated(metadata: &Metadata) -> u64 {
    metadata.len()
}
