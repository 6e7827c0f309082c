//! The one task that owns a run, and the only reader of its controls. An attempt waits in the pool, enters its
//! workplace, has its worker work, checks the work, and ends with an outcome whatever happens.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::admission::admit;
use super::attempt::{Attempt, Handle};
use super::driver::Driver;
use super::workplace::{self, Workplace};
use super::{ending, file_watch};
use crate::engine::pool::Place;
use crate::engine::run_plan::{NextAttempt, RunPlan};
use crate::engine::services::Services;
use crate::engine::session::{Control, Ended, Recorder};
use crate::host::Signal;
use crate::run::{Ending, Reason, RunId, RunKey, contained};
use crate::store::transcript::Transcript;
use crate::supervisor::suspension;

pub struct RunTask {
    attempt: Arc<Attempt>,
    /// Given up as soon as the attempt's work is over.
    place: Option<Place>,
    handle: Handle,
    controls: mpsc::UnboundedReceiver<Control>,
    transcript: Option<Transcript>,
}

impl RunTask {
    pub fn begin(
        services: &Arc<Services>,
        recorder: &mut Recorder,
        plan: RunPlan,
        earlier: Option<RunId>,
        place: Place,
        call: &str,
    ) -> (Self, Ended) {
        let (sender, controls) = mpsc::unbounded_channel();
        let handle = Handle { call: call.to_owned(), controls: sender };
        let (attempt, ended) = Attempt::begin(services, recorder, plan, earlier, &place, handle.clone());
        (Self { attempt: attempt.into(), place: Some(place), handle, controls, transcript: None }, ended)
    }

    pub fn key(&self) -> &RunKey {
        &self.attempt.key
    }

    pub fn is_queued(&self) -> bool {
        !self.place.as_ref().is_some_and(Place::is_admitted)
    }

    pub async fn run(mut self) {
        while let Some(place) = self.place.take() {
            let attempt = self.attempt.clone();
            let lived = contained(Box::pin(self.live(&attempt, place))).await;
            let ending = lived.unwrap_or_else(|bug| Ending::Failed(Reason::Crashed, bug));
            attempt.services.edits.forget(&attempt.key);
            if let Err(bug) = contained(self.end(&attempt, ending)).await {
                ending::give_up(&attempt, bug).await;
            }
            attempt.mark_changed();
        }
    }

    async fn live(&mut self, attempt: &Attempt, mut place: Place) -> Ending {
        // Only the user can end that wait, and without a UI no row would show it.
        let is_stuck = !place.is_admitted() && place.queue().is_held_by_suspended_pi();
        if let Some(reason) = place.queue().reason().filter(|_| is_stuck) {
            attempt.services.host.signal(Signal::Notice { text: format!("{} is queued: {reason}.", attempt.key.id) });
        }
        let admitted = self.before_work(place.admitted()).await.and_then(|()| {
            // The session's budget may have run out just as this attempt was being recorded.
            let left = attempt.session.state().runs.check_budget(attempt.plan.settings.session_budget_usd);
            left.map_err(|spent| Ending::Failed(Reason::BudgetExceeded, spent.message))
        });
        if let Err(stopped) = admitted {
            return self.leave(attempt, Workplace::Project, stopped).await;
        }
        attempt.progress().is_admitted = true;
        let _pauses_with_pi = suspension::watch();
        let entered = self.before_work(workplace::enter(attempt)).await;
        let workplace = match entered.and_then(|entered| entered.map_err(Ending::error)) {
            Ok(workplace) => workplace,
            Err(ending) => {
                workplace::remove_unused_copy(attempt).await;
                return ending;
            }
        };
        let (plan, env) = (&attempt.plan, attempt.env());
        if !plan.worker.asks_before_writing() {
            attempt.file_watch.begin(plan, &env).await;
        }
        let early_messages = std::mem::take(&mut attempt.progress().unread);
        let prompt = [vec![plan.prompt.clone()], early_messages, workplace.news(attempt)].concat().join("\n\n");
        let ending = self.work(attempt, &prompt).await;
        if let Some(changed) = attempt.file_watch.changed(plan, &env).await {
            file_watch::report(plan, changed, &mut attempt.progress());
        }
        self.leave(attempt, workplace, ending).await
    }

    /// Awaits `step`, unless the run is stopped first. A message that comes meanwhile joins the task.
    async fn before_work<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Ending> {
        let mut step = pin!(step);
        loop {
            match until_control(&mut self.controls, &mut step).await {
                Ok(done) => return Ok(done),
                Err(Control::Stop(reason, cause)) => return Err(Ending::Failed(reason, cause)),
                Err(Control::Steer(message)) => {
                    self.attempt.amend(&message).await;
                    self.attempt.progress().unread.push(message);
                }
            }
        }
    }

    async fn work(&mut self, attempt: &Attempt, prompt: &str) -> Ending {
        let mut driver = Driver::start(attempt, prompt, self.transcript.insert(attempt.open_transcript()));
        loop {
            attempt.mark_changed();
            match until_control(&mut self.controls, driver.wait()).await {
                Ok(Some(wakeup)) => driver.handle(wakeup).await,
                Ok(None) => return driver.into_ending(),
                Err(Control::Stop(reason, cause)) => driver.stop(reason, cause),
                Err(Control::Steer(message)) => driver.steer(message),
            }
        }
    }

    /// A stop ends the check, and never the collecting of the worktree's changes.
    async fn leave(&mut self, attempt: &Attempt, workplace: Workplace, ending: Ending) -> Ending {
        let stopped = CancellationToken::new();
        let has_finished = ending == Ending::Completed && !attempt.progress().is_stopping;
        let mut leaving = pin!(workplace::leave(attempt, workplace, has_finished.then_some(&stopped)));
        while let Err(control) = until_control(&mut self.controls, &mut leaving).await {
            after_work(attempt, control);
            if attempt.progress().is_stopping {
                stopped.cancel();
            }
        }
        ending
    }

    /// Ends the attempt, and begins the next one if a message is still unread.
    async fn end(&mut self, attempt: &Attempt, ending: Ending) {
        let Attempt { services, session, plan, key, .. } = attempt;
        // From here on no message can come, until the outcome is announced.
        let mut recorder = Recorder::open(session).await;
        while let Ok(control) = self.controls.try_recv() {
            after_work(attempt, control);
        }
        let (has_unread, harness_session) = {
            let progress = attempt.progress();
            (!progress.unread.is_empty(), progress.snapshot.session_id.clone())
        };
        let admitted = has_unread.then(|| admit(services, session, plan, harness_session.as_deref()));
        let place = admitted.transpose().unwrap_or_else(|refusal| {
            let mut progress = attempt.progress();
            progress.is_stopping = true;
            progress.note(&refusal.message);
            None
        });
        let outcome = ending::conclude(attempt, ending);
        let unread = std::mem::take(&mut attempt.progress().unread);
        let place = place.filter(|_| !unread.is_empty());
        let transcript = self.transcript.take().unwrap_or_else(|| attempt.open_transcript());
        let next = if place.is_some() { NextAttempt::Follows } else { NextAttempt::None };
        session.state().deliveries.is_between_attempts = place.is_some();
        if let Some((finished, place)) = ending::finish(attempt, &mut recorder, outcome, transcript, next).zip(place) {
            let plan = (plan.after_unread)(plan, &finished, &unread.join("\n\n"));
            let (next, _) = Attempt::begin(services, &mut recorder, plan, Some(key.id), &place, self.handle.clone());
            (self.attempt, self.place) = (next.into(), Some(place));
        }
        session.state().deliveries.is_between_attempts = false;
    }
}

/// Awaits `step`, unless a control comes first.
async fn until_control<T>(
    controls: &mut mpsc::UnboundedReceiver<Control>,
    step: impl Future<Output = T>,
) -> Result<T, Control> {
    tokio::select! {
        biased;
        Some(control) = controls.recv() => Err(control),
        done = step => Ok(done),
    }
}

/// What a control means once the worker has ended.
fn after_work(attempt: &Attempt, control: Control) {
    match control {
        Control::Steer(message) => attempt.progress().unread.push(message),
        // Nothing that is left to do costs money.
        Control::Stop(Reason::BudgetExceeded, _) => {}
        Control::Stop(..) => attempt.progress().is_stopping = true,
    }
}
