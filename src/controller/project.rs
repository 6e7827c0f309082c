//! Where controller mode's files live in a project, and what they may be named.

use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::run::{Assignment, Refusal, text};

pub const TRACKER: &str = Assignment::TRACKER;
pub const AGENTS: &str = crate::plan::agents::CONTROLLER_AGENTS;
pub const BASES: &str = ".pi/split-bases";
pub const MODE_FILE: &str = ".pi/split-mode.json";
pub const LOCK_FOLDER: &str = Assignment::CONTROLLER;
const NAME_CHARS: usize = 40;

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
