//! A parent session's append-only record of its runs: one JSON object a line.
//!
//! Two pi processes can have one session open, so each reads what the other added before it writes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files;
use crate::run::{Outcome, RunKey, RunSnapshot, RunSpec};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Record {
    Journal {
        version: u32,
    },
    Submitted {
        key: RunKey,
        owner: String,
        spec: Arc<RunSpec>,
        transcript: PathBuf,
    },
    /// The attempt's spec has changed: a message was added while it was queued, or a further leg has another worker.
    Amended {
        key: RunKey,
        spec: Arc<RunSpec>,
    },
    Progressed {
        key: RunKey,
        #[serde(rename = "standing")]
        snapshot: RunSnapshot,
    },
    Ended {
        key: RunKey,
        outcome: Outcome,
    },
    Delivered {
        key: RunKey,
    },
}

#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    read_to: u64,
    /// Records that others wrote, met while appending.
    unread: Vec<Record>,
    newer_version: Option<u32>,
    /// The file could not be read, or a whole line of it is no record that we know.
    has_failed_to_read: bool,
}

impl Journal {
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            path: folder.join("journal.jsonl"),
            read_to: 0,
            unread: Vec::new(),
            newer_version: None,
            has_failed_to_read: false,
        }
    }

    /// Whoever locks this file keeps other processes from choosing a run's id.
    pub fn id_lock(folder: &Path) -> PathBuf {
        folder.join("journal.lock")
    }

    pub fn exists_in(folder: &Path) -> bool {
        Self::in_folder(folder).path.exists()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The records that this handle has neither returned nor written.
    pub fn read_new(&mut self) -> Vec<Record> {
        if let Err(error) = File::open(&self.path).and_then(|file| self.catch_up(&file))
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, path = ?self.path, "cannot read the journal");
            self.has_failed_to_read = true;
        }
        std::mem::take(&mut self.unread)
    }

    /// Whether [`Self::read_new`] has had to leave any out.
    pub fn has_unknown_records(&self) -> bool {
        self.has_failed_to_read || self.newer_version.is_some()
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        let mut file = files::open_appending(&self.path)?;
        file.lock()?;
        let written = self.append_locked(&mut file, record);
        // If this fails, the record is written all the same, and closing frees the lock.
        let _ = file.unlock();
        written
    }

    fn append_locked(&mut self, file: &mut File, record: &Record) -> io::Result<()> {
        self.catch_up(file)?;
        if let Some(version) = self.newer_version {
            return Err(files::newer_format(version.into()));
        }
        let length = file.metadata()?.len();
        let mut lines = Vec::new();
        if length == 0 {
            serde_json::to_writer(&mut lines, &Record::Journal { version: VERSION })?;
        }
        let mut last = [0];
        // A crash may have cut the last line short.
        if length == 0
            || file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last)).is_err()
            || last != *b"\n"
        {
            lines.push(b'\n');
        }
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
        file.write_all(&lines)?;
        self.read_to = length + lines.len() as u64;
        Ok(())
    }

    fn catch_up(&mut self, file: &File) -> io::Result<()> {
        let length = file.metadata()?.len();
        if length <= self.read_to {
            // It is shorter if someone deleted it.
            self.read_to = length;
            return Ok(());
        }
        let mut reader = BufReader::new(file);
        reader.seek(SeekFrom::Start(self.read_to))?;
        let mut line = Vec::new();
        while self.newer_version.is_none() && reader.read_until(b'\n', &mut line)? > 0 {
            match serde_json::from_slice(&line) {
                Ok(Record::Journal { version }) => self.newer_version = (version > VERSION).then_some(version),
                Ok(record) => self.unread.push(record),
                Err(_) if !line.ends_with(b"\n") => break,
                Err(error) => {
                    tracing::debug!(%error, "skipped a journal line");
                    // Any other error is that of a line which a crash cut short.
                    self.has_failed_to_read |= error.is_data();
                }
            }
            self.read_to += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    fn delivered(id: u32) -> Record {
        Record::Delivered { key: key(id) }
    }

    #[test]
    fn two_writers_see_each_other_once() {
        let folder = tempfile::tempdir().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| Journal::in_folder(folder.path()));
        first.append(&delivered(1)).unwrap();
        second.append(&delivered(2)).unwrap();
        first.append(&delivered(3)).unwrap();
        assert_eq!(first.read_new(), [delivered(2)]);
        assert_eq!(second.read_new(), [delivered(1), delivered(3)]);
        assert_eq!(second.read_new(), []);
    }

    #[test]
    fn a_journal_cut_at_any_byte_keeps_its_whole_records_and_takes_more() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::in_folder(folder.path());
        (1..=2).for_each(|id| journal.append(&delivered(id)).unwrap());
        let whole = std::fs::read(journal.path()).unwrap();
        for length in 0..=whole.len() {
            std::fs::write(journal.path(), &whole[..length]).unwrap();
            Journal::in_folder(folder.path()).append(&delivered(9)).unwrap();
            let closed_lines = whole[..length].iter().filter(|byte| **byte == b'}').count() as u32;
            let expected: Vec<_> = (1..closed_lines).chain([9]).map(delivered).collect();
            assert_eq!(Journal::in_folder(folder.path()).read_new(), expected, "cut at {length}");
        }
    }

    #[test]
    fn a_newer_format_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::in_folder(folder.path());
        let newer = "{\"type\":\"journal\",\"version\":2}\n{\"type\":\"delivered\",\"key\":\"s/a1/1\"}\n";
        std::fs::write(journal.path(), newer).unwrap();
        assert_eq!(journal.read_new(), []);
        assert!(journal.append(&delivered(2)).unwrap_err().to_string().contains("newer pi-deputy"));
        assert_eq!(std::fs::read_to_string(journal.path()).unwrap(), newer);
    }
}
