//! The one task that owns a run, and the only reader of its controls. An attempt waits in the pool, enters its
//! workplace, has its worker work, checks the work, and ends with an outcome whatever happens.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::admission::admit;
use super::attempt::{Attempt, Handle};
use super::driver::Driver;
use super::legs::{self, AfterLeg, HeldUp, Legs};
use super::route::Detour;
use super::workplace::{self, Workplace};
use super::{ending, file_watch};
use crate::engine::pool::Place;
use crate::engine::run_plan::{NextAttempt, RunPlan};
use crate::engine::services::Services;
use crate::engine::session::{Control, Ended, Recorder};
use crate::host::Signal;
use crate::run::{Ending, Failure, FeedKind, Reason, RunId, RunKey, contained, limits};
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
            let lived = contained(Box::pin(self.live(place))).await;
            let (attempt, ending) =
                (self.attempt.clone(), lived.unwrap_or_else(|bug| Ending::Failed(Reason::Crashed, bug)));
            attempt.services.edits.forget(&attempt.key);
            if let Err(bug) = contained(self.end(&attempt, ending)).await {
                ending::give_up(&attempt, bug).await;
            }
            attempt.mark_changed();
        }
    }

    async fn live(&mut self, mut place: Place) -> Ending {
        let (first, mut legs) = (self.attempt.clone(), Legs::new(&self.attempt));
        if let Err(stopped) = self.take_place(&mut place).await {
            return self.leave(&first, Workplace::Project, stopped).await;
        }
        let _pauses_with_pi = suspension::watch();
        let entered = self.before_work(workplace::enter(&first)).await;
        let workplace = match entered.and_then(|entered| entered.map_err(Ending::error)) {
            Ok(workplace) => workplace,
            Err(ending) => {
                workplace::remove_unused_copy(&first).await;
                return ending;
            }
        };
        let (mut place, mut news) = (Some(place), workplace.news(&first));
        let ending = loop {
            let ending = match legs.known_limit(&self.attempt) {
                Some(ending) => ending,
                None => self.work(&mut legs, std::mem::take(&mut news)).await,
            };
            let (failure, detour) = match legs.after(&self.attempt, &ending) {
                AfterLeg::End => break ending,
                AfterLeg::GoOn(failure, detour) => (failure, detour),
                AfterLeg::EndAs(HeldUp { plan, failure, ending }) => {
                    self.attempt = self.attempt.on(plan).await.into();
                    let mut progress = self.attempt.progress();
                    progress.forget_worker();
                    progress.requests.know(failure);
                    break ending;
                }
            };
            place = None;
            match self.go_on(&mut legs, failure, detour).await {
                Ok(next) => place = Some(next),
                Err(ending) => break ending,
            }
        };
        let attempt = self.attempt.clone();
        if let Some(changed) = attempt.file_watch.changed(&attempt.plan, &attempt.env()).await {
            file_watch::report(&attempt.plan, changed, &mut attempt.progress());
        }
        let ending = self.leave(&attempt, workplace, ending).await;
        drop(place);
        ending
    }

    async fn take_place(&mut self, place: &mut Place) -> Result<(), Ending> {
        let attempt = self.attempt.clone();
        // Only the user can end that wait, and without a UI no row would show it.
        let is_stuck = !place.is_admitted() && place.queue().is_held_by_suspended_pi();
        if let Some(reason) = place.queue().reason().filter(|_| is_stuck) {
            attempt.services.host.signal(Signal::Notice { text: format!("{} is queued: {reason}.", attempt.key.id) });
        }
        self.before_work(place.admitted()).await?;
        // The session's budget may have run out just as this attempt was being recorded.
        let left = attempt.session.state().runs.check_budget(attempt.plan.settings.session_budget_usd);
        left.map_err(|spent| Ending::Failed(Reason::BudgetExceeded, spent.message))?;
        attempt.progress().is_admitted = true;
        Ok(())
    }

    /// Takes the attempt to the start of its next leg. It holds no place while it waits, and a message ends the wait.
    async fn go_on(&mut self, legs: &mut Legs, failure: Failure, detour: Detour) -> Result<Place, Ending> {
        let (attempt, began) = (self.attempt.clone(), Instant::now());
        let news = legs::hop(&attempt, failure, &detour).await;
        let transcript = self.transcript.get_or_insert_with(|| attempt.open_transcript());
        attempt.progress().announce(FeedKind::Retry, &news, transcript);
        transcript.flush();
        let waited = until_control(&mut self.controls, legs::sleep(detour.wait)).await;
        attempt.progress().end_pause(began.elapsed());
        match waited {
            Ok(()) => {}
            Err(Control::Stop(reason, cause)) => return Err(Ending::Failed(reason, cause)),
            Err(Control::Steer(message)) => self.join_task(message).await,
        }
        legs.queues(began.elapsed());
        let admitted = admit(&attempt.services, &attempt.session, &detour.plan, detour.plan.spec.resume.as_deref());
        let mut place = admitted.map_err(|refusal| Ending::error(refusal.message))?;
        self.attempt = attempt.on(detour.plan).await.into();
        self.attempt.progress().queue = place.queue();
        self.attempt.checkpoint(limits::RESULT_CHARS).await;
        self.attempt.mark_changed();
        self.take_place(&mut place).await.map(|()| place)
    }

    /// Awaits `step`, unless the run is stopped first. A message that comes meanwhile joins the task.
    async fn before_work<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Ending> {
        let mut step = pin!(step);
        loop {
            match until_control(&mut self.controls, &mut step).await {
                Ok(done) => return Ok(done),
                Err(Control::Stop(reason, cause)) => return Err(Ending::Failed(reason, cause)),
                Err(Control::Steer(message)) => self.join_task(message).await,
            }
        }
    }

    async fn join_task(&mut self, message: String) {
        self.attempt.amend(&message).await;
        let mut progress = self.attempt.progress();
        if let Some(transcript) = &mut self.transcript {
            progress.announce(FeedKind::Message, &message, transcript);
        }
        progress.unread.push(message);
    }

    /// `news` is what has happened since the run's last attempt.
    async fn work(&mut self, legs: &mut Legs, news: Vec<String>) -> Ending {
        let attempt = &*self.attempt;
        if !attempt.plan.worker.asks_before_writing() {
            attempt.file_watch.begin(&attempt.plan, &attempt.env()).await;
        }
        let early_messages = std::mem::take(&mut attempt.progress().unread);
        let prompt = legs.prompt(attempt, [early_messages, news].concat());
        let mut driver =
            Driver::start(attempt, &prompt, self.transcript.get_or_insert_with(|| attempt.open_transcript()));
        let ending = loop {
            attempt.mark_changed();
            match until_control(&mut self.controls, driver.wait()).await {
                Ok(Some(wakeup)) => driver.handle(wakeup).await,
                Ok(None) => break driver.into_ending(),
                Err(Control::Stop(reason, cause)) => driver.stop(reason, cause),
                Err(Control::Steer(message)) => driver.steer(message),
            }
        };
        legs.worked(attempt, &ending);
        ending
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
