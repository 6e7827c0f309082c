//! A writer's or a reviewer's work on an attempt: its place in the pool, and its legs.

use std::pin::pin;
use std::sync::Arc;

use tokio::time::Instant;

use super::admission::admit;
use super::attempt::Attempt;
use super::controls::Controls;
use super::driver::Driver;
use super::file_watch;
use super::legs::{self, AfterLeg, HeldUp, Legs};
use super::route::Detour;
use crate::engine::pool::{Admission, Place};
use crate::engine::run_plan::RunPlan;
use crate::engine::session::Control;
use crate::host::Signal;
use crate::run::{Ending, Failure, FeedKind, Reason, limits};
use crate::store::transcript::Transcript;

/// What all who work on an attempt share.
pub struct Channels {
    pub controls: Controls,
    /// Opened when it is first needed.
    pub transcript: Option<Transcript>,
}

impl Channels {
    pub fn transcript(&mut self, attempt: &Attempt) -> &mut Transcript {
        self.transcript.get_or_insert_with(|| attempt.open_transcript())
    }
}

pub struct Work {
    /// With the plan of the latest leg.
    pub attempt: Arc<Attempt>,
    pub place: Option<Place>,
    legs: Legs,
}

impl Work {
    pub fn new(attempt: Attempt, place: Option<Place>) -> Self {
        Self { legs: Legs::new(&attempt), attempt: attempt.into(), place }
    }

    pub async fn take_place(&mut self, channels: &mut Channels) -> Result<(), Ending> {
        let attempt = self.attempt.clone();
        if let Some(place) = &mut self.place {
            // Only the user can end that wait, and without a UI no row would show it.
            let is_stuck = !place.is_admitted() && place.queue().is_held_by_suspended_pi();
            if let Some(reason) = place.queue().reason().filter(|_| is_stuck) {
                let text = format!("{} is queued: {reason}.", attempt.key.id);
                attempt.services.host.signal(Signal::Notice { text });
            }
            before_work(&attempt, channels, place.admitted()).await?;
        }
        // A budget may have run out just as this attempt was being recorded.
        let left = attempt.session.state().runs.check_budget(attempt.plan.settings.session_budget_usd);
        left.map_err(|spent| Ending::Failed(Reason::BudgetExceeded, spent.message))?;
        attempt.pause().map_or(Ok(()), |cause| Err(Ending::Failed(Reason::Stopped, cause)))?;
        attempt.progress().is_admitted = true;
        Ok(())
    }

    /// Has the worker work until it ends, through any fallbacks and waits. `news` is what it has not been told yet.
    pub async fn run(&mut self, channels: &mut Channels, mut news: Vec<String>) -> Ending {
        let ending = loop {
            let ending = match self.legs.known_limit(&self.attempt) {
                Some(ending) => {
                    self.legs.keep(std::mem::take(&mut news));
                    ending
                }
                None => self.drive(channels, std::mem::take(&mut news)).await,
            };
            match self.legs.after(&self.attempt, &ending) {
                AfterLeg::End => break ending,
                AfterLeg::GoOn(failure, detour) => {
                    if let Err(ending) = self.go_on(channels, failure, detour).await {
                        break ending;
                    }
                }
                AfterLeg::EndAs(HeldUp { plan, failure, ending }) => {
                    self.attempt = self.attempt.on(plan).await.into();
                    let mut progress = self.attempt.progress();
                    progress.forget_worker();
                    progress.requests.know(failure);
                    break ending;
                }
            }
        };
        let attempt = &self.attempt;
        if let Some(changed) = attempt.file_watch.changed(&attempt.plan, &attempt.env()).await {
            file_watch::report(&attempt.plan, changed, &mut attempt.progress());
        }
        ending
    }

    /// In a job, once the worker has ended. Whatever follows goes on in its session.
    pub async fn close_accounts(&mut self) {
        self.attempt.close_accounts().await;
        self.attempt.progress().close_share(self.attempt.plan.spec.harness());
        self.attempt = self.attempt.with_plan(self.legs.resuming(self.attempt.plan.clone())).into();
    }

    /// Takes a place for the job's next step, ahead of the runs that have not begun. `last` is the place of the step
    /// before, which is given up only once this one is in the queue.
    pub async fn begin_step(&mut self, channels: &mut Channels, mut last: Option<Place>) -> Result<(), Ending> {
        last.iter_mut().for_each(|place| place.session_lock = None);
        self.legs.begin_round();
        let plan = self.attempt.plan.clone();
        self.join_queue(RunPlan { admission: Admission { is_under_way: true, ..plan.admission }, ..plan }).await?;
        drop(last);
        self.take_place(channels).await
    }

    async fn join_queue(&mut self, plan: RunPlan) -> Result<(), Ending> {
        let Attempt { services, session, .. } = &*self.attempt;
        let left = session.state().runs.check_budget(plan.settings.session_budget_usd);
        left.map_err(|spent| Ending::Failed(Reason::BudgetExceeded, spent.message))?;
        let place = admit(services, session, &plan, plan.spec.resume.as_deref());
        let place = place.map_err(|refusal| Ending::error(refusal.message))?;
        self.attempt = self.attempt.on(plan).await.into();
        {
            let mut progress = self.attempt.progress();
            (progress.queue, progress.is_admitted) = (place.queue(), place.is_admitted());
        }
        self.place = Some(place);
        self.attempt.checkpoint(limits::RESULT_CHARS).await;
        self.attempt.mark_changed();
        Ok(())
    }

    /// Takes the attempt to the start of its next leg. It holds no place while it waits, and a message ends the wait.
    async fn go_on(&mut self, channels: &mut Channels, failure: Failure, detour: Detour) -> Result<(), Ending> {
        let (attempt, began) = (self.attempt.clone(), Instant::now());
        self.place = None;
        let (news, transcript) = (legs::hop(&attempt, failure, &detour).await, channels.transcript(&attempt));
        attempt.progress().announce(FeedKind::Retry, &news, transcript);
        transcript.flush();
        let waited = channels.controls.until(legs::sleep(detour.wait)).await;
        attempt.progress().end_pause(began.elapsed());
        match waited {
            Ok(()) => {}
            Err(Control::Stop(reason, cause)) => return Err(Ending::Failed(reason, cause)),
            Err(Control::Steer(message)) => join_task(&attempt, channels, message).await,
        }
        self.legs.queues(began.elapsed());
        let mut plan = detour.plan;
        // It has kept its pod, and the runs that hold the host's places may all be waiting for that.
        if plan.settings.uses_pods(plan.spec.host.as_deref()) {
            plan.admission.shared_limit = None;
        }
        self.join_queue(plan).await?;
        self.take_place(channels).await
    }

    async fn drive(&mut self, Channels { controls, transcript }: &mut Channels, news: Vec<String>) -> Ending {
        let attempt = &*self.attempt;
        if !attempt.plan.worker.asks_before_writing() {
            attempt.file_watch.begin(&attempt.plan, &attempt.env()).await;
        }
        let early_messages = std::mem::take(&mut attempt.progress().unread);
        let prompt = self.legs.prompt(attempt, [early_messages, news].concat());
        let mut driver = Driver::start(attempt, &prompt, transcript.get_or_insert_with(|| attempt.open_transcript()));
        let ending = loop {
            attempt.mark_changed();
            match controls.until(driver.wait()).await {
                Ok(Some(wakeup)) => driver.handle(wakeup).await,
                Ok(None) => break driver.into_ending(),
                Err(Control::Stop(reason, cause)) => driver.stop(reason, cause),
                Err(Control::Steer(message)) => driver.steer(message),
            }
        };
        self.legs.worked(attempt, &ending);
        ending
    }
}

/// Awaits `step`, unless the run is stopped first. A message that comes meanwhile joins the task.
pub async fn before_work<T>(
    attempt: &Attempt,
    channels: &mut Channels,
    step: impl Future<Output = T>,
) -> Result<T, Ending> {
    let mut step = pin!(step);
    loop {
        match channels.controls.until(&mut step).await {
            Ok(done) => return Ok(done),
            Err(Control::Stop(reason, cause)) => return Err(Ending::Failed(reason, cause)),
            Err(Control::Steer(message)) => join_task(attempt, channels, message).await,
        }
    }
}

async fn join_task(attempt: &Attempt, channels: &mut Channels, message: String) {
    if !attempt.is_in_review() {
        attempt.amend(&message).await;
    }
    let mut progress = attempt.progress();
    if let Some(transcript) = &mut channels.transcript {
        progress.announce(FeedKind::Message, &message, transcript);
    }
    progress.keep_message(message);
}
