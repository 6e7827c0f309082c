//! An attempt while its worker works: its events, its clock, its budget and its permission requests.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::future::BoxFuture as Pending;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::attempt::Attempt;
use super::lookout;
use super::permission::{self, Approval, Denial, Gate};
use crate::engine::run_plan::RunPlan;
use crate::engine::session::Delivery;
use crate::harness::{Abilities, Metering};
use crate::host::{Asker, Signal};
use crate::run::{Ending, Event, Permission, PermissionRequest, Price, Reason, lowest, or_never, text};
use crate::store::lock::Lock;
use crate::store::resumable::{HarnessSession, Resumable};
use crate::store::transcript::Transcript;
use crate::supervisor::suspension;
use crate::worker::{Command, Link, Orders, shell_policy};

/// A worker that ignores a stop for this long is dropped.
const STOP_DEADLINE: Duration = Duration::from_secs(15);
/// Spend is journaled this soon after it changes, and text this soon.
const SPEND_CHECKPOINT: Duration = Duration::from_millis(100);
const TEXT_CHECKPOINT: Duration = Duration::from_secs(5);
const CHECKPOINT_OUTPUT_CHARS: usize = 2_000;
/// A CLI refuses a budget of 0.
const LEAST_BUDGET_USD: f64 = 0.0001;

pub struct Driver<'a> {
    attempt: &'a Attempt,
    transcript: &'a mut Transcript,
    /// Absent once all that it started is gone.
    worker: Option<Pending<'a, ()>>,
    commands: mpsc::UnboundedSender<Command>,
    batches: mpsc::Receiver<Vec<Event>>,
    /// Absent for a subagent, which tells its cost with each request.
    abilities: Option<Abilities>,
    gate: Gate,
    /// Permission requests that await an answer. The user is being asked about the first.
    requests: VecDeque<PermissionRequest>,
    dialog: Option<Pending<'a, Result<Approval, Denial>>>,
    /// By model.
    prices: HashMap<String, Option<Price>>,
    /// A batch that waits until the host has told a model's price.
    pricing: Option<Pending<'a, Wakeup>>,
    checkpoint_at: Option<Instant>,
    /// Locks a harness session that this attempt created. `Place` locks a resumed one.
    session_lock: Option<Lock>,
    ending: Option<Ending>,
    /// With the time at which the worker is dropped.
    stop: Option<(Reason, String, Instant)>,
    /// A stop has come that was not for one of the run's limits.
    is_unwanted: bool,
}

pub enum Wakeup {
    Events(Vec<Event>),
    Priced { model: String, price: Option<Price>, events: Vec<Event> },
    DialogClosed(Result<Approval, Denial>),
    CheckpointDue,
    TimedOut,
    Silent,
}

impl<'a> Driver<'a> {
    pub fn start(attempt: &'a Attempt, prompt: &'a str, transcript: &'a mut Transcript) -> Self {
        let Attempt { services, session, key, plan, .. } = attempt;
        plan.observer.iter().for_each(|observer| observer.began(plan, prompt));
        let review = attempt.progress().review_step();
        attempt.observer.iter().zip(review).for_each(|(observer, step)| observer.is_at_step(&step));
        let spent = session.state().runs.spent().usd.unwrap_or(0.0);
        let left = plan.settings.session_budget_usd.map(|cap| (cap - spent).max(LEAST_BUDGET_USD));
        let on_earlier_legs = attempt.progress().snapshot.spend.usd.unwrap_or(0.0);
        let own = plan.spec.budget_usd.map(|cap| (cap - on_earlier_legs).max(LEAST_BUDGET_USD));
        let (shell, worked) =
            (shell_policy(&plan.spec, plan.worker.cli(), &plan.settings), attempt.progress().clock.elapsed());
        let orders = Orders {
            key,
            spec: &plan.spec,
            prompt,
            env: attempt.env(),
            loads_project_config: plan.loads_project_config,
            shell,
            sandbox_writable: &plan.settings.sandbox_writable,
            executable_files: plan.settings.executable_files(),
            sandbox: None,
            readable: &plan.readable,
            budget_usd: lowest([own, left]),
            spent_usd: Resumable::before(&services.home, &plan.spec).and_then(|earlier| earlier.spent_usd),
            time_left: plan.spec.timeout_ms.map(|ms| Duration::from_millis(ms).saturating_sub(worked)),
            home: &services.home,
            session_folder: &session.folder,
            scratch: services.claim_ownership(),
        };
        let ((link, commands, batches), abilities) = (Link::new(), plan.abilities());
        let mut progress = attempt.progress();
        progress.begin_leg();
        progress.snapshot.hides_denials |= abilities.is_some_and(|abilities| abilities.hides_denials)
            && plan.spec.permission() != Some(Permission::Danger);
        progress.snapshot.is_declared = plan.worker.cli().is_some_and(|cli| cli.kind.is_declared());
        drop(progress);
        transcript.flush();
        let mut driver = Self {
            attempt,
            transcript,
            worker: Some(Box::pin(plan.worker.work(orders, &services.pi_sessions, attempt.site.get(), link))),
            commands,
            batches,
            abilities,
            gate: Gate::new(plan, shell),
            requests: VecDeque::new(),
            dialog: None,
            prices: HashMap::new(),
            pricing: None,
            checkpoint_at: None,
            session_lock: None,
            ending: None,
            stop: None,
            is_unwanted: false,
        };
        match abilities.filter(|abilities| !abilities.holds_a_budget()).map(|abilities| abilities.metering) {
            Some(Metering::Never) => driver.warn_of_budget("the harness never tells its cost"),
            Some(_) => driver.warn_of_budget("the harness tells its cost only at the end"),
            None => {}
        }
        if plan.spec.max_turns.is_some() && abilities.is_some_and(|abilities| !abilities.holds_a_budget()) {
            attempt
                .progress()
                .note("The agent's limit on turns cannot be enforced, because the harness does not tell each.");
        }
        driver
    }

    /// Cancel safe. `None` once the worker has ended, or has ignored a stop for too long.
    pub async fn wait(&mut self) -> Option<Wakeup> {
        let (deadline, is_pricing) = (self.deadline(), self.pricing.is_some());
        let is_working = self.dialog.is_none() && self.ending.is_none() && self.stop.is_none();
        let too_quiet = lookout::too_quiet_at(self.attempt).filter(|_| is_working);
        loop {
            tokio::select! {
                () = or_never(self.worker.as_mut()) => self.worker = None,
                batch = self.batches.recv(), if !is_pricing => return batch.map(Wakeup::Events),
                priced = or_never(self.pricing.as_mut()) => return Some(priced),
                answer = or_never(self.dialog.as_mut()) => return Some(Wakeup::DialogClosed(answer)),
                () = or_never(self.checkpoint_at.map(tokio::time::sleep_until)) => return Some(Wakeup::CheckpointDue),
                () = or_never(too_quiet.map(suspension::sleep_until)) => return Some(Wakeup::Silent),
                () = or_never(deadline.map(suspension::sleep_until)) => {
                    return self.stop.is_none().then_some(Wakeup::TimedOut);
                }
            }
        }
    }

    pub async fn handle(&mut self, wakeup: Wakeup) {
        match wakeup {
            Wakeup::Events(events) => self.take(events).await,
            Wakeup::Priced { model, price, events } => {
                self.pricing = None;
                if let Some(price) = price.clone() {
                    let _ = self.commands.send(Command::Price { model: model.clone(), price });
                }
                self.prices.insert(model, price);
                self.take(events).await;
            }
            Wakeup::DialogClosed(answer) => self.dialog_closed(answer),
            Wakeup::CheckpointDue => self.checkpoint().await,
            Wakeup::TimedOut => self.stop(Reason::Timeout, lookout::timeout_cause(self.attempt)),
            Wakeup::Silent => lookout::tell_of_silence(self.attempt),
        }
    }

    /// A model in `events` whose cost has to be estimated and whose price was not asked for yet, and its provider.
    fn unpriced(&self, events: &[Event]) -> Option<(String, &'static str)> {
        let provider = Some(self.attempt.plan.worker.cli()?.kind.price_provider).filter(|name| !name.is_empty())?;
        events.iter().find_map(|event| match event {
            Event::Usage(usage) if usage.usd.is_none() => {
                Some((usage.model.clone().filter(|model| !self.prices.contains_key(model))?, provider))
            }
            _ => None,
        })
    }

    async fn take(&mut self, mut events: Vec<Event>) {
        let attempt = self.attempt;
        if let Some((model, provider)) = self.unpriced(&events) {
            self.pricing = Some(Box::pin(async move {
                Wakeup::Priced { price: attempt.services.host.price(&model, provider).await, model, events }
            }));
            return;
        }
        if events.iter().any(|event| matches!(event, Event::PermissionRequested(_))) {
            attempt.file_watch.begin(&attempt.plan, &attempt.env()).await;
        }
        attempt.plan.observer.iter().for_each(|observer| observer.heard(&events));
        let has_spent = events.iter().any(|event| matches!(event, Event::Usage(_) | Event::Total(_)));
        let has_session_news =
            events.iter().any(|event| matches!(event, Event::SessionStarted { .. } | Event::SessionCost(_)));
        events.retain(|event| match event {
            Event::NoteOnce(note) => attempt.session.state().deliveries.told.insert(note.clone()),
            _ => true,
        });
        self.fold(events);
        lookout::tell_of_repeats(attempt);
        self.transcript.flush();
        attempt.record_edits();
        let due = Instant::now() + if has_spent { SPEND_CHECKPOINT } else { TEXT_CHECKPOINT };
        self.checkpoint_at = Some(self.checkpoint_at.map_or(due, |earlier| earlier.min(due)));
        if has_session_news {
            let snapshot = attempt.progress().snapshot.clone();
            let session = snapshot.session_id.as_ref().and_then(|id| HarnessSession::of(&attempt.plan.spec, id));
            self.session_lock = self.session_lock.take().or_else(|| session?.lock(&attempt.services.home).ok()?);
            attempt.save_resumable(&snapshot, None);
            self.checkpoint().await;
        }
        if has_spent {
            self.keep_to_budget();
            self.keep_to_turns();
        }
        self.answer_requests();
    }

    fn fold(&mut self, events: Vec<Event>) {
        let mut progress = self.attempt.progress();
        progress.heard();
        for event in events {
            match event {
                Event::Usage(usage) => {
                    let price = usage.model.as_ref().and_then(|model| self.prices.get(model)?.as_ref());
                    progress.add_usage(usage, price);
                }
                Event::PermissionRequested(request) => self.requests.push_back(request),
                Event::Ended(ending) => self.ending = Some(ending),
                event => {
                    if let Event::Confined { hold, open_folders } = &event {
                        self.gate.learn_confinement(*hold, open_folders);
                    }
                    progress.apply(event, self.transcript);
                }
            }
        }
    }

    async fn checkpoint(&mut self) {
        self.checkpoint_at = None;
        self.attempt.checkpoint(CHECKPOINT_OUTPUT_CHARS).await;
    }

    fn keep_to_budget(&mut self) {
        let RunPlan { spec, settings, .. } = &self.attempt.plan;
        let state = self.attempt.session.state();
        if let Err(spent) = state.runs.check_budget(settings.session_budget_usd) {
            state.runs.stop_all(Reason::BudgetExceeded, &spent.message);
        }
        drop(state);
        if self.abilities.is_some_and(|abilities| abilities.metering == Metering::Capped) {
            return;
        }
        let spend = self.attempt.progress().snapshot.spend;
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

    /// The response after the last turn may be the answer, so only a run that goes on from there is stopped.
    fn keep_to_turns(&mut self) {
        let turns = self.attempt.progress().turns_in_round();
        if let Some(limit) =
            self.attempt.plan.spec.max_turns.filter(|limit| turns > limit.saturating_add(1) && self.ending.is_none())
        {
            self.stop(
                Reason::CutOff,
                format!("It went past the agent's limit of {}.", text::count(limit as usize, "turn")),
            );
        }
    }

    /// Tells the user at once, and the result later, if there is a cap and it cannot hold.
    fn warn_of_budget(&mut self, why: &str) {
        let RunPlan { spec, settings, .. } = &self.attempt.plan;
        let Some(cap) = spec.budget_usd.or(settings.session_budget_usd) else { return };
        let mut progress = self.attempt.progress();
        if !std::mem::replace(&mut progress.snapshot.ignores_budget, true) {
            let note = format!("The budget of ${cap} cannot be enforced, because {why}.");
            progress.note(&note);
            self.attempt.services.host.signal(Signal::Notice { text: format!("{}: {note}", self.attempt.name()) });
        }
    }

    pub fn steer(&mut self, message: String) {
        self.attempt.progress().keep_message(message.clone());
        if self.stop.is_none() && !self.attempt.is_in_review() {
            let _ = self.commands.send(Command::Steer(message));
        }
    }

    /// Only the first stop counts. A limit does not stop a worker that has given its result already.
    pub fn stop(&mut self, reason: Reason, cause: String) {
        let is_limit = matches!(reason, Reason::BudgetExceeded | Reason::Timeout | Reason::CutOff);
        self.is_unwanted |= !is_limit;
        if self.stop.is_none() && !(is_limit && self.ending.is_some()) {
            self.stop = Some((reason, cause, suspension::now() + STOP_DEADLINE));
            self.attempt.progress().is_stopping = true;
            self.requests.clear();
            self.set_dialog(None);
            let _ = self.commands.send(Command::Stop);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        if let Some((_, _, give_up_at)) = self.stop {
            return Some(give_up_at);
        }
        let timeout = self.attempt.plan.spec.timeout_ms.filter(|_| self.dialog.is_none() && self.ending.is_none())?;
        suspension::now()
            .checked_add(Duration::from_millis(timeout).saturating_sub(self.attempt.progress().clock.elapsed()))
    }

    /// Answers the requests in order, until one needs the user's decision.
    fn answer_requests(&mut self) {
        while self.dialog.is_none()
            && self.stop.is_none()
            && let Some(request) = self.requests.front().cloned()
        {
            let host = &self.attempt.services.host;
            let verdict = self.gate.decide(&request, &self.attempt.progress().allowed_tools, host.has_ui());
            match verdict {
                Some(verdict) => self.answer_first(verdict),
                None => {
                    let (title, id) = (self.gate.question(&self.attempt.name(), &request), self.attempt.key.id);
                    let asker = if self.attempt.plan.delivery == Delivery::Caller {
                        Asker::AwaitedRun(id)
                    } else {
                        Asker::BackgroundRun(id)
                    };
                    self.set_dialog(Some(Box::pin(
                        async move { permission::ask(host, asker, &title, &request).await },
                    )));
                }
            }
        }
    }

    fn dialog_closed(&mut self, answer: Result<Approval, Denial>) {
        if answer == Ok(Approval::ForTheRun) {
            self.attempt
                .progress()
                .allowed_tools
                .extend(self.requests.front().map(|request| request.call.name.clone()));
        }
        self.set_dialog(None);
        self.answer_first(answer.map(drop));
        self.answer_requests();
    }

    fn answer_first(&mut self, verdict: Result<(), Denial>) {
        let Some(request) = self.requests.pop_front() else { return };
        if let Err(why) = verdict {
            let mut progress = self.attempt.progress();
            progress.apply(Event::Denied(request.call.to_string()), self.transcript);
            progress.note(why);
        }
        let _ = self.commands.send(Command::Answer { request_id: request.id, verdict: verdict.map_err(String::from) });
    }

    fn set_dialog(&mut self, dialog: Option<Pending<'a, Result<Approval, Denial>>>) {
        let mut progress = self.attempt.progress();
        progress.awaits_approval = dialog.is_some();
        progress.heard();
        if dialog.is_some() {
            progress.clock.stop()
        } else {
            progress.clock.start()
        }
        self.dialog = dialog;
    }

    /// A finished answer is kept as one, whatever stop raced with it. After a limit it is also checked like any other.
    pub fn into_ending(self) -> Ending {
        self.attempt.progress().clock.stop();
        match (self.ending, self.stop) {
            (Some(Ending::Completed), stop) => {
                if stop.is_some() {
                    self.attempt.progress().is_stopping = self.is_unwanted;
                }
                Ending::Completed
            }
            (_, Some((reason, cause, _))) => Ending::Failed(reason, cause),
            (ending, None) => {
                ending.unwrap_or_else(|| Ending::Failed(Reason::Crashed, "The worker ended without a result.".into()))
            }
        }
    }
}
