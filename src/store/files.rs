//! Private files (folders 0700, files 0600), and text read as people save it.
//!
//! Windows has no modes: there a file is as private as the user's profile folder.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A draft is a temporary file that is renamed into place. `tempfile` starts its name with this.
const DRAFT_PREFIX: &str = ".tmp";
const JSON_FILE_BYTES: usize = 64_000_000;

pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)
}

#[cfg(unix)]
pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

#[cfg(windows)]
pub fn is_executable(_: &Metadata) -> bool {
    false
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_folder(parent).map(|()| parent)
}

/// Opens for reading and appending, creating the file and its folders if needed.
pub fn open_appending(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options.read(true).append(true).create(true).open(path)
}

/// Creates the folder, and tells whether a file can be written in it. On a full disk only the write fails.
pub fn has_room(folder: &Path) -> bool {
    create_folder(folder).and_then(|()| tempfile::tempfile_in(folder)?.write_all(b"?")).is_ok()
}

fn draft_of(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(create_parent(path)?)?;
    draft.write_all(content).map(|()| draft)
}

/// A reader sees the old content or the new, never a part.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    draft_of(path, content)?.persist(path)?;
    Ok(())
}

/// As [`write_atomically`], for a file of the user's: a link to it stays a link, and its mode is kept.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mode = target.metadata().map(|metadata| metadata.permissions());
    write_atomically(&target, content)?;
    mode.map_or(Ok(()), |mode| std::fs::set_permissions(&target, mode))
}

/// The paths in a folder, sorted; none if it cannot be read.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_unstable();
    paths
}

pub fn is_older_than(path: &Path, age: std::time::Duration) -> bool {
    path.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok()).is_some_and(|actual| actual > age)
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The file appears whole or not at all, and one that exists is never replaced.
pub fn write_once(path: &Path, content: &[u8]) -> io::Result<()> {
    draft_of(path, content)?.persist_noclobber(path)?;
    Ok(())
}

/// The files in `folder` that are named by a number and `extension`, in order.
pub fn numbered(folder: &Path, extension: &str) -> Vec<(u32, PathBuf)> {
    let number = |path: PathBuf| Some((name(&path).strip_suffix(extension)?.parse().ok()?, path));
    let mut found: Vec<_> = list(folder).into_iter().filter_map(number).collect();
    found.sort_unstable();
    found
}

/// Removes the drafts that a killed process left in `folder` and the folders in it.
pub fn sweep_drafts(folder: &Path, depth: usize) {
    let is_draft = |entry: &walkdir::DirEntry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX);
    let entries = walkdir::WalkDir::new(folder).min_depth(1).max_depth(depth).into_iter().flatten();
    for draft in entries.filter(is_draft).collect::<Vec<_>>() {
        let _ = std::fs::remove_file(draft.path()).or_else(|_| std::fs::remove_dir_all(draft.path()));
    }
}

/// `None` if the file is missing or has another shape.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&read_text(path, JSON_FILE_BYTES).ok()?).ok()
}

/// Fails if the JSON file has a `version` above ours, so that it is not written over.
pub fn refuse_newer(path: &Path, ours: u32) -> io::Result<()> {
    match read_json::<serde_json::Value>(path).and_then(|file| file["version"].as_u64()) {
        Some(version) if version > u64::from(ours) => Err(newer_format(version)),
        _ => Ok(()),
    }
}

pub fn newer_format(version: u64) -> io::Error {
    io::Error::other(format!("it has format {version}, from a newer pi-deputy; update pi-deputy"))
}

/// As [`read_text`], for a file that must be read whole or not at all.
pub fn read_whole_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    match path.metadata()? {
        metadata if metadata.len() > max_bytes as u64 => {
            Err(io::Error::other(format!("it is over the limit of {} kB", max_bytes / 1000)))
        }
        _ => read_text(path, max_bytes),
    }
}

/// At most `max_bytes` of a file, as text with line feeds and without a byte order mark.
pub fn read_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    // A link in a repository could lead to a terminal or a pipe, whose read never ends.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64).read_to_end(&mut bytes)?;
    // A byte order mark overrides the encoding that is named here.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_alike_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let [little_endian, big_endian] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|bytes_of| "\u{feff}é\r\nb".encode_utf16().flat_map(bytes_of).collect::<Vec<_>>());
        for saved in ["é\nb".as_bytes(), "\u{feff}é\r\nb".as_bytes(), &little_endian, &big_endian] {
            let path = folder.path().join("file");
            write_atomically(&path, saved).unwrap();
            assert_eq!(read_text(&path, 100).unwrap(), "é\nb");
        }
    }
}
