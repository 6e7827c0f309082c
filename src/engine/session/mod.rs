//! A parent session's runs, kept in step with its journal. Its lock orders all that happens to them.

pub(super) mod budget;
pub(super) mod delivery;
pub(super) mod ledger;
pub(super) mod outbox;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use ts_rs::TS;

use self::ledger::Ledger;
use self::outbox::{Delivery, Outbox};
use super::task::Control;
use super::task::progress::Progress;
use crate::run::{Finished, Outcome, Reason, RunId, RunKey, RunSnapshot, RunSpec, Spend};
use crate::store::journal::{Journal, Record};
use crate::store::lock::{Lock, Owner};
use crate::store::{Home, files, history, spend_log};

pub const INTERRUPTED: &str = "pi ended before the run did.";

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct SessionInfo {
    pub id: String,
    pub cwd: PathBuf,
    /// Where pi saves it. The file may not exist yet.
    pub file: Option<PathBuf>,
    pub has_ui: bool,
    /// Its UI is pi's own, and not an RPC client's.
    #[serde(default)]
    pub is_terminal: bool,
}

/// A run's latest attempt.
pub struct Run {
    pub key: RunKey,
    pub spec: Arc<RunSpec>,
    pub transcript: PathBuf,
    /// By the attempts before this one.
    pub spent_earlier: Spend,
    pub state: State,
}

pub enum State {
    Live(Live),
    /// Another process started it, and may or may not be alive.
    Foreign {
        owner: String,
        snapshot: Box<RunSnapshot>,
    },
    /// With the time, if it ended in this process.
    Ended(Arc<Finished>, Option<Instant>),
}

pub struct Live {
    pub controls: mpsc::UnboundedSender<Control>,
    pub progress: Arc<Mutex<Progress>>,
    pub delivery: Delivery,
    pub takes_steering: bool,
    pub call: String,
    /// The parent's turn that started it.
    pub turn: u32,
    /// Changes when the run ends, or when its caller is to stop waiting.
    pub waiters: watch::Sender<Option<Arc<Finished>>>,
}

pub struct Session {
    pub info: SessionInfo,
    pub is_attached: bool,
    pub runs: BTreeMap<RunId, Run>,
    /// The highest id in use, those in a history inherited from another session included.
    pub last_id: u32,
    pub turn: u32,
    pub outbox: Outbox<Arc<Finished>>,
    /// Ended members of fan-outs that still have live ones.
    pub waiting_members: Vec<Arc<Finished>>,
    pub ledger: Ledger,
    /// Results that the session's entries hold.
    pub seen: HashSet<RunKey>,
    /// Runs that the history of a fork says were started, and that report to the original.
    pub inherited: BTreeSet<RunKey>,
    pub journal: Journal,
    home: Home,
    owner_name: String,
    /// Shared by every process that has this session open.
    presence: Option<Lock>,
    /// Results that another process did not deliver. They become ours once nobody else has the session open.
    unadopted: BTreeMap<RunKey, Arc<Finished>>,
    has_marker: bool,
}

impl Run {
    pub fn live(&self) -> Option<&Live> {
        if let State::Live(live) = &self.state { Some(live) } else { None }
    }

    pub fn finished(&self) -> Option<&Arc<Finished>> {
        if let State::Ended(finished, _) = &self.state { Some(finished) } else { None }
    }

    pub fn snapshot<T>(&self, read: impl FnOnce(&RunSnapshot) -> T) -> T {
        match &self.state {
            State::Live(live) => read(&live.progress.lock().snapshot),
            State::Foreign { snapshot, .. } => read(snapshot),
            State::Ended(finished, _) => read(&finished.outcome.snapshot),
        }
    }

    pub fn end(&mut self, outcome: Outcome, at: Option<Instant>) -> Arc<Finished> {
        let (key, spec, transcript) = (self.key.clone(), self.spec.clone(), self.transcript.clone());
        let finished = Arc::new(Finished { key, spec, transcript, spent_earlier: self.spent_earlier, outcome });
        if let State::Live(live) = std::mem::replace(&mut self.state, State::Ended(finished.clone(), at)) {
            live.waiters.send_replace(Some(finished.clone()));
        }
        finished
    }
}

impl Session {
    pub fn new(info: SessionInfo, home: Home, owner_name: String) -> Self {
        Self {
            journal: Journal::in_folder(&home.session(&info.id, &info.cwd)),
            has_marker: home.unsaved_marker(&info.id, &info.cwd).exists(),
            info,
            is_attached: false,
            runs: BTreeMap::new(),
            last_id: 0,
            turn: 0,
            outbox: Outbox::new(),
            waiting_members: Vec::new(),
            ledger: Ledger::default(),
            seen: HashSet::new(),
            inherited: BTreeSet::new(),
            home,
            owner_name,
            presence: None,
            unadopted: BTreeMap::new(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.home.session(&self.info.id, &self.info.cwd)
    }

    pub fn is_saved(&self) -> bool {
        self.info.file.as_ref().is_some_and(|file| file.exists())
    }

    pub fn live(&self) -> impl Iterator<Item = &Live> {
        self.runs.values().filter_map(Run::live)
    }

    pub fn detach(&mut self) {
        (self.is_attached, self.presence) = (false, None);
    }

    /// Makes `key` the latest attempt of its run.
    pub fn begin(&mut self, key: RunKey, spec: Arc<RunSpec>, transcript: PathBuf, state: State) {
        let mut spent_earlier = Spend::default();
        if let Some(earlier) = self.runs.get(&key.id) {
            spent_earlier = earlier.spent_earlier;
            spent_earlier += earlier.finished().map(|finished| finished.outcome.snapshot.spend).unwrap_or_default();
        }
        self.last_id = self.last_id.max(key.id.0);
        self.runs.insert(key.id, Run { key, spec, transcript, spent_earlier, state });
    }

    /// The error is a note for the result; the run goes on in memory.
    pub fn write(&mut self, record: &Record) -> Result<(), String> {
        self.journal.append(record).map_err(|error| {
            tracing::warn!(%error, "cannot write the journal");
            format!("This run would not survive a restart: cannot write {}: {error}.", self.journal.path().display())
        })
    }

    /// Adds an ended attempt to the history and the spend log.
    pub fn archive(&self, finished: &Finished) {
        let Finished { key, spec, transcript, outcome, .. } = finished;
        if let Err(error) =
            spend_log::append(&self.home, finished).and(history::record(key, spec, transcript, Some(outcome)))
        {
            tracing::warn!(%error, "cannot archive the run");
        }
    }

    /// Hands a result to the outbox; a fan-out's, all together with its last. `turn` started it.
    pub fn post(&mut self, finished: Arc<Finished>, delivery: Delivery, turn: u32) {
        let fanout = finished.spec.fanout_id();
        if fanout.is_some() && self.runs.values().any(|run| run.live().is_some() && run.spec.fanout_id() == fanout) {
            return self.waiting_members.push(finished);
        }
        let mut results: Vec<_> =
            self.waiting_members.extract_if(.., |member| member.spec.fanout_id() == fanout).collect();
        results.push(finished.clone());
        let asks =
            finished.outcome.snapshot.task_update.as_ref().is_some_and(|task_update| task_update.question.is_some());
        let may_wait = !asks && results.iter().all(|result| result.outcome.reason == Reason::Completed);
        let now = Instant::now();
        for result in results {
            self.outbox.push(result.key.clone(), result, delivery, may_wait.then_some(turn), now);
        }
    }

    pub fn mark_delivered(&mut self, key: RunKey) {
        if let Some(run) = self.runs.get(&key.id).filter(|run| run.key == key && !run.spec.is_subagent()) {
            history::release(&run.transcript);
        }
        let _ = self.write(&Record::Delivered { key });
    }

    /// Lets a later session in this folder find results that pi has no file to keep.
    pub fn mark_if_unsaved(&mut self) {
        if self.is_attached && !self.has_marker && !self.is_saved() {
            let marker = serde_json::json!({"version": 1, "session": self.info}).to_string();
            let path = self.home.unsaved_marker(&self.info.id, &self.info.cwd);
            self.has_marker = files::write_atomically(&path, marker.as_bytes()).is_ok();
        }
    }

    pub fn unmark_if_settled(&mut self) {
        let is_settled = || {
            self.outbox.is_empty()
                && self.unadopted.is_empty()
                && self.runs.values().all(|run| run.finished().is_some())
        };
        if self.has_marker && (is_settled() || self.is_saved()) {
            self.has_marker = false;
            let _ = std::fs::remove_file(self.home.unsaved_marker(&self.info.id, &self.info.cwd));
        }
    }

    pub fn awaits_other_processes(&self) -> bool {
        !self.unadopted.is_empty() || self.runs.values().any(|run| matches!(run.state, State::Foreign { .. }))
    }

    /// Takes in what other processes wrote, and if none of them has the session open, what they left undone.
    pub fn refresh(&mut self) {
        let presence = self.presence.take().or_else(|| Lock::shared(&self.folder()).ok());
        self.read_journal();
        if let Some(presence) = presence.as_ref().filter(|_| self.awaits_other_processes()) {
            presence.if_alone(|| self.adopt());
        }
        self.presence = presence.filter(|_| self.is_attached);
    }

    fn read_journal(&mut self) {
        for record in self.journal.read_new() {
            self.replay(record);
        }
    }

    fn replay(&mut self, record: Record) {
        match record {
            Record::Journal { .. } => {}
            Record::Submitted { key, owner, spec, transcript } => {
                if self.runs.get(&key.id).is_none_or(|run| run.key.attempt < key.attempt && run.live().is_none()) {
                    self.begin(key, spec, transcript, State::Foreign { owner, snapshot: Box::default() });
                }
            }
            Record::Amended { key, spec } => {
                if let Some(run) = self.foreign(&key) {
                    run.spec = spec;
                }
            }
            Record::Progressed { key, snapshot: latest } => {
                if let Some(Run { state: State::Foreign { snapshot, .. }, .. }) = self.foreign(&key) {
                    **snapshot = latest;
                }
            }
            Record::Ended { key, outcome } => {
                if let Some(finished) = self.foreign(&key).map(|run| run.end(outcome, None)) {
                    self.unadopted.insert(key, finished);
                }
            }
            Record::Delivered { key } => {
                self.unadopted.remove(&key);
                self.outbox.remove(&key);
            }
        }
    }

    fn foreign(&mut self, key: &RunKey) -> Option<&mut Run> {
        self.runs.get_mut(&key.id).filter(|run| run.key == *key && matches!(run.state, State::Foreign { .. }))
    }

    fn adopt(&mut self) {
        let is_dead = |owner: &str| owner != self.owner_name && !Owner::is_alive(&self.home.owners(), owner);
        let orphaned = |run: &&Run| matches!(&run.state, State::Foreign { owner, .. } if is_dead(owner));
        let orphans: Vec<_> = self.runs.values().filter(orphaned).map(|run| run.key.clone()).collect();
        // An owner may have written its last words just before it ended.
        self.read_journal();
        for key in orphans {
            if let Some(Run { state: State::Foreign { snapshot, .. }, .. }) = self.foreign(&key) {
                let mut snapshot = *std::mem::take(snapshot);
                // Also without a checkpoint, since a request can be under way before the first is written.
                snapshot.spend.incomplete = true;
                let outcome = Outcome { reason: Reason::Interrupted, cause: Some(INTERRUPTED.into()), snapshot };
                let record = Record::Ended { key: key.clone(), outcome };
                let _ = self.write(&record);
                self.replay(record);
                self.unadopted.get(&key).inspect(|finished| self.archive(finished));
            }
        }
        for (key, finished) in std::mem::take(&mut self.unadopted) {
            self.ledger.record_total(&key, &finished.spec, &finished.outcome.snapshot);
            if self.seen.contains(&key) {
                self.mark_delivered(key);
            } else {
                self.outbox.push(key, finished, Delivery::Quiet, None, Instant::now());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{key, subagent_spec};

    #[test]
    fn a_run_that_was_killed_before_its_first_checkpoint_has_an_incomplete_spend() {
        let folder = tempfile::tempdir().unwrap();
        let info = SessionInfo { id: key(1).session, cwd: "/".into(), file: None, has_ui: false, is_terminal: false };
        let open = |owner: &str| Session::new(info.clone(), Home::new(folder.path().to_owned()), owner.into());
        let (spec, transcript) = (subagent_spec().into(), folder.path().join("t.md"));
        open("dead").write(&Record::Submitted { key: key(1), owner: "dead".into(), spec, transcript }).unwrap();
        let mut session = open("next");
        session.refresh();
        let outcome = &session.outbox.take_all()[0].outcome;
        assert_eq!((outcome.reason, outcome.snapshot.spend.incomplete), (Reason::Interrupted, true));
    }
}
