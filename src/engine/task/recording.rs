//! A run's way back into its session: what is written down as it goes, and its end.

use std::sync::Arc;
use std::time::Instant;

use super::{Control, RunTask};
use crate::engine::session::outbox::Delivery;
use crate::engine::{Engine, Signal, Submission};
use crate::run::{Ending, Outcome, Reason, RunKey, RunSnapshot, RunSpec};
use crate::store::history;
use crate::store::journal::Record;
use crate::store::resumable::Resumable;
use crate::store::transcript::Transcript;

impl Engine {
    pub(in crate::engine) fn save_resumable(
        &self,
        Submission { spec, options, .. }: &Submission,
        snapshot: &RunSnapshot,
        has_ended: bool,
    ) {
        let Some(((harness, mode), session)) = spec.harness().zip(spec.mode()).zip(snapshot.session_id.as_ref()) else {
            return;
        };
        let spent_before = match &spec.resume {
            Some(_) => Resumable::load(&self.home, session).and_then(|earlier| earlier.spent_usd),
            None => Some(0.0),
        };
        let spent_now = snapshot.spend.usd.filter(|_| has_ended).unwrap_or(0.0);
        let terms = Resumable {
            harness: harness.into(),
            mode: mode.into(),
            permission: spec.permission(),
            model: spec.model.clone(),
            thinking: spec.thinking.clone(),
            cwd: spec.origin().to_owned(),
            isolation: spec.isolation.clone(),
            add_dirs: spec.add_dirs.clone(),
            readable: options.readable.clone(),
            instructions: options.instructions.clone(),
            verify: spec.verify.clone(),
            spent_usd: snapshot.session_usd.or(spent_before.map(|usd| usd + spent_now)),
        };
        if let Err(error) = terms.save(&self.home, session) {
            tracing::warn!(%error, "cannot save the session's terms");
        }
    }

    pub(in crate::engine) fn amend(&self, key: &RunKey, spec: Arc<RunSpec>) {
        let Some(session) = self.session(&key.session) else { return };
        let mut session = session.lock();
        let _ = session.write(&Record::Amended { key: key.clone(), spec: spec.clone() });
        session.runs.entry(key.id).and_modify(|run| run.spec = spec);
    }

    pub(in crate::engine) fn checkpoint(&self, key: &RunKey, spec: &RunSpec, snapshot: RunSnapshot) {
        let Some(session) = self.session(&key.session) else { return };
        let mut session = session.lock();
        let _ = session.write(&Record::Progressed { key: key.clone(), snapshot: snapshot.clone() });
        // A harness may restate its total downward at the end, and the footer takes nothing back.
        if spec.runs_on_pi() && snapshot.spend.tokens.total() > 0 {
            session.ledger.record_total(key, spec, &snapshot);
            self.host.signal(Signal::Mail);
        }
    }

    /// Journals the outcome, then announces it. Under the session's lock no message can slip in between.
    pub(in crate::engine) fn finish(self: Arc<Self>, mut task: RunTask, ending: Ending, transcript: &mut Transcript) {
        let Some(session) = self.session(&task.key.session) else { return };
        let mut session = session.lock();
        while let Ok(control) = task.controls.try_recv() {
            match control {
                Control::Steer(message) => task.unread.push(message),
                Control::Stop(..) => task.progress.lock().is_stopping = true,
            }
        }
        let place = (!task.unread.is_empty()).then(|| self.admit(&session, &task.submission));
        if let Some(Err(refusal)) = &place {
            let mut progress = task.progress.lock();
            progress.is_stopping = true;
            progress.note(&refusal.message);
        }
        let (key, mut outcome) = (task.key.clone(), task.conclude(ending));
        let observer = task.submission.options.observer.as_ref();
        let may_wake = observer.is_none_or(|observer| observer.ended(&mut outcome, !task.unread.is_empty()));
        task.close_transcript(transcript, &mut outcome);
        tracing::info!(%key, reason = ?outcome.reason, cause = outcome.cause, "run ended");
        let written = session.write(&Record::Ended { key: key.clone(), outcome: outcome.clone() });
        outcome.snapshot.notes.extend(written.err().filter(|note| !outcome.snapshot.notes.contains(note)));

        let Some(run) = session.runs.get_mut(&key.id) else { return };
        let Some((delivery, turn, call)) = run.live().map(|live| (live.delivery, live.turn, live.call.clone())) else {
            return;
        };
        let finished = run.end(outcome, Some(Instant::now()));
        self.save_resumable(&task.submission, &finished.outcome.snapshot, true);
        session.archive(&finished);
        if key.session == self.owner_name {
            session.mark_delivered(key.clone());
        } else {
            let is_interrupted = finished.outcome.reason == Reason::Interrupted;
            session.ledger.record_total(&key, &finished.spec, &finished.outcome.snapshot);
            session.post(
                finished.clone(),
                if (is_interrupted || !may_wake) && delivery == Delivery::Wake { Delivery::Quiet } else { delivery },
                turn,
            );
        }
        let pruning = finished.transcript.parent().filter(|_| !finished.spec.is_subagent());
        if let Some((folder, keep)) = pruning.zip(task.submission.options.kept_transcripts) {
            history::prune(folder, keep);
        }
        if let Some(Ok(place)) = place.filter(|_| !task.unread.is_empty()) {
            let submission = Submission::continuing(&finished, &task.unread.join("\n\n"), task.submission.options);
            self.start_with(place, &mut session, Some(key.id), &call, submission);
        }
        self.host.signal(Signal::Mail);
        self.mark_changed(&key);
    }

    /// After a panic in [`Self::finish`]: ends the run with as little code as will do, so that nobody waits for ever.
    pub(in crate::engine) fn give_up_on(&self, key: &RunKey, bug: String) {
        let Some(session) = self.session(&key.session) else { return };
        let mut session = session.lock();
        let Some(run) = session.runs.get_mut(&key.id).filter(|run| run.key == *key) else { return };
        let Some((delivery, turn)) = run.live().map(|live| (live.delivery, live.turn)) else { return };
        let outcome = Outcome { reason: Reason::Crashed, cause: Some(bug), snapshot: run.snapshot(RunSnapshot::clone) };
        let finished = run.end(outcome.clone(), Some(Instant::now()));
        let _ = session.write(&Record::Ended { key: key.clone(), outcome });
        session.post(finished, delivery, turn);
        self.host.signal(Signal::Mail);
    }
}
