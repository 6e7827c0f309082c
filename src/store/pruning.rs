//! Finds the stored files of old runs that nothing needs any more, and removes them.
//!
//! A parent session is kept or removed as a whole. What its journal names, such as transcripts and the workers' own
//! sessions, stays for as long as the session does. Worktrees are never touched.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::disk_use::DiskUse;
use super::journal::{Journal, Record};
use super::lock::{Lock, Owner};
use super::resumable::{self, Resumable};
use super::{Home, files, history};
use crate::run::{Assignment, RunKey, RunSpec, limits};

/// A run that is starting has files that no journal names yet, and none takes this long to start.
const YOUNGEST_WHILE_RUNS_LIVE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Session,
    Transcript,
    WorkerSession,
    Diff,
    ExpiredUndo,
}

/// Why a session is kept although it is old enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    UnappliedWork,
    Open,
    UndeliveredResult,
    OpenTask,
    Unreadable,
}

pub struct Item {
    pub kind: Kind,
    pub bytes: u64,
    paths: Vec<PathBuf>,
}

/// All that is old enough and not needed.
#[derive(Default)]
pub struct Survey {
    pub items: Vec<Item>,
    /// How many sessions are kept for each reason.
    pub held: BTreeMap<Hold, usize>,
}

/// What one or more journals name.
#[derive(Default)]
struct Named {
    transcripts: HashSet<PathBuf>,
    worker_sessions: HashSet<String>,
}

/// One session, as its journal tells it.
#[derive(Default)]
struct Summary {
    named: Named,
    specs: Vec<Arc<RunSpec>>,
    /// The attempts whose results have not arrived, each with the process that works on it if it has not ended.
    undelivered: BTreeMap<RunKey, Option<String>>,
}

impl Summary {
    fn read(folder: &Path) -> Self {
        let mut summary = Self::default();
        for record in Journal::in_folder(folder).read_new() {
            let sessions = &mut summary.named.worker_sessions;
            match record {
                Record::Submitted { key, owner, spec, transcript } => {
                    sessions.extend(spec.resume.clone());
                    summary.named.transcripts.insert(transcript);
                    summary.undelivered.insert(key, Some(owner));
                    summary.specs.push(spec);
                }
                Record::Progressed { snapshot, .. } => sessions.extend(snapshot.session_id),
                Record::Ended { key, outcome } => {
                    sessions.extend(outcome.snapshot.session_id);
                    summary.undelivered.entry(key).and_modify(|owner| *owner = None);
                }
                Record::Delivered { key } => drop(summary.undelivered.remove(&key)),
                Record::Journal { .. } | Record::Amended { .. } => {}
            }
        }
        summary
    }

    fn has_live_run(&self, home: &Home) -> bool {
        self.undelivered.values().flatten().any(|owner| Owner::is_alive(&home.owners(), owner))
    }

    fn hold(&self, folder: &Path) -> Option<Hold> {
        let has_copy = |spec: &Arc<RunSpec>| spec.own_copy().is_some_and(|copy| copy.folder.exists());
        [
            (Hold::UnappliedWork, self.specs.iter().any(has_copy)),
            (Hold::UndeliveredResult, !self.undelivered.is_empty()),
            (Hold::OpenTask, self.specs.iter().any(|spec| has_open_task(spec))),
            // A newer format gives no records either.
            (Hold::Unreadable, self.specs.is_empty() && Journal::exists_in(folder)),
        ]
        .into_iter()
        .find_map(|(hold, applies)| applies.then_some(hold))
    }
}

fn has_open_task(spec: &RunSpec) -> bool {
    let Some(assignment) = &spec.assignment else { return false };
    let state = spec.origin().join(Assignment::TRACKER).join(&assignment.task).join(Assignment::STATE);
    state.exists() && files::read_json::<serde_json::Value>(&state).is_none_or(|task| task["status"] != "archived")
}

impl Named {
    fn add(&mut self, other: Self) {
        self.transcripts.extend(other.transcripts);
        self.worker_sessions.extend(other.worker_sessions);
    }
}

impl Survey {
    /// Of what was last written before `cutoff`. `open_here` has the folders of this process's sessions.
    pub fn take(home: &Home, cutoff: SystemTime, open_here: &HashSet<PathBuf>) -> Self {
        let (mut survey, mut needed, mut released) = (Self::default(), Named::default(), Named::default());
        let mut has_live_run = false;
        for folder in files::list(&home.sessions()) {
            let (summary, disk_use) = (Summary::read(&folder), DiskUse::of(&folder));
            let is_at_work = summary.has_live_run(home);
            has_live_run |= is_at_work;
            let is_old = disk_use.written.is_some_and(|written| written < cutoff);
            let is_open = || is_at_work || open_here.contains(&folder) || Lock::is_held(&folder);
            let hold = if is_old && is_open() { Some(Hold::Open) } else { summary.hold(&folder).filter(|_| is_old) };
            hold.inspect(|hold| *survey.held.entry(*hold).or_default() += 1);
            if is_old && hold.is_none() {
                released.add(summary.named);
                survey.items.push(Item { kind: Kind::Session, bytes: disk_use.bytes, paths: vec![folder] });
            } else {
                needed.add(summary.named);
            }
        }

        for (transcript, paths) in history::files_by_transcript(home) {
            let is_ours = || released.transcripts.contains(&transcript) || history::is_our_transcript(&transcript);
            if !needed.transcripts.contains(&transcript) && is_ours() {
                survey.add_if_older(Kind::Transcript, paths, cutoff);
            }
        }
        let now = SystemTime::now();
        let unnamed_cutoff = if has_live_run { cutoff.min(now - YOUNGEST_WHILE_RUNS_LIVE) } else { cutoff };
        survey.add_workers_files(home, &needed.worker_sessions, unnamed_cutoff);
        // An apply is dated by its folder, since the files in it keep their own times.
        let has_expired = |folder: &PathBuf| files::is_older_than(folder, limits::UNDO_KEPT);
        for folder in files::list(&home.finished_applies()).into_iter().filter(has_expired) {
            survey.add_if_older(Kind::ExpiredUndo, vec![folder], cutoff);
        }
        survey
    }

    /// The workers' own sessions, the terms on which they can be resumed, and the diffs that they were pointed to.
    fn add_workers_files(&mut self, home: &Home, needed: &HashSet<String>, cutoff: SystemTime) {
        let needed_folders: HashSet<_> =
            needed.iter().flat_map(|id| [home.pi_session(id), home.agent_session(id)]).collect();
        let folders = [home.pi_sessions(), home.agent_sessions()].into_iter().flat_map(|all| files::list(&all));
        for folder in folders.filter(|folder| !needed_folders.contains(folder)) {
            self.add_if_older(Kind::WorkerSession, vec![folder], cutoff);
        }
        let mut needed_diffs = HashSet::new();
        let needed: HashSet<_> = needed.iter().map(|id| resumable::name_start(id)).collect();
        for (name_start, paths) in resumable::files_by_session(home) {
            let terms: Vec<_> = paths.iter().filter_map(|path| Resumable::read(path)).collect();
            let is_free = !needed.contains(&name_start) && !terms.is_empty();
            if !(is_free && self.add_if_older(Kind::WorkerSession, paths, cutoff)) {
                needed_diffs.extend(terms.into_iter().flat_map(|terms| terms.readable));
            }
        }
        for folder in files::list(&home.diffs()).into_iter().filter(|folder| !needed_diffs.contains(folder)) {
            self.add_if_older(Kind::Diff, vec![folder], cutoff);
        }
    }

    fn add_if_older(&mut self, kind: Kind, paths: Vec<PathBuf>, cutoff: SystemTime) -> bool {
        let uses: Vec<_> = paths.iter().map(|path| DiskUse::of(path)).collect();
        let is_older = uses.iter().filter_map(|found| found.written).max().is_some_and(|written| written < cutoff);
        if is_older {
            self.items.push(Item { kind, bytes: uses.iter().map(|found| found.bytes).sum(), paths });
        }
        is_older
    }

    /// Stops at the first thing that cannot be removed. Sessions go first, so no journal is left naming a missing file.
    pub fn remove(&self, cutoff: SystemTime) -> Result<(), String> {
        let remove = |kind: Kind, path: &Path| match kind {
            Kind::Session => remove_session(path, cutoff),
            _ if path.symlink_metadata().is_ok_and(|found| found.is_dir()) => std::fs::remove_dir_all(path),
            _ => std::fs::remove_file(path),
        };
        for (kind, path) in self.items.iter().flat_map(|item| item.paths.iter().map(|path| (item.kind, path))) {
            match remove(kind, path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(format!("{}: {error}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The locks keep another process from opening the session, or starting a run in it, halfway through.
fn remove_session(folder: &Path, cutoff: SystemTime) -> io::Result<()> {
    let journal = Journal::in_folder(folder);
    let locks = (Lock::try_exclusive_folder(folder)?, Lock::try_exclusive(&Journal::id_lock(folder))?);
    let is_written_since = journal.path().metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= cutoff);
    if locks.0.is_none() || locks.1.is_none() || is_written_since {
        return Err(io::Error::other("another pi has just opened this session"));
    }
    std::fs::remove_dir_all(folder)
}
