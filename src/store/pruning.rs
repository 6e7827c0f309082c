//! Finds the stored files of old runs that nothing needs any more, and removes them.
//!
//! A parent session is kept or removed as a whole. What its journal names, such as transcripts and the workers' own
//! sessions, stays for as long as the session does. Worktrees are never touched.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use uuid::Uuid;

use super::disk_use::DiskUse;
use super::journal::{Journal, Record};
use super::lock::{Lock, Owner};
use super::resumable::{self, Resumable};
use super::{Home, files, history};
use crate::run::{Assignment, RunKey, RunSpec, limits};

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
    /// Whoever uses it holds one of these.
    locks: Vec<PathBuf>,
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
    /// The journal may hold more than could be read, as one in a newer format does.
    is_incomplete: bool,
}

impl Summary {
    fn read(folder: &Path) -> Self {
        let mut journal = Journal::in_folder(folder);
        let records = journal.read_new();
        let mut summary = Self { is_incomplete: journal.has_unknown_records(), ..Self::default() };
        for record in records {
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

    fn hold(&self) -> Option<Hold> {
        let has_copy = |spec: &Arc<RunSpec>| spec.own_copy().is_some_and(|copy| copy.folder.exists());
        [
            (Hold::UnappliedWork, self.specs.iter().any(has_copy)),
            (Hold::UndeliveredResult, !self.undelivered.is_empty()),
            (Hold::OpenTask, self.specs.iter().any(|spec| may_have_open_task(spec))),
            (Hold::Unreadable, self.is_incomplete),
        ]
        .into_iter()
        .find_map(|(hold, applies)| applies.then_some(hold))
    }
}

/// Also if the project is not where it was, since it may only have moved.
fn may_have_open_task(spec: &RunSpec) -> bool {
    let Some(assignment) = &spec.assignment else { return false };
    let state = spec.origin().join(Assignment::TRACKER).join(&assignment.task).join(Assignment::STATE);
    let is_open = || files::read_json::<serde_json::Value>(&state).is_none_or(|task| task["status"] != "archived");
    !spec.origin().exists() || state.exists() && is_open()
}

/// Those that have a name which pi-deputy gives, so none that somebody else has put there.
fn folders_with_ids(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files::list(parent).into_iter().filter(|path| is_folder(path) && Uuid::try_parse(&files::name(path)).is_ok())
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

impl Named {
    fn add(&mut self, other: Self) {
        self.transcripts.extend(other.transcripts);
        self.worker_sessions.extend(other.worker_sessions);
    }
}

/// How old a file must be to go, by which journal names it.
struct Cutoffs {
    /// A journal that is removed.
    released: SystemTime,
    /// None that could be read.
    unnamed: SystemTime,
}

impl Survey {
    /// Lists what was last written before `cutoff` and is no longer needed. `open_here` holds the folders of this
    /// process's sessions.
    pub fn take(home: &Home, cutoff: SystemTime, open_here: &HashSet<PathBuf>) -> Self {
        let (mut survey, mut needed, mut released) = (Self::default(), Named::default(), Named::default());
        let mut cutoffs =
            Cutoffs { released: cutoff, unnamed: cutoff.min(SystemTime::now() - limits::UNNAMED_FILES_KEPT) };
        for folder in folders_with_ids(&home.sessions()) {
            let (summary, disk_use) = (Summary::read(&folder), DiskUse::of(&folder));
            if summary.is_incomplete {
                cutoffs.unnamed = SystemTime::UNIX_EPOCH;
            }
            let is_old = disk_use.written.is_some_and(|written| written < cutoff);
            let is_open = || summary.has_live_run(home) || open_here.contains(&folder) || Lock::is_held(&folder);
            let hold = if is_old && is_open() { Some(Hold::Open) } else { summary.hold().filter(|_| is_old) };
            hold.inspect(|hold| *survey.held.entry(*hold).or_default() += 1);
            if is_old && hold.is_none() {
                released.add(summary.named);
                let locks = vec![Journal::id_lock(&folder)];
                survey.items.push(Item { kind: Kind::Session, bytes: disk_use.bytes, paths: vec![folder], locks });
            } else {
                needed.add(summary.named);
            }
        }

        for (transcript, paths) in history::files_by_transcript(home) {
            match [&needed, &released].map(|named| named.transcripts.contains(&transcript)) {
                [true, _] => false,
                [_, true] => survey.add_if_older(Kind::Transcript, paths, Vec::new(), cutoffs.released),
                _ if history::is_awaited(&transcript) || !history::is_our_transcript(&transcript) => false,
                _ => survey.add_if_older(Kind::Transcript, paths, Vec::new(), cutoffs.unnamed),
            };
        }
        survey.add_workers_files(home, &needed, &released, &cutoffs);
        // An apply is dated by its folder, since the files in it keep their own times.
        let has_expired = |folder: &PathBuf| is_folder(folder) && files::is_older_than(folder, limits::UNDO_KEPT);
        for folder in files::list(&home.finished_applies()).into_iter().filter(has_expired) {
            survey.add_if_older(Kind::ExpiredUndo, vec![folder], Vec::new(), cutoff);
        }
        survey
    }

    /// The workers' own sessions, the terms on which they can be resumed, and the diffs that they were pointed to.
    fn add_workers_files(&mut self, home: &Home, needed: &Named, released: &Named, cutoffs: &Cutoffs) {
        let [needed, released] = [needed, released]
            .map(|named| named.worker_sessions.iter().map(|id| resumable::name_start(id)).collect::<HashSet<_>>());
        let mut by_session = resumable::files_by_session(home);
        let folders = [home.pi_sessions(), home.agent_sessions()].into_iter().flat_map(|all| files::list(&all));
        for folder in folders.filter(|path| is_folder(path)) {
            by_session.entry(resumable::name_start(&files::name(&folder))).or_default().push(folder);
        }
        let (mut needed_diffs, mut released_diffs) = (HashSet::new(), HashSet::new());
        for (session, paths) in by_session {
            let records = paths.iter().filter(|path| path.starts_with(home.resumable()));
            let terms: Option<Vec<_>> = records.map(|path| Resumable::read(path)).collect();
            let locks = paths.iter().filter(|path| path.starts_with(home.session_locks())).cloned().collect();
            let cutoff = if released.contains(&session) { cutoffs.released } else { cutoffs.unnamed };
            let goes = terms.is_some()
                && !needed.contains(&session)
                && self.add_if_older(Kind::WorkerSession, paths, locks, cutoff);
            let diffs = if goes { &mut released_diffs } else { &mut needed_diffs };
            diffs.extend(terms.into_iter().flatten().flat_map(|terms| terms.readable));
        }
        for folder in folders_with_ids(&home.diffs()).filter(|folder| !needed_diffs.contains(folder)) {
            let cutoff = if released_diffs.contains(&folder) { cutoffs.released } else { cutoffs.unnamed };
            self.add_if_older(Kind::Diff, vec![folder], Vec::new(), cutoff);
        }
    }

    fn add_if_older(&mut self, kind: Kind, paths: Vec<PathBuf>, locks: Vec<PathBuf>, cutoff: SystemTime) -> bool {
        let uses: Vec<_> = paths.iter().map(|path| DiskUse::of(path)).collect();
        let is_older = uses.iter().filter_map(|found| found.written).max().is_some_and(|written| written < cutoff);
        if is_older {
            self.items.push(Item { kind, bytes: uses.iter().map(|found| found.bytes).sum(), paths, locks });
        }
        is_older
    }

    /// Stops at the first thing that cannot be removed. Sessions go first, so no journal is left naming a missing file.
    pub fn remove(&self, cutoff: SystemTime) -> Result<(), String> {
        let remove = |item: &Item| item.remove(cutoff).map_err(|error| format!("{}: {error}", item.paths[0].display()));
        self.items.iter().try_for_each(remove)
    }
}

impl Item {
    /// It may have come into use since the survey, and the locks keep that from happening halfway through.
    fn remove(&self, cutoff: SystemTime) -> io::Result<()> {
        let is_written_since = self.paths.iter().any(|path| DiskUse::of(path).written.is_some_and(|at| at >= cutoff));
        let presence = self.paths.iter().filter(|path| self.kind == Kind::Session && path.exists());
        let presence = presence.map(|folder| Lock::try_exclusive_folder(folder));
        let locks: Vec<_> =
            presence.chain(self.locks.iter().map(|path| Lock::try_exclusive(path))).collect::<io::Result<_>>()?;
        if is_written_since || locks.iter().any(Option::is_none) {
            return Err(io::Error::other("another pi has just begun to use it"));
        }
        for path in &self.paths {
            match if is_folder(path) { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) } {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_session_that_came_into_use_after_the_survey_stays() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path().to_owned());
        let session = home.sessions().join(Uuid::new_v4().to_string());
        files::write_atomically(&session.join("a1/history"), b"Old").unwrap();
        let cutoff = SystemTime::now() + Duration::from_secs(60);
        let survey = Survey::take(&home, cutoff, &HashSet::new());

        let presence = Lock::shared(&session).unwrap();
        assert!(survey.remove(cutoff).unwrap_err().contains("just begun to use it"));
        drop(presence);
        assert!(survey.remove(SystemTime::UNIX_EPOCH).is_err() && session.exists());
        // A process that another test has just forked holds the lock until it starts its program.
        while survey.remove(cutoff).is_err() {
            assert!(SystemTime::now() < cutoff);
        }
        assert!(!session.exists());
    }

    #[cfg(unix)]
    #[test]
    fn only_an_apply_that_is_too_old_to_undo_goes() {
        let folder = tempfile::tempdir().unwrap();
        let (home, now) = (Home::new(folder.path().to_owned()), SystemTime::now());
        let [old, recent] = [("old", limits::UNDO_KEPT * 2), ("recent", limits::UNDO_KEPT / 2)].map(|(name, age)| {
            let apply = home.finished_applies().join(name);
            files::write_atomically(&apply.join("before/file"), b"Original").unwrap();
            std::fs::File::open(&apply).unwrap().set_modified(now - age).unwrap();
            apply
        });
        let cutoff = now + Duration::from_secs(60);
        Survey::take(&home, cutoff, &HashSet::new()).remove(cutoff).unwrap();
        assert_eq!((old.exists(), recent.exists()), (false, true));
    }
}
