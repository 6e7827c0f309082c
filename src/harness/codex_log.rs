//! Follows Codex's session logs (`sessions/<year>/<month>/<day>/rollout-*.jsonl`).
//!
//! Each helper agent that Codex spawns has a log of its own, and its spend appears nowhere else.

use std::fs::File;
use std::io::{Read, SeekFrom};
use std::path::{Path, PathBuf};

use super::SessionLog;
use super::log_follower::LogFollower;
use crate::store::files;

/// A log names its session within this many bytes of its start.
const OPENING_BYTES: u64 = 1024;

pub struct Rollouts {
    root: PathBuf,
    logs: LogFollower,
}

fn newest_first(folder: &Path) -> Vec<PathBuf> {
    files::list(folder).into_iter().rev().collect()
}

fn days(root: &Path) -> impl Iterator<Item = PathBuf> {
    newest_first(root).into_iter().flat_map(|year| newest_first(&year)).flat_map(|month| newest_first(&month))
}

/// The logs of the last two days, since a run may pass midnight.
fn recent_logs(root: &Path) -> Vec<PathBuf> {
    days(root).take(2).flat_map(|day| files::list(&day)).collect()
}

fn is_named_for(log: &Path, session: &str) -> bool {
    log.file_name().is_some_and(|name| name.to_string_lossy().contains(session))
}

/// Whether the log is of `session` or of one of its helper agents. `None` while too little is written to tell.
fn belongs_to(log: &Path, session: &str) -> Option<bool> {
    let mut opening = Vec::new();
    File::open(log).ok()?.take(OPENING_BYTES).read_to_end(&mut opening).ok()?;
    let is_ours = is_named_for(log, session)
        || String::from_utf8_lossy(&opening).contains(&format!(r#""session_id":"{session}""#));
    (is_ours || opening.contains(&b'\n') || opening.len() as u64 == OPENING_BYTES).then_some(is_ours)
}

impl Rollouts {
    /// Call before Codex starts: what the logs hold by then belongs to earlier runs.
    pub fn watch(root: PathBuf, resume: Option<&str>) -> Self {
        let mut rollouts = Self { logs: LogFollower::default(), root };
        rollouts.logs.seen.extend(recent_logs(&rollouts.root));
        let Some(session) = resume else { return rollouts };
        for day in days(&rollouts.root.clone()) {
            let logs = files::list(&day);
            for log in logs.iter().filter(|log| belongs_to(log, session) == Some(true)) {
                rollouts.logs.follow(log, SeekFrom::End(0));
            }
            if logs.iter().any(|log| is_named_for(log, session)) {
                break;
            }
        }
        rollouts
    }
}

impl SessionLog for Rollouts {
    fn read_new(&mut self, session: &str, each: &mut dyn FnMut(&[u8])) {
        for log in recent_logs(&self.root) {
            match (!self.logs.seen.contains(&log)).then(|| belongs_to(&log, session)).flatten() {
                Some(true) => self.logs.follow(&log, SeekFrom::Start(0)),
                Some(false) => drop(self.logs.seen.insert(log)),
                None => {}
            }
        }
        self.logs.read_new(each);
    }
}
