//! Reads the lines that a CLI adds to its own logs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::cli::SessionLog;
use super::config::matching;
use crate::run::limits;
use crate::supervisor::{Frame, Framer};

#[derive(Default)]
pub struct LogFollower {
    /// Logs that are followed, or known to be another session's.
    pub seen: HashSet<PathBuf>,
    followed: Vec<(File, Framer)>,
}

impl LogFollower {
    pub fn follow(&mut self, log: &Path, from: SeekFrom) {
        self.seen.insert(log.to_owned());
        if let Ok(mut file) = File::open(log)
            && file.seek(from).is_ok()
        {
            self.followed.push((file, Framer::new(limits::OUTPUT_LINE_BYTES)));
        }
    }

    pub fn read_new(&mut self, each: &mut dyn FnMut(&[u8])) {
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

/// The logs whose paths name their session.
pub struct SessionLogs {
    folder: PathBuf,
    /// A glob below `folder`, in which `{}` stands for the session's id.
    pattern: &'static str,
    logs: LogFollower,
}

impl SessionLogs {
    /// Call before the CLI starts: what a resumed session's logs hold by then belongs to earlier runs.
    pub fn watch(folder: PathBuf, pattern: &'static str, resume: Option<&str>) -> Box<Self> {
        let mut logs = Self { folder, pattern, logs: LogFollower::default() };
        resume.inspect(|session| logs.follow_new(session, SeekFrom::End(0)));
        Box::new(logs)
    }

    fn follow_new(&mut self, session: &str, from: SeekFrom) {
        for log in matching(&self.folder, &[self.pattern.replace("{}", &glob::Pattern::escape(session))]) {
            if !self.logs.seen.contains(&log) {
                self.logs.follow(&log, from);
            }
        }
    }
}

impl SessionLog for SessionLogs {
    fn read_new(&mut self, session: &str, each: &mut dyn FnMut(&[u8])) {
        self.follow_new(session, SeekFrom::Start(0));
        self.logs.read_new(each);
    }
}
