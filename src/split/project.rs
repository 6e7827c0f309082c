//! Where controller mode's files live in a project, and the few ways in which they are read and written.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::run::{Assignment, Refusal, text};
use crate::store::files;

pub const TRACKER: &str = Assignment::TRACKER;
pub const AGENTS: &str = ".pi/my-agents";
pub const BASES: &str = ".pi/split-bases";
pub const MODE_FILE: &str = ".pi/split-mode.json";
pub const SEAT: &str = ".pi/split-controller";
/// What `tempfile` starts a draft's name with.
pub const DRAFT_PREFIX: &str = ".tmp";
const NAME_CHARS: usize = 40;

/// As the name of an agent's file may be.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

/// For the name of a new agent, a base or an artifact folder.
pub fn check_name(noun: &str, name: &str) -> Result<(), Refusal> {
    match is_plain_name(name) && name.len() <= NAME_CHARS {
        true => Ok(()),
        false => Err(Refusal::invalid(format!(
            "{:?} cannot name {noun}. Use up to {NAME_CHARS} lower-case letters, digits and hyphens, starting with a letter.",
            text::one_line(name, 60)
        ))),
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

pub fn unwritable(path: &Path, error: io::Error) -> Refusal {
    Refusal::unavailable(format!("Cannot write {}: {error}.", path.display()))
}

/// Through a link, a repository could have us write elsewhere.
pub fn refuse_link(folder: &Path) -> Result<(), Refusal> {
    match folder.is_symlink() {
        true => Err(Refusal::unavailable(format!("{} is a link. Replace it with a folder.", folder.display()))),
        false => Ok(()),
    }
}

pub fn pretty(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(value)? + "\n").into_bytes())
}

/// The file appears whole or not at all, and one that exists is never replaced.
pub fn write_once(path: &Path, content: &[u8]) -> io::Result<()> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    files::create_folder(parent)?;
    let mut draft = tempfile::NamedTempFile::new_in(parent)?;
    draft.write_all(content)?;
    draft.persist_noclobber(path)?;
    Ok(())
}

/// The files in `folder` that are named by a number and `extension`, in order.
pub fn numbered(folder: &Path, extension: &str) -> Vec<(u32, PathBuf)> {
    let number = |path: PathBuf| Some((file_name(&path).strip_suffix(extension)?.parse().ok()?, path));
    let mut found: Vec<_> = files::list(folder).into_iter().filter_map(number).collect();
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
