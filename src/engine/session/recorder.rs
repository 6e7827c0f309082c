//! Keeps a session in step with its files: writes the journal, reads what other processes wrote there, and takes over
//! what a dead process left undone.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::runs::{Run, State};
use super::state::{Files, Session, SessionState};
use crate::host::Signal;
use crate::run::{Finished, Outcome, Reason, RunKey, RunSnapshot};
use crate::store::journal::Record;
use crate::store::lock::{Lock, Owner};
use crate::store::{files, history, spend_log};

pub const INTERRUPTED: &str = "pi ended before the run did.";

/// The right to write a session's files. Runs begin, get messages and end only under it.
pub struct Recorder<'a> {
    pub session: &'a Arc<Session>,
    files: MutexGuard<'a, Files>,
}

impl<'a> Recorder<'a> {
    pub async fn open(session: &'a Arc<Session>) -> Self {
        Self { session, files: session.files.lock().await }
    }

    /// Takes in what other processes wrote, and if none of them has the session open, what they left undone.
    pub async fn up_to_date(session: &'a Arc<Session>) -> Self {
        let mut recorder = Self::open(session).await;
        let presence = session.state().presence.take();
        let presence = presence.or_else(|| Lock::shared(&session.folder).ok());
        recorder.read_journal();
        let awaits_others = session.state().awaits_other_processes();
        if let Some(presence) = presence.as_ref().filter(|_| awaits_others) {
            presence.if_alone(|| recorder.adopt());
        }
        let mut state = session.state();
        state.presence = presence.filter(|_| state.is_attached);
        drop(state);
        recorder
    }

    /// The error is a note for the result; the run goes on in memory.
    pub fn write(&mut self, record: &Record) -> Result<(), String> {
        let journal = &mut self.files.journal;
        journal.append(record).map_err(|error| {
            tracing::warn!(%error, "cannot write the journal");
            format!("This run would not survive a restart: cannot write {}: {error}.", journal.path().display())
        })
    }

    /// Adds an ended attempt to the history and the spend log.
    pub fn archive(&self, finished: &Finished) {
        let Finished { key, spec, transcript, outcome, .. } = finished;
        if let Err(error) =
            spend_log::append(&self.session.home, finished).and(history::record(key, spec, transcript, Some(outcome)))
        {
            tracing::warn!(%error, "cannot archive the run");
        }
    }

    pub fn record_deliveries(&mut self) {
        let keys = std::mem::take(&mut self.session.state().deliveries.unrecorded);
        for key in keys {
            let kept = |run: &mut Run| (!run.spec.is_subagent()).then(|| run.transcript.clone());
            let transcript = self.session.state().runs.attempt(&key).and_then(kept);
            transcript.inspect(|transcript| history::release(transcript));
            let _ = self.write(&Record::Delivered { key });
        }
        let state = self.session.state();
        let is_settled = state.deliveries.is_empty() && state.runs.iter().all(|run| run.finished().is_some());
        let marker = self.session.home.unsaved_marker(&state.info.id, &state.info.cwd);
        drop(state);
        if self.files.has_marker && (is_settled || self.session.is_saved()) {
            self.files.has_marker = false;
            let _ = std::fs::remove_file(marker);
        }
    }

    /// Lets a later session in this folder find results that pi has no file to keep.
    pub fn mark_if_unsaved(&mut self) {
        let is_attached = self.session.state().is_attached;
        if is_attached && !self.files.has_marker && !self.session.is_saved() {
            let info = self.session.info();
            let marker = serde_json::json!({"version": 1, "session": info}).to_string();
            let path = self.session.home.unsaved_marker(&info.id, &info.cwd);
            self.files.has_marker = files::write_atomically(&path, marker.as_bytes()).is_ok();
        }
    }

    fn read_journal(&mut self) {
        for record in self.files.journal.read_new() {
            replay(&mut self.session.state(), record);
        }
    }

    fn adopt(&mut self) {
        let session = self.session;
        let with_owner = |run: &Run| match &run.state {
            State::Foreign { owner, .. } if *owner != session.owner_name => Some((run.key.clone(), owner.clone())),
            _ => None,
        };
        let mut orphans: Vec<_> = session.state().runs.iter().filter_map(with_owner).collect();
        orphans.retain(|(_, owner)| !Owner::is_alive(&session.home.owners(), owner));
        // An owner may have written an outcome just before it ended.
        self.read_journal();
        for (key, _) in orphans {
            let snapshot = foreign(&mut session.state(), &key).map(|run| run.snapshot(RunSnapshot::clone));
            let Some(mut snapshot) = snapshot else { continue };
            // Also without a checkpoint, since a request can be under way before the first is written.
            snapshot.spend.incomplete = true;
            let outcome = Outcome { reason: Reason::Interrupted, cause: Some(INTERRUPTED.into()), snapshot };
            let record = Record::Ended { key: key.clone(), outcome };
            let _ = self.write(&record);
            replay(&mut session.state(), record);
            let finished = session.state().deliveries.unadopted.get(&key).cloned();
            finished.inspect(|finished| self.archive(finished));
        }
        let deliveries = &mut session.state().deliveries;
        if !deliveries.unadopted.is_empty() {
            deliveries.adopt();
            session.host.signal(Signal::Mail);
        }
    }
}

fn foreign<'a>(state: &'a mut SessionState, key: &RunKey) -> Option<&'a mut Run> {
    state.runs.attempt(key).filter(|run| run.is_foreign())
}

/// Applies a record that another process wrote.
fn replay(state: &mut SessionState, record: Record) {
    match record {
        Record::Journal { .. } => {}
        Record::Submitted { key, owner, spec, transcript } => {
            if state.runs.get(key.id).is_none_or(|run| run.key.attempt < key.attempt && run.live().is_none()) {
                state.runs.begin(key, spec, transcript, State::Foreign { owner, snapshot: Box::default() });
            }
        }
        Record::Amended { key, spec } => {
            if let Some(run) = foreign(state, &key) {
                run.spec = spec;
            }
        }
        Record::Progressed { key, snapshot: latest } => {
            if let Some(Run { state: State::Foreign { snapshot, .. }, .. }) = foreign(state, &key) {
                **snapshot = latest;
            }
        }
        Record::Ended { key, outcome } => {
            if let Some(run) = foreign(state, &key) {
                let finished = run.with_outcome(outcome);
                run.end(&finished);
                state.deliveries.unadopted.insert(key, finished);
            }
        }
        Record::Delivered { key } => state.deliveries.delivered_elsewhere(&key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Host, SessionInfo};
    use crate::store::Home;
    use crate::testing::{key, subagent_spec};

    #[tokio::test]
    async fn a_run_that_was_killed_before_its_first_checkpoint_has_an_incomplete_spend() {
        let folder = tempfile::tempdir().unwrap();
        let info = SessionInfo { id: key(1).session, cwd: "/".into(), file: None, has_ui: false, is_terminal: false };
        let [dead, next] = ["dead", "next"].map(|owner| {
            Arc::new(Session::new(info.clone(), Home::new(folder.path().into()), Host::new(drop).into(), owner.into()))
        });
        let (spec, transcript) = (subagent_spec().into(), folder.path().join("t.md"));
        let submitted = Record::Submitted { key: key(1), owner: "dead".into(), spec, transcript };
        Recorder::open(&dead).await.write(&submitted).unwrap();
        Recorder::up_to_date(&next).await;
        let outcome = &next.state().deliveries.take_all()[0].outcome;
        assert_eq!((outcome.reason, outcome.snapshot.spend.incomplete), (Reason::Interrupted, true));
    }
}
