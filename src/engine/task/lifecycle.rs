//! The one task that owns a run, and the only reader of its controls. An attempt waits in the pool, enters its
//! workplace, has its worker work, checks the work, and ends with an outcome whatever happens. In a job, work and check
//! repeat, with a review after each check.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::admission::admit;
use super::attempt::{Attempt, Handle};
use super::controls::Controls;
use super::job::Job;
use super::work::{Channels, Work, before_work};
use super::workplace::{self, Workplace};
use super::{ending, legs};
use crate::engine::pool::Place;
use crate::engine::run_plan::{NextAttempt, RunPlan};
use crate::engine::services::Services;
use crate::engine::session::{Control, Ended, Recorder};
use crate::run::{Ending, Reason, RunId, RunKey, contained};
use crate::supervisor::suspension;

pub struct RunTask {
    writer: Work,
    channels: Channels,
    handle: Handle,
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
        let (sender, controls) = Controls::new();
        let handle = Handle { call: call.to_owned(), controls: sender };
        let (attempt, ended) = Attempt::begin(services, recorder, plan, earlier, &place, handle.clone());
        let channels = Channels { controls, transcript: None };
        (Self { writer: Work::new(attempt, Some(place)), channels, handle }, ended)
    }

    pub fn key(&self) -> &RunKey {
        &self.writer.attempt.key
    }

    pub fn is_queued(&self) -> bool {
        !self.writer.place.as_ref().is_some_and(Place::is_admitted)
    }

    pub async fn run(mut self) {
        while self.writer.place.is_some() {
            let lived = contained(Box::pin(self.live())).await;
            self.writer.place = None;
            let (attempt, ending) =
                (self.writer.attempt.clone(), lived.unwrap_or_else(|bug| Ending::Failed(Reason::Crashed, bug)));
            // A bug may have ended a review.
            attempt.progress().end_review();
            attempt.services.edits.forget(&attempt.key);
            if let Err(bug) = contained(self.end(&attempt, ending)).await {
                ending::give_up(&attempt, bug).await;
            }
            attempt.mark_changed();
        }
    }

    async fn live(&mut self) -> Ending {
        let first = self.writer.attempt.clone();
        if let Err(stopped) = self.writer.take_place(&mut self.channels).await {
            self.inspect(&mut Workplace::Project, &stopped).await;
            return stopped;
        }
        let _pauses_with_pi = suspension::watch();
        let entered = before_work(&first, &mut self.channels, workplace::enter(&first)).await;
        let mut workplace = match entered.and_then(|entered| entered.map_err(Ending::error)) {
            Ok(workplace) => workplace,
            Err(ending) => {
                workplace::remove_unused_copy(&first).await;
                return ending;
            }
        };
        let (mut job, mut news) = (Job::begin(&first).await, workplace.news(&first));
        let ending = loop {
            let ending = self.writer.run(&mut self.channels, news).await;
            self.inspect(&mut workplace, &ending).await;
            let Some(job) = &mut job else { break ending };
            match job.after_round(&mut self.writer, &mut self.channels, ending).await {
                ControlFlow::Break(ending) => break ending,
                ControlFlow::Continue(feedback) => news = feedback,
            }
        };
        workplace.leave(&self.writer.attempt).await;
        ending
    }

    /// A stop ends the check, and never the collecting of the worktree's changes.
    async fn inspect(&mut self, workplace: &mut Workplace, ending: &Ending) {
        let (attempt, stopped) = (&self.writer.attempt, CancellationToken::new());
        let has_finished = *ending == Ending::Completed && !attempt.progress().is_stopping;
        let mut inspecting = pin!(workplace.inspect(attempt, has_finished.then_some(&stopped)));
        while let Err(control) = self.channels.controls.until(&mut inspecting).await {
            after_work(attempt, control);
            if attempt.progress().is_stopping {
                stopped.cancel();
            }
        }
        attempt.show_step(None);
    }

    /// Ends the attempt, and begins the next one if a message is still unread.
    async fn end(&mut self, attempt: &Attempt, ending: Ending) {
        let Attempt { services, session, plan, key, .. } = attempt;
        // From here on no message can come, until the outcome is announced.
        let mut recorder = Recorder::open(session).await;
        while let Some(control) = self.channels.controls.next_pending() {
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
        let transcript = self.channels.transcript.take().unwrap_or_else(|| attempt.open_transcript());
        let next = if place.is_some() { NextAttempt::Follows } else { NextAttempt::None };
        session.state().deliveries.is_between_attempts = place.is_some();
        if let Some((finished, place)) = ending::finish(attempt, &mut recorder, outcome, transcript, next).zip(place) {
            let plan = legs::capped((plan.after_unread)(plan, &finished, &unread.join("\n\n")), 0.0);
            let (next, _) = Attempt::begin(services, &mut recorder, plan, Some(key.id), &place, self.handle.clone());
            self.writer = Work::new(next, Some(place));
            self.channels.controls.begin_attempt();
        }
        session.state().deliveries.is_between_attempts = false;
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
