//! What the front doors do with runs: submit, wait, message, stop. Also a run's way back into its session.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::outbox::Delivery;
use super::pool::Ticket;
use super::progress::Progress;
use super::run_task::{Control, RunTask};
use super::session::{INTERRUPTED, Live, Run, Session, SessionInfo, State};
use super::worker::{CHILD_MARKER, Link};
use super::{Call, Caller, Engine, Signal, process_worker};
use crate::harness::{self, Setup};
use crate::run::{
    Ending, Env, Event, Finished, Outcome, Reason, Refusal, RunId, RunKey, RunSpec, ShellPolicy, Standing, WorkerKind,
};
use crate::store::journal::Record;
use crate::store::resumable::Resumable;

/// How long quitting waits for runs to save their outcomes. Their processes end with pi in any case.
const QUIT_DEADLINE: Duration = Duration::from_secs(6);

/// How a worker is set up. Unlike the spec, this is decided afresh for each attempt and never stored.
#[derive(Clone, Debug, Default)]
pub struct WorkerOptions {
    pub env: Env,
    /// How many runs of its kind may work at once; `None` for no limit.
    pub at_once: Option<usize>,
    pub loads_project_config: bool,
    pub readable: Vec<PathBuf>,
    pub shell: ShellPolicy,
    pub excluded_extensions: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Submission {
    pub spec: Arc<RunSpec>,
    pub prompt: Arc<str>,
    pub options: WorkerOptions,
    pub delivery: Delivery,
    /// For the result.
    pub notes: Vec<String>,
}

impl Submission {
    pub(super) fn extend(&mut self, message: &str) {
        self.prompt = format!("{}\n\n{message}", self.prompt).into();
        Arc::make_mut(&mut self.spec).task += &format!("\n\n{message}");
    }

    /// The next attempt of an ended run, which keeps its directory, model and permission.
    fn continuing(earlier: &Finished, message: &str, options: WorkerOptions) -> Self {
        let resume = earlier.outcome.standing.session_id.clone();
        // A worker that never began has not seen its last task.
        let task = if resume.is_some() { message.to_owned() } else { format!("{}\n\n{message}", earlier.spec.task) };
        let spec = RunSpec { task, resume: resume.or_else(|| earlier.spec.resume.clone()), ..(*earlier.spec).clone() };
        Self {
            prompt: spec.task.as_str().into(),
            spec: Arc::new(spec),
            options,
            delivery: Delivery::Wake,
            notes: Vec::new(),
        }
    }
}

pub struct Submitted {
    pub key: RunKey,
    pub is_queued: bool,
    ended: watch::Receiver<Option<Arc<Finished>>>,
}

pub enum Messaged {
    Steered,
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
    /// A spec that resumes the session of an ended run continues that run, under its id.
    pub fn submit(self: &Arc<Self>, caller: &Caller, submission: Submission) -> Result<Submitted, Refusal> {
        self.with_reserved(caller, |session| {
            let is_resumed = |run: &&Run| {
                let resume = &submission.spec.resume;
                resume.is_some()
                    && (run.spec.resume == *resume || run.standing(|standing| standing.session_id == *resume))
            };
            let earlier = session.runs.values().rfind(is_resumed);
            if let Some(run) = earlier.filter(|run| run.finished().is_none()) {
                return Err(Refusal::unavailable(format!(
                    "That session is in use by {}. Wait for it to end.",
                    run.key.id
                )));
            }
            let earlier = earlier.map(|run| run.key.id);
            self.start(session, earlier, &caller.id, submission)
        })
    }

    /// The outcome, or `None` if the run was sent to the background first. Cancelling the call stops the run.
    pub async fn wait(&self, call: &Call, mut submitted: Submitted) -> Option<Arc<Finished>> {
        if call.cancelled.run_until_cancelled(submitted.ended.changed()).await.is_none() {
            let session = self.session(&submitted.key.session)?;
            if let Some(Run { state: State::Live(live), key, .. }) = session.lock().runs.get_mut(&submitted.key.id)
                && *key == submitted.key
                && live.delivery != Delivery::Wake
            {
                // A script does not wait for a call that it cancels. If the caller does take the result, its mark
                // is seen before the outbox sends anything.
                live.delivery = Delivery::Quiet;
                let _ = live.controls.send(Control::Stop(Reason::Stopped, "The call was cancelled.".into()));
            }
            let _ = submitted.ended.changed().await;
        }
        submitted.ended.borrow().clone()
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

    /// `check` can refuse by the run's spec, and by its outcome if it has ended.
    pub fn message(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        message: &str,
        options: WorkerOptions,
        check: impl FnOnce(&RunSpec, Option<&Finished>) -> Result<(), Refusal>,
    ) -> Result<(RunId, Messaged), Refusal> {
        self.with_reserved(caller, |session| {
            let run = session.ours(id)?;
            check(&run.spec, run.finished().map(Arc::as_ref))?;
            if let Some(finished) = run.finished() {
                let (id, submission) = (run.key.id, Submission::continuing(finished, message, options));
                return Ok((id, Messaged::Continued(self.start(session, Some(id), &caller.id, submission)?.key)));
            }
            let is_admitted = run.live().is_some_and(|live| {
                let _ = live.controls.send(Control::Steer(message.to_owned()));
                live.progress.lock().is_admitted
            });
            Ok((run.key.id, if is_admitted { Messaged::Steered } else { Messaged::Queued }))
        })
    }

    /// Waits until the run has ended. Its result then goes by `delivery`, unless a tool call is waiting for it.
    pub async fn stop(&self, session_id: &str, id: &str, cause: &str, delivery: Delivery) -> Result<Stopped, Refusal> {
        let session = self.session(session_id).ok_or_else(not_attached)?;
        let (mut ended, is_ours) = {
            let mut session = session.lock();
            session.refresh();
            let id = session.ours(id)?.key.id;
            match session.runs.get_mut(&id).map(|run| &mut run.state) {
                Some(State::Ended(finished, _)) => return Ok(Stopped::Already(finished.clone())),
                Some(State::Live(live)) => {
                    let is_ours = live.delivery == Delivery::Wake;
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
            }),
        };
        self.claim_ownership();
        let mut session = session.lock();
        let _reservation = session.journal.reserve();
        session.refresh();
        action(&mut session)
    }

    fn start(
        self: &Arc<Self>,
        session: &mut Session,
        earlier: Option<RunId>,
        call: &str,
        submission: Submission,
    ) -> Result<Submitted, Refusal> {
        let ticket = self.pool.enqueue_if_room(submission.spec.is_sidekick(), submission.options.at_once)?;
        Ok(self.start_with(ticket, session, earlier, call, submission))
    }

    fn start_with(
        self: &Arc<Self>,
        ticket: Ticket,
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

        let mut progress = Progress::default();
        progress.is_admitted = ticket.is_admitted();
        submission.notes.iter().chain(&written.err()).for_each(|note| progress.note(note));
        let progress = Arc::new(Mutex::new(progress));
        let ((controls, inbox), (waiters, ended)) = (mpsc::unbounded_channel(), watch::channel(None));
        let live = Live {
            controls,
            progress: progress.clone(),
            delivery: submission.delivery,
            call: call.to_owned(),
            turn: session.turn,
            waiters,
        };
        session.begin(key.clone(), spec, transcript.clone(), State::Live(live));

        let submitted = Submitted { key: key.clone(), is_queued: !ticket.is_admitted(), ended };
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
        self.tasks.spawn(task.run(ticket));
        submitted
    }

    pub(super) async fn work(&self, key: &RunKey, submission: &Submission, mut link: Link) {
        let Submission { spec, prompt, options, .. } = submission;
        let WorkerKind::Harness { name, permission, .. } = &spec.worker else {
            return self.work_as_sidekick(key, submission, link).await;
        };
        let worked = async {
            let harness = harness::named(name).ok_or_else(|| format!("There is no harness {name:?}."))?;
            let scratch = tempfile::tempdir_in(self.claim_ownership()).or_else(|_| tempfile::tempdir());
            let scratch = scratch.map_err(|error| format!("Cannot create a temporary folder: {error}."))?;
            let mut env = options.env.clone();
            env.insert(CHILD_MARKER.into(), key.id.to_string());
            let (loads_project_config, readable) = (options.loads_project_config, &options.readable);
            let setup = Setup {
                spec,
                permission: *permission,
                env: &env,
                loads_project_config,
                readable,
                scratch: scratch.path(),
            };
            process_worker::work(harness, &setup, prompt, &mut link).await
        };
        if let Err(cause) = worked.await {
            link.emit(vec![Event::Ended(Ending::error(cause))]).await;
        }
    }

    pub(super) fn remember_terms(&self, submission: &Submission, standing: &Standing) {
        let spec = &submission.spec;
        if let (WorkerKind::Harness { name, mode, .. }, Some(session)) = (&spec.worker, &standing.session_id) {
            let (harness, mode, model, cwd) = (name.clone(), mode.clone(), spec.model.clone(), spec.cwd.clone());
            let terms = Resumable { harness, mode, model, cwd, readable: submission.options.readable.clone() };
            if let Err(error) = terms.save(&self.home, session) {
                tracing::warn!(%error, "cannot save the session's terms");
            }
        }
    }

    pub(super) fn amend(&self, key: &RunKey, spec: Arc<RunSpec>) {
        let Some(session) = self.session(&key.session) else { return };
        let mut session = session.lock();
        let _ = session.write(&Record::Amended { key: key.clone(), spec: spec.clone() });
        session.runs.entry(key.id).and_modify(|run| run.spec = spec);
    }

    pub(super) fn checkpoint(&self, key: &RunKey, spec: &RunSpec, standing: Standing) {
        let Some(session) = self.session(&key.session) else { return };
        let mut session = session.lock();
        let _ = session.write(&Record::Progressed { key: key.clone(), standing: standing.clone() });
        // A harness may restate its total downward at the end, and the footer takes nothing back.
        if spec.is_sidekick() && standing.spend.tokens.total() > 0 {
            session.ledger.record_total(key, spec, &standing);
            self.host.signal(Signal::Mail);
        }
    }

    /// Journals the outcome, then announces it. Under the session's lock no message can slip in between.
    pub(super) fn finish(self: Arc<Self>, mut task: RunTask, conclude: impl FnOnce(&mut RunTask) -> Outcome) {
        let Some(session) = self.session(&task.key.session) else { return };
        let mut session = session.lock();
        while let Ok(control) = task.controls.try_recv() {
            match control {
                Control::Steer(message) => task.unread.push(message),
                Control::Stop(..) => task.progress.lock().is_stopping = true,
            }
        }
        let (key, mut outcome) = (task.key.clone(), conclude(&mut task));
        tracing::info!(%key, reason = ?outcome.reason, cause = outcome.cause, "run ended");
        let written = session.write(&Record::Ended { key: key.clone(), outcome: outcome.clone() });
        outcome.standing.notes.extend(written.err().filter(|note| !outcome.standing.notes.contains(note)));

        let Some(run) = session.runs.get_mut(&key.id) else { return };
        let Some((delivery, turn, call)) = run.live().map(|live| (live.delivery, live.turn, live.call.clone())) else {
            return;
        };
        let finished = run.end(outcome, Some(Instant::now()));
        let reason = finished.outcome.reason;
        if key.session == self.owner_name {
            session.mark_delivered(key.clone());
        } else {
            let delivery =
                if reason == Reason::Interrupted && delivery == Delivery::Wake { Delivery::Quiet } else { delivery };
            session.ledger.record_total(&key, &finished.spec, &finished.outcome.standing);
            session.outbox.push(
                key.clone(),
                finished.clone(),
                delivery,
                (reason == Reason::Completed).then_some(turn),
                Instant::now(),
            );
        }
        if !task.unread.is_empty() {
            let submission = Submission::continuing(&finished, &task.unread.join("\n\n"), task.submission.options);
            let ticket = self.pool.enqueue(submission.spec.is_sidekick(), submission.options.at_once);
            self.start_with(ticket, &mut session, Some(key.id), &call, submission);
        }
        self.host.signal(Signal::Mail);
        self.mark_changed(&key);
    }
}

fn not_attached() -> Refusal {
    Refusal::unavailable("The session is not attached to pi-deputy's engine. Try /reload.")
}

impl Session {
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
