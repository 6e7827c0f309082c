//! The one task that owns a run: it waits in the pool, drives the worker, keeps the clock and the budget, and ends
//! with an outcome whatever happens.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::permission::{self, Denial, Gate};
use super::pool::Ticket;
use super::progress::Progress;
use super::worker::{Command, Link};
use super::{Engine, Submission, contained};
use crate::harness::{self, Harness};
use crate::run::{
    Ending, Event, Outcome, Permission, PermissionRequest, Price, Reason, RunKey, WorkerKind, limits, text,
};
use crate::store::transcript::Transcript;

/// A worker that ignores a stop for this long is dropped.
const STOP_DEADLINE: Duration = Duration::from_secs(15);
/// Spend is journaled this soon after it changes, and text this soon.
const SPEND_CHECKPOINT: Duration = Duration::from_millis(100);
const TEXT_CHECKPOINT: Duration = Duration::from_secs(5);
const CHECKPOINT_OUTPUT_CHARS: usize = 2_000;
const CAUSE_CHARS: usize = 2_000;

pub enum Control {
    Steer(String),
    Stop(Reason, String),
}

type Dialog = Pin<Box<dyn Future<Output = Result<bool, Denial>> + Send>>;

pub struct RunTask {
    pub engine: Arc<Engine>,
    pub key: RunKey,
    pub submission: Submission,
    pub transcript_path: PathBuf,
    pub progress: Arc<Mutex<Progress>>,
    pub controls: mpsc::UnboundedReceiver<Control>,
    /// Steering messages that the worker's model has not been given.
    pub unread: Vec<String>,
}

/// The state of a run while its worker works.
struct Driver<'a> {
    task: &'a mut RunTask,
    transcript: &'a mut Transcript,
    worker: mpsc::UnboundedSender<Command>,
    harness: Option<&'static Harness>,
    gate: Gate,
    /// The first is being put to the user.
    requests: VecDeque<PermissionRequest>,
    dialog: Option<Dialog>,
    prices: HashMap<String, Option<Price>>,
    checkpoint_at: Option<Instant>,
    ending: Option<Ending>,
    stop: Option<(Reason, String, Instant)>,
}

impl RunTask {
    pub async fn run(mut self, mut ticket: Ticket) {
        let stopped_in_queue = self.wait_in_queue(&mut ticket).await;
        let mut transcript = Transcript::open(&self.transcript_path, &self.key, &self.submission.spec);
        let ending = match stopped_in_queue {
            Some(ending) => ending,
            None => {
                contained(self.drive(&mut transcript)).await.unwrap_or_else(|bug| Ending::Failed(Reason::Crashed, bug))
            }
        };
        drop(ticket);
        self.engine.clone().finish(self, |task| task.conclude(ending, &mut transcript));
    }

    /// Returns how the run ended if it was stopped first.
    async fn wait_in_queue(&mut self, ticket: &mut Ticket) -> Option<Ending> {
        loop {
            tokio::select! {
                biased;
                Some(control) = self.controls.recv() => match control {
                    Control::Stop(reason, cause) => return Some(Ending::Failed(reason, cause)),
                    Control::Steer(message) => {
                        self.submission.extend(&message);
                        self.engine.amend(&self.key, self.submission.spec.clone());
                        self.unread.push(message);
                    }
                },
                () = ticket.admitted() => {
                    self.unread.clear();
                    return None;
                }
            }
        }
    }

    async fn drive(&mut self, transcript: &mut Transcript) -> Ending {
        let (link, commands, mut batches) = Link::new();
        let (engine, key, submission) = (self.engine.clone(), self.key.clone(), self.submission.clone());
        let mut worker = Box::pin(engine.work(&key, &submission, link));
        let mut driver = Driver::new(self, transcript, commands);
        let mut is_working = true;
        loop {
            let deadline = driver.deadline();
            tokio::select! {
                () = &mut worker, if is_working => is_working = false,
                batch = batches.recv() => match batch {
                    Some(events) => driver.take(events).await,
                    None => break,
                },
                Some(control) = driver.task.controls.recv() => driver.obey(control),
                answer = or_never(driver.dialog.as_mut()) => driver.dialog_closed(answer),
                () = or_never(driver.checkpoint_at.map(tokio::time::sleep_until)) => driver.checkpoint(),
                () = or_never(deadline.map(tokio::time::sleep_until)) => {
                    if driver.stop.is_some() {
                        break;
                    }
                    driver.time_out();
                }
            }
            engine.mark_changed(&key);
        }
        driver.into_ending()
    }

    /// Called under the session's lock, once `unread` is final.
    fn conclude(&mut self, ending: Ending, transcript: &mut Transcript) -> Outcome {
        let mut progress = self.progress.lock();
        progress.clock.set_running(false);
        let mut standing = progress.snapshot(limits::RESULT_CHARS);
        let (reason, cause) = match ending {
            Ending::Completed if standing.output.is_empty() && !progress.used_tools => {
                (Reason::Error, Some("The model gave an empty answer.".to_owned()))
            }
            Ending::Completed => (Reason::Completed, None),
            Ending::Failed(reason, cause) => (reason, Some(text::one_line(&cause, CAUSE_CHARS))),
        };
        // A request may have been in flight, and is billed although nobody reported it.
        let was_cut_short = !matches!(reason, Reason::Completed | Reason::Error | Reason::CutOff);
        standing.spend.incomplete |= was_cut_short && !progress.has_total && standing.session_id.is_some();

        if let Some((cap, usd)) = self.submission.spec.budget_usd.zip(standing.spend.usd)
            && usd > cap
            && reason != Reason::BudgetExceeded
        {
            standing.notes.push(format!("The last response took the run over its budget of ${cap}."));
        }
        // What stays in `unread` continues the run.
        if reason != Reason::Completed || progress.is_stopping {
            standing.undelivered = self.unread.drain(..).map(|message| text::one_line(&message, 200)).collect();
        } else if !self.unread.is_empty() {
            standing.notes.push("A message arrived too late for this answer. The run goes on with it.".into());
        }
        let mut outcome = Outcome { reason, cause, standing };
        transcript.conclude(&outcome);
        outcome
            .standing
            .notes
            .extend(transcript.error().map(|error| format!("The transcript could not be written: {error}.")));
        outcome
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

impl<'a> Driver<'a> {
    fn new(task: &'a mut RunTask, transcript: &'a mut Transcript, worker: mpsc::UnboundedSender<Command>) -> Self {
        let (harness, permission) = match &task.submission.spec.worker {
            WorkerKind::Harness { name, permission, .. } => (harness::named(name), *permission),
            WorkerKind::Sidekick { .. } => (None, Permission::Readonly),
        };
        let gate = Gate { permission, shell: task.submission.options.shell, allowed_tools: Default::default() };
        let mut progress = task.progress.lock();
        progress.is_admitted = true;
        progress.clock.set_running(true);
        progress.standing.hides_denials =
            harness.is_some_and(|harness| harness.hides_denials) && permission != Permission::Danger;
        drop(progress);
        transcript.flush();
        task.engine.mark_changed(&task.key);
        let (requests, prices) = Default::default();
        Self {
            task,
            transcript,
            worker,
            harness,
            gate,
            requests,
            dialog: None,
            prices,
            checkpoint_at: None,
            ending: None,
            stop: None,
        }
    }

    async fn take(&mut self, events: Vec<Event>) {
        for event in &events {
            if let Event::Usage(usage) = event
                && let Some((model, harness)) = usage.model.as_ref().zip(self.harness).filter(|_| usage.usd.is_none())
                && !self.prices.contains_key(model)
            {
                self.prices.insert(model.clone(), self.task.engine.host.price(model, harness.price_provider).await);
            }
        }
        let shared = self.task.progress.clone();
        let mut progress = shared.lock();
        let (mut checkpoint_in, mut session_started) = (TEXT_CHECKPOINT, false);
        for event in events {
            match event {
                Event::Usage(mut usage) => {
                    let price = usage.model.as_ref().and_then(|model| self.prices.get(model)?.as_ref());
                    let estimate = price.filter(|_| usage.usd.is_none()).map(|price| price.of_request(usage.tokens));
                    usage.usd = usage.usd.or(estimate);
                    progress.add_usage(usage, estimate.is_some());
                    checkpoint_in = SPEND_CHECKPOINT;
                }
                Event::PermissionRequested(request) => self.requests.push_back(request),
                Event::Ended(ending) => self.ending = Some(ending),
                event => {
                    match &event {
                        Event::SessionStarted { .. } => session_started = true,
                        Event::SteeringDelivered(message) => {
                            drop(self.task.unread.extract_if(.., |sent| sent == message).next())
                        }
                        _ => {}
                    }
                    progress.apply(event, self.transcript);
                }
            }
        }
        drop(progress);
        self.transcript.flush();
        let due = Instant::now() + checkpoint_in;
        self.checkpoint_at = Some(self.checkpoint_at.map_or(due, |earlier| earlier.min(due)));
        if session_started {
            self.task.engine.remember_terms(&self.task.submission, &shared.lock().standing);
            self.checkpoint();
        }
        self.keep_to_budget();
        self.answer_requests();
    }

    fn checkpoint(&mut self) {
        self.checkpoint_at = None;
        let standing = self.task.progress.lock().snapshot(CHECKPOINT_OUTPUT_CHARS);
        self.task.engine.checkpoint(&self.task.key, &self.task.submission.spec, standing);
    }

    fn keep_to_budget(&mut self) {
        let is_ours_to_keep = self.harness.is_none_or(|harness| !harness.enforces_budget);
        let Some(cap) = self.task.submission.spec.budget_usd.filter(|_| is_ours_to_keep) else { return };
        let spend = self.task.progress.lock().standing.spend;
        match spend.usd {
            Some(usd) if usd > cap => {
                self.stop(Reason::BudgetExceeded, format!("The budget of ${cap} ran out at {}.", spend.cost_text()));
            }
            None if spend.tokens.total() > 0 => {
                let note =
                    format!("The budget of ${cap} could not be enforced, because pi has no price for the model.");
                self.task.progress.lock().note(&note);
            }
            _ => {}
        }
    }

    fn obey(&mut self, control: Control) {
        match control {
            Control::Stop(reason, cause) => self.stop(reason, cause),
            Control::Steer(message) => {
                self.task.unread.push(message.clone());
                if self.stop.is_none() {
                    let _ = self.worker.send(Command::Steer(message));
                }
            }
        }
    }

    /// The first stop counts. One that comes after the worker's result changes nothing but the wait.
    fn stop(&mut self, reason: Reason, cause: String) {
        let is_limit = matches!(reason, Reason::BudgetExceeded | Reason::Timeout);
        if self.stop.is_none() && !(is_limit && self.ending.is_some()) {
            self.stop = Some((reason, cause, Instant::now() + STOP_DEADLINE));
            self.task.progress.lock().is_stopping = true;
            self.requests.clear();
            self.set_dialog(None);
            let _ = self.worker.send(Command::Stop);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        if let Some((_, _, give_up_at)) = self.stop {
            return Some(give_up_at);
        }
        let timeout =
            self.task.submission.spec.timeout_ms.filter(|_| self.dialog.is_none() && self.ending.is_none())?;
        Instant::now()
            .checked_add(Duration::from_millis(timeout).saturating_sub(self.task.progress.lock().clock.elapsed()))
    }

    fn time_out(&mut self) {
        let limit = text::duration(self.task.submission.spec.timeout_ms.unwrap_or_default());
        self.stop(
            Reason::Timeout,
            format!("Timed out after {limit}. Continue the session, or raise delegate.timeoutMs."),
        );
    }

    /// Answers those that need nobody, up to the first that does.
    fn answer_requests(&mut self) {
        while self.dialog.is_none()
            && self.stop.is_none()
            && let Some(request) = self.requests.front().cloned()
        {
            let engine = self.task.engine.clone();
            match self.gate.decide(&request, engine.host.has_ui()) {
                Some(verdict) => self.answer_first(verdict),
                None => {
                    let run = format!("{} ({})", self.task.key.id, self.task.submission.spec.label());
                    self.set_dialog(Some(Box::pin(async move { permission::ask(&engine.host, &run, &request).await })));
                }
            }
        }
    }

    fn dialog_closed(&mut self, answer: Result<bool, Denial>) {
        if answer == Ok(true) {
            self.gate.allowed_tools.extend(self.requests.front().map(|request| request.call.name.clone()));
        }
        self.set_dialog(None);
        self.answer_first(answer.map(drop));
        self.answer_requests();
    }

    fn answer_first(&mut self, verdict: Result<(), Denial>) {
        let Some(request) = self.requests.pop_front() else { return };
        if let Err(why) = verdict {
            let mut progress = self.task.progress.lock();
            progress.apply(Event::Denied(request.call.to_string()), self.transcript);
            progress.note(why);
        }
        let _ = self.worker.send(Command::Answer { request_id: request.id, verdict: verdict.map_err(String::from) });
    }

    fn set_dialog(&mut self, dialog: Option<Dialog>) {
        let mut progress = self.task.progress.lock();
        progress.awaits_approval = dialog.is_some();
        progress.clock.set_running(dialog.is_none());
        self.dialog = dialog;
    }

    /// A finished answer is kept as one, whatever stop raced with it.
    fn into_ending(self) -> Ending {
        match (self.ending, self.stop) {
            (Some(Ending::Completed), _) => Ending::Completed,
            (_, Some((reason, cause, _))) => Ending::Failed(reason, cause),
            (ending, None) => {
                ending.unwrap_or_else(|| Ending::Failed(Reason::Crashed, "The worker ended without a result.".into()))
            }
        }
    }
}
