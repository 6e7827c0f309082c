//! Follows Codex's session logs (`sessions/<year>/<month>/<day>/rollout-*.jsonl`).
//!
//! Each helper agent that Codex spawns has a log of its own, and its spend appears nowhere else.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::SessionLog;
use crate::run::limits;
use crate::store::files;
use crate::supervisor::{Frame, Framer};

/// A log names its session within this many bytes of its start.
const OPENING_BYTES: u64 = 1024;

pub struct Rollouts {
    root: PathBuf,
    /// Logs that are followed, or known to be another session's.
    seen: HashSet<PathBuf>,
    followed: Vec<(File, Framer)>,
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
        let mut rollouts = Self { seen: recent_logs(&root).into_iter().collect(), followed: Vec::new(), root };
        let Some(session) = resume else { return rollouts };
        for day in days(&rollouts.root.clone()) {
            let logs = files::list(&day);
            for log in logs.iter().filter(|log| belongs_to(log, session) == Some(true)) {
                rollouts.follow(log, SeekFrom::End(0));
            }
            if logs.iter().any(|log| is_named_for(log, session)) {
                break;
            }
        }
        rollouts
    }

    fn follow(&mut self, log: &Path, from: SeekFrom) {
        self.seen.insert(log.to_owned());
        if let Ok(mut file) = File::open(log)
            && file.seek(from).is_ok()
        {
            self.followed.push((file, Framer::new(limits::OUTPUT_LINE_BYTES)));
        }
    }
}

impl SessionLog for Rollouts {
    fn read_new(&mut self, session: &str, each: &mut dyn FnMut(&[u8])) {
        for log in recent_logs(&self.root) {
            match (!self.seen.contains(&log)).then(|| belongs_to(&log, session)).flatten() {
                Some(true) => self.follow(&log, SeekFrom::Start(0)),
                Some(false) => drop(self.seen.insert(log)),
                None => {}
            }
        }
        let mut chunk = vec![0; 64 * 1024];
        for (file, framer) in &mut self.followed {
            while let Ok(count @ 1..) = file.read(&mut chunk) {
                framer.push(&chunk[..count], |frame| {
                    if let Frame::Line(line) = frame {
                        each(line);
                    }
                });
            }
        }
    }
}
