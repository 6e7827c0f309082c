//! Copies files byte for byte, with their modes, and links as links.

use std::io;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use crate::workspace::blocking;

/// `names` are relative to both folders; a folder among them is copied whole. Stops soon after it is dropped.
pub async fn copy(from: &Path, to: &Path, names: Vec<PathBuf>) -> Result<(), String> {
    let (from, to, abandoned) = (from.to_owned(), to.to_owned(), CancellationToken::new());
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        for entry in names.iter().flat_map(|name| walkdir::WalkDir::new(from.join(name)).follow_root_links(false)) {
            if abandoned.is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let copied = entry.map_err(io::Error::from).and_then(|entry| {
                let name = entry.path().strip_prefix(&from).map_err(io::Error::other)?;
                one(entry.path(), &to.join(name))
                    .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", name.display())))
            });
            // The user goes on working meanwhile.
            copied.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    })
    .await
}

pub fn one(source: &Path, target: &Path) -> io::Result<()> {
    let kind = source.symlink_metadata()?.file_type();
    target.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    if kind.is_dir() {
        return std::fs::create_dir_all(target);
    }
    // Otherwise a link that is there already would be written through.
    let _ = std::fs::remove_file(target);
    match (kind.is_symlink(), kind.is_file()) {
        (true, _) => link(source, target),
        (_, true) => std::fs::copy(source, target).map(drop),
        // A socket or a pipe.
        _ => Ok(()),
    }
}

#[cfg(unix)]
fn link(source: &Path, target: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(source.read_link()?, target)
}

#[cfg(windows)]
fn link(source: &Path, target: &Path) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    if source.is_dir() { symlink_dir(source.read_link()?, target) } else { symlink_file(source.read_link()?, target) }
}
