//! A run while its worker works: its events, its clock, its budget and its permission requests.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::permission::{self, Denial, Gate};
use super::{Control, RunTask};
use crate::engine::host::Asker;
use crate::engine::worker::{Command, Link};
use crate::engine::{Delivery, Signal, or_never};
use crate::harness::{Abilities, Metering};
use crate::run::{Ending, Event, Permission, PermissionRequest, Price, Reason, text};
use crate::store::transcript::Transcript;
use crate::supervisor::suspension;

/// A worker that ignores a stop for this long is dropped.
const STOP_DEADLINE: Duration = Duration::from_secs(15);
/// Spend is journaled this soon after it changes, and text this soon.
const SPEND_CHECKPOINT: Duration = Duration::from_millis(100);
const TEXT_CHECKPOINT: Duration = Duration::from_secs(5);
const CHECKPOINT_OUTPUT_CHARS: usize = 2_000;

type Dialog = Pin<Box<dyn Future<Output = Result<bool, Denial>> + Send>>;

struct Driver<'a> {
    task: &'a mut RunTask,
    transcript: &'a mut Transcript,
    worker: mpsc::UnboundedSender<Command>,
    /// Absent for a subagent, which tells its cost with each request.
    abilities: Option<Abilities>,
    gate: Gate,
    /// The first is being put to the user.
    requests: VecDeque<PermissionRequest>,
    dialog: Option<Dialog>,
    prices: HashMap<String, Option<Price>>,
    checkpoint_at: Option<Instant>,
    ending: Option<Ending>,
    stop: Option<(Reason, String, Instant)>,
}

pub async fn drive(task: &mut RunTask, transcript: &mut Transcript) -> Ending {
    let (link, commands, mut batches) = Link::new();
    let (engine, key, submission) = (task.engine.clone(), task.key.clone(), task.submission.clone());
    submission.options.observer.iter().for_each(|observer| observer.began(&submission.prompt));
    let mut worker = Box::pin(engine.work(&key, &submission, link));
    let mut driver = Driver::new(task, transcript, commands);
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
            () = or_never(deadline.map(suspension::sleep_until)) => {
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

impl<'a> Driver<'a> {
    fn new(task: &'a mut RunTask, transcript: &'a mut Transcript, worker: mpsc::UnboundedSender<Command>) -> Self {
        let abilities = task.submission.abilities();
        let gate = Gate::new(&task.submission);
        let mut progress = task.progress.lock();
        progress.is_admitted = true;
        progress.clock.set_running(true);
        progress.snapshot.hides_denials =
            abilities.is_some_and(|abilities| abilities.hides_denials) && gate.permission != Permission::Danger;
        drop(progress);
        transcript.flush();
        task.engine.mark_changed(&task.key);
        let (requests, prices) = Default::default();
        let mut driver = Self {
            task,
            transcript,
            worker,
            abilities,
            gate,
            requests,
            dialog: None,
            prices,
            checkpoint_at: None,
            ending: None,
            stop: None,
        };
        match abilities.filter(|abilities| !abilities.holds_a_budget()).map(|abilities| abilities.metering) {
            Some(Metering::Never) => driver.warn_of_budget("the harness never tells its cost"),
            Some(_) => driver.warn_of_budget("the harness tells its cost only at the end"),
            None => {}
        }
        driver
    }

    async fn take(&mut self, events: Vec<Event>) {
        for event in &events {
            if let Event::Usage(usage) = event
                && let Some((model, cli)) = usage.model.as_ref().zip(self.task.submission.options.worker.cli())
                && usage.usd.is_none()
                && !cli.kind.price_provider.is_empty()
                && !self.prices.contains_key(model)
            {
                self.prices.insert(model.clone(), self.task.engine.host.price(model, cli.kind.price_provider).await);
            }
        }
        self.task.submission.options.observer.iter().for_each(|observer| observer.heard(&events));
        let shared = self.task.progress.clone();
        let mut progress = shared.lock();
        let (mut has_spent, mut has_session_news) = (false, false);
        progress.heard();
        for event in events {
            match event {
                Event::Usage(mut usage) => {
                    let price = usage.model.as_ref().and_then(|model| self.prices.get(model)?.as_ref());
                    let estimate =
                        price.filter(|_| usage.usd.is_none()).map(|price| price.of(usage.tokens, usage.turns));
                    usage.usd = usage.usd.or(estimate);
                    progress.add_usage(usage, estimate.is_some());
                    has_spent = true;
                }
                Event::PermissionRequested(request) => self.requests.push_back(request),
                Event::Ended(ending) => self.ending = Some(ending),
                event => {
                    match &event {
                        Event::SessionStarted { .. } | Event::SessionCost(_) => has_session_news = true,
                        Event::Total(_) => has_spent = true,
                        Event::SteeringDelivered(message) => {
                            drop(self.task.unread.extract_if(.., |sent| sent == message).next())
                        }
                        _ => {}
                    }
                    progress.apply(event, self.transcript);
                }
            }
        }
        let edited = std::mem::take(&mut progress.edited);
        drop(progress);
        self.transcript.flush();
        self.task.engine.edits.record(self.task, edited);
        let due = Instant::now() + if has_spent { SPEND_CHECKPOINT } else { TEXT_CHECKPOINT };
        self.checkpoint_at = Some(self.checkpoint_at.map_or(due, |earlier| earlier.min(due)));
        if has_session_news {
            self.task.engine.save_resumable(&self.task.submission, &shared.lock().snapshot, false);
            self.checkpoint();
        }
        if has_spent {
            self.keep_to_budget();
        }
        self.answer_requests();
    }

    fn checkpoint(&mut self) {
        self.checkpoint_at = None;
        let snapshot = self.task.progress.lock().snapshot(CHECKPOINT_OUTPUT_CHARS);
        self.task.engine.checkpoint(&self.task.key, &self.task.submission.spec, snapshot);
    }

    fn keep_to_budget(&mut self) {
        let (spec, options) = (&self.task.submission.spec, &self.task.submission.options);
        if let Some(cap) = options.session_budget_usd {
            self.task.engine.keep_session_to(&self.task.key.session, cap);
        }
        if self.abilities.is_some_and(|abilities| abilities.metering == Metering::Capped) {
            return;
        }
        let spend = self.task.progress.lock().snapshot.spend;
        match spend.usd.zip(spec.budget_usd) {
            Some((usd, cap)) if usd > cap => {
                self.stop(Reason::BudgetExceeded, format!("The budget of ${cap} ran out at {}.", spend.cost_text()));
            }
            None if spend.usd.is_none() && spend.tokens.total() > 0 => {
                self.warn_of_budget("the model has no known price")
            }
            _ => {}
        }
    }

    /// Tells the user at once, and the result later, if there is a cap and it cannot hold.
    fn warn_of_budget(&mut self, why: &str) {
        let (spec, options) = (&self.task.submission.spec, &self.task.submission.options);
        let Some(cap) = spec.budget_usd.or(options.session_budget_usd) else { return };
        let mut progress = self.task.progress.lock();
        if !std::mem::replace(&mut progress.snapshot.ignores_budget, true) {
            let note = format!("The budget of ${cap} cannot be enforced, because {why}.");
            progress.note(&note);
            self.task.engine.host.signal(Signal::Notice { text: format!("{}: {note}", self.name()) });
        }
    }

    fn name(&self) -> String {
        format!("{} ({})", self.task.key.id, text::one_line(&self.task.submission.spec.label(), 100))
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
            self.stop = Some((reason, cause, suspension::now() + STOP_DEADLINE));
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
        suspension::now()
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
                    let (run, id) = (self.name(), self.task.key.id);
                    let asker = if self.task.submission.delivery == Delivery::Caller {
                        Asker::AwaitedRun(id)
                    } else {
                        Asker::BackgroundRun(id)
                    };
                    self.set_dialog(Some(Box::pin(async move {
                        permission::ask(&engine.host, &run, asker, &request).await
                    })));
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
        progress.heard();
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
