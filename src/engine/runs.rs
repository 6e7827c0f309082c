//! What the entry points do with runs: submit, wait, message, stop.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::pool::Place;
use super::session::outbox::Delivery;
use super::session::{INTERRUPTED, Live, Run, Session, SessionInfo, State};
use super::task::progress::Progress;
use super::task::{Control, RunTask};
use super::{Call, Caller, Engine, Submission};
use crate::run::{Finished, Reason, Refusal, RunId, RunKey, RunSpec};
use crate::store::history;
use crate::store::journal::Record;

/// How long quitting waits for runs to save their outcomes. Their processes end with pi in any case.
const QUIT_DEADLINE: Duration = Duration::from_secs(6);

pub struct Submitted {
    pub key: RunKey,
    pub is_queued: bool,
    ended: watch::Receiver<Option<Arc<Finished>>>,
}

pub enum Messaged {
    Steered,
    /// Its worker has no way in, so the message continues the run once the turn has ended.
    AfterTheTurn,
    /// Added to the task of a run that has not started.
    Queued,
    Continued(RunKey),
}

pub enum Stopped {
    /// `is_ours` if the caller's reply stands in for the result.
    Now {
        finished: Arc<Finished>,
        is_ours: bool,
    },
    Already(Arc<Finished>),
}

impl Engine {
    /// Starts all or none. A spec that resumes the session of an ended run continues that run, under its id.
    pub fn submit(self: &Arc<Self>, caller: &Caller, submissions: Vec<Submission>) -> Result<Vec<Submitted>, Refusal> {
        self.with_reserved(caller, |session| {
            let admit =
                |submission: &Submission| Ok((session.resumed_by(&submission.spec)?, self.admit(session, submission)?));
            let places: Vec<_> = submissions.iter().map(admit).collect::<Result<_, Refusal>>()?;
            let start =
                |((earlier, place), submission)| self.start_with(place, session, earlier, &caller.id, submission);
            Ok(places.into_iter().zip(submissions).map(start).collect())
        })
    }

    /// The outcomes, or `None` if the runs were sent to the background first. Cancelling the call stops them.
    pub async fn wait(&self, call: &Call, mut submitted: Vec<Submitted>) -> Option<Vec<Arc<Finished>>> {
        let keys: Vec<_> = submitted.iter().map(|one| one.key.clone()).collect();
        let all_ended = async {
            let mut outcomes = Vec::new();
            for one in &mut submitted {
                let _ = one.ended.changed().await;
                outcomes.push(one.ended.borrow().clone()?);
            }
            Some(outcomes)
        };
        tokio::pin!(all_ended);
        if let Some(outcomes) = call.cancelled.run_until_cancelled(&mut all_ended).await {
            return outcomes;
        }
        let session = self.session(&keys.first()?.session)?;
        for run in session.lock().runs.values_mut().rev().filter(|run| keys.contains(&run.key)) {
            if let State::Live(live @ Live { delivery: Delivery::Caller | Delivery::Quiet, .. }) = &mut run.state {
                // A script does not wait for a call that it cancels. If the caller does take the result, its mark
                // is seen before the outbox sends anything.
                live.delivery = Delivery::Quiet;
                let _ = live.controls.send(Control::Stop(Reason::Stopped, "The call was cancelled.".into()));
            }
        }
        all_ended.await
    }

    /// One of the session's runs, with its outcome if it has ended.
    pub fn find(&self, session_id: &str, id: &str) -> Result<(Arc<RunSpec>, Option<Arc<Finished>>), Refusal> {
        let session = self.session(session_id).ok_or_else(not_attached)?;
        let mut session = session.lock();
        session.refresh();
        session.ours(id).map(|run| (run.spec.clone(), run.finished().cloned()))
    }

    /// Lets the tool calls that wait for runs return, so that leaving the session does not stop those runs.
    pub fn send_to_background(&self, session_id: &str) {
        let Some(session) = self.session(session_id) else { return };
        for run in session.lock().runs.values_mut() {
            if let State::Live(live @ Live { delivery: Delivery::Caller, .. }) = &mut run.state {
                live.delivery = Delivery::Wake;
                live.waiters.send_replace(None);
            }
        }
    }

    /// `continued` gives the next attempt of a run that has ended.
    pub fn message(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        message: &str,
        continued: impl FnOnce(&Finished) -> Result<Submission, Refusal>,
    ) -> Result<(RunId, Messaged), Refusal> {
        self.with_reserved(caller, |session| {
            let run = session.ours(id)?;
            let id = run.key.id;
            if let Some(live) = run.live() {
                let _ = live.controls.send(Control::Steer(message.to_owned()));
                return Ok(match live.progress.lock().is_admitted {
                    false => (id, Messaged::Queued),
                    true => (id, if live.takes_steering { Messaged::Steered } else { Messaged::AfterTheTurn }),
                });
            }
            let submission = continued(run.finished().ok_or_else(not_attached)?)?;
            let place = self.admit(session, &submission)?;
            Ok((id, Messaged::Continued(self.start_with(place, session, Some(id), &caller.id, submission).key)))
        })
    }

    /// Waits until the run has ended. Its result then goes by `delivery`, unless a tool call is waiting for it.
    pub async fn stop(&self, session_id: &str, id: &str, cause: &str, delivery: Delivery) -> Result<Stopped, Refusal> {
        let session = self.session(session_id).ok_or_else(not_attached)?;
        let (mut ended, is_ours) = {
            let mut session = session.lock();
            session.refresh();
            let (id, is_member) = session.ours(id).map(|run| (run.key.id, run.spec.fanout.is_some()))?;
            match session.runs.get_mut(&id).map(|run| &mut run.state) {
                Some(State::Ended(finished, _)) => return Ok(Stopped::Already(finished.clone())),
                Some(State::Live(live)) => {
                    // A fan-out's members report together, whatever happens to one.
                    let is_ours = live.delivery == Delivery::Wake && !is_member;
                    if is_ours {
                        live.delivery = delivery;
                    }
                    let _ = live.controls.send(Control::Stop(Reason::Stopped, cause.to_owned()));
                    (live.waiters.subscribe(), is_ours && delivery == Delivery::Caller)
                }
                _ => return Err(not_attached()),
            }
        };
        let finished = ended.wait_for(Option::is_some).await.ok().and_then(|finished| finished.clone());
        finished.map(|finished| Stopped::Now { finished, is_ours }).ok_or_else(not_attached)
    }

    /// Ends every run as interrupted.
    pub async fn quit(&self) {
        for session in self.all_sessions() {
            for live in session.lock().live() {
                let _ = live.controls.send(Control::Stop(Reason::Interrupted, INTERRUPTED.into()));
            }
        }
        self.calls.iter().for_each(|call| call.cancel());
        self.tasks.close();
        if tokio::time::timeout(QUIT_DEADLINE, self.tasks.wait()).await.is_ok() {
            *self.owner.lock() = None;
        }
        self.tasks.reopen();
    }

    /// Runs `action` on the caller's session, up to date and with other processes kept from adding to it.
    fn with_reserved<T>(
        &self,
        caller: &Caller,
        action: impl FnOnce(&mut Session) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let session = match &caller.session {
            Some(id) => self.session(id).ok_or_else(not_attached)?,
            None => self.open_session(SessionInfo {
                id: self.owner_name.clone(),
                cwd: caller.cwd.clone(),
                file: None,
                has_ui: false,
                is_terminal: false,
            }),
        };
        self.claim_ownership();
        let mut session = session.lock();
        let _reservation = session.journal.reserve();
        session.refresh();
        action(&mut session)
    }

    /// Every attempt passes this, whatever starts it.
    pub(super) fn admit(&self, session: &Session, submission: &Submission) -> Result<Place, Refusal> {
        if let Some(fault) = &submission.options.lost_limit {
            return Err(Refusal::invalid(format!(
                "{fault} No run starts without that limit, so correct or remove it."
            )));
        }
        session.check_budget(submission.options.session_budget_usd)?;
        self.pool.enqueue_if_room(&submission.options.admission)
    }

    pub(super) fn start_with(
        self: &Arc<Self>,
        place: Place,
        session: &mut Session,
        earlier: Option<RunId>,
        call: &str,
        submission: Submission,
    ) -> Submitted {
        let spec = submission.spec.clone();
        let (key, transcript) = match earlier.and_then(|id| session.runs.get(&id)) {
            Some(run) => (RunKey { attempt: run.key.attempt + 1, ..run.key.clone() }, run.transcript.clone()),
            None => {
                let key = RunKey { session: session.info.id.clone(), id: RunId(session.last_id + 1), attempt: 1 };
                (key, self.home.new_transcript(&spec))
            }
        };
        session.mark_if_unsaved();
        let owner = self.owner_name.clone();
        let written = session.write(&Record::Submitted {
            key: key.clone(),
            owner,
            spec: spec.clone(),
            transcript: transcript.clone(),
        });

        if let Err(error) = history::record(&key, &spec, &transcript, None) {
            tracing::warn!(%error, "cannot write the run's record");
        }

        let mut progress = Progress::default();
        progress.thinking_chars = submission.options.counts_thinking.then_some(0);
        (progress.is_admitted, progress.queue) = (place.is_admitted(), place.queue());
        submission.notes.iter().chain(&written.err()).for_each(|note| progress.note(note));
        let progress = Arc::new(Mutex::new(progress));
        let ((controls, inbox), (waiters, ended)) = (mpsc::unbounded_channel(), watch::channel(None));
        let live = Live {
            controls,
            progress: progress.clone(),
            delivery: submission.delivery,
            takes_steering: submission.abilities().is_none_or(|abilities| abilities.steers),
            call: call.to_owned(),
            turn: session.turn,
            waiters,
        };
        session.begin(key.clone(), spec, transcript.clone(), State::Live(live));

        let submitted = Submitted { key: key.clone(), is_queued: !place.is_admitted(), ended };
        self.mark_changed(&key);
        let task = RunTask {
            engine: self.clone(),
            key,
            submission,
            transcript_path: transcript,
            progress,
            controls: inbox,
            unread: Vec::new(),
        };
        self.tasks.spawn(task.run(place));
        submitted
    }
}

fn not_attached() -> Refusal {
    Refusal::unavailable("The session is not attached to pi-deputy's engine. Try /reload.")
}

impl Session {
    /// The ended run whose worker's session `spec` continues.
    fn resumed_by(&self, spec: &RunSpec) -> Result<Option<RunId>, Refusal> {
        let has_session =
            |run: &&Run| run.spec.resume == spec.resume || run.snapshot(|snapshot| snapshot.session_id == spec.resume);
        match spec.resume.as_ref().and_then(|_| self.runs.values().rfind(has_session)) {
            Some(run) if run.finished().is_none() => {
                Err(Refusal::unavailable(format!("That session is in use by {}. Wait for it to end.", run.key.id)))
            }
            earlier => Ok(earlier.map(|run| run.key.id)),
        }
    }

    /// A run that this process may act on.
    fn ours(&self, id: &str) -> Result<&Run, Refusal> {
        let parsed = id.parse::<RunId>().ok();
        match parsed.and_then(|id| self.runs.get(&id)) {
            Some(Run { state: State::Foreign { .. }, key, .. }) => Err(Refusal::unavailable(format!(
                "{} belongs to another pi process. Use that one, or quit it.",
                key.id
            ))),
            Some(run) => Ok(run),
            None if parsed.is_some_and(|id| (1..=self.last_id).contains(&id.0)) => Err(Refusal::invalid(format!(
                "{} belongs to the session that this one was forked from. Resume that session to reach it.",
                id.trim()
            ))),
            None => {
                let known = match (self.runs.keys().next(), self.runs.keys().next_back()) {
                    (Some(first), Some(last)) if first != last => format!("This session has {first} to {last}."),
                    (Some(only), _) => format!("This session has only {only}."),
                    _ => "This session has started none.".to_owned(),
                };
                Err(Refusal::invalid(format!("There is no run {:?}. {known}", crate::run::text::one_line(id, 40))))
            }
        }
    }
}
