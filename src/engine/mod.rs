//! The engine: pool → run task → journal → outbox. There is one per process, and sessions attach to it.
//!
//! One task owns each run. Everything else reaches a run through its parent's session.

mod known_limits;
mod pool;
mod progress;
mod run_plan;
mod services;
mod session;
mod task;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use pool::Admission;
pub use run_plan::{Changed, NextAttempt, ReviewPlanner, RunObserver, RunPlan, Submission};
pub use session::{Board, Charge, Delivery, Ended, Mark, Moment, Sessions};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::services::Services;
use self::session::{Control, INTERRUPTED, Recorder, Session};
use self::task::RunTask;
use crate::host::{Caller, Host, Signal};
use crate::run::{Finished, Reason, Refusal, RunId, RunKey, RunSpec};
use crate::store::Home;
use crate::worker::PiSessions;

/// How long quitting waits for runs to save their outcomes. Their processes end with pi in any case.
const QUIT_DEADLINE: Duration = Duration::from_secs(6);

pub struct Engine {
    pub home: Home,
    pub host: Arc<Host>,
    pub sessions: Sessions,
    services: Arc<Services>,
    /// Closed while pi is quitting.
    tasks: TaskTracker,
}

/// An attempt that has just been submitted.
pub struct Submitted {
    pub key: RunKey,
    pub is_queued: bool,
    ended: Ended,
}

/// How a live run takes a message.
pub enum Steered {
    AtOnce,
    /// Its worker has no way in, so the message continues the run once the turn has ended.
    AfterTheTurn,
    /// It has not started, so the message joins its task.
    InTheQueue,
    /// It was waiting for a usage limit to reset, and tries again now.
    BeforeTheReset,
    /// Its work is being checked or reviewed, and its writer gets the message after that.
    InTheNextRound,
}

pub enum Stopped {
    /// The caller's reply has to stand in for the result, since no message will bring it.
    ForCaller(Arc<Finished>),
    /// The result takes its own way.
    Now(Arc<Finished>),
    Already(Arc<Finished>),
}

impl Engine {
    pub fn new(agent_dir: PathBuf, listener: impl Fn(Signal) + Send + Sync + 'static) -> Self {
        let (home, host) = (Home::new(agent_dir), Arc::new(Host::new(listener)));
        let services = Arc::new(Services::new(home.clone(), host.clone()));
        let sessions = Sessions::new(home.clone(), host.clone(), services.owner_name.clone());
        Self { home, host, sessions, services, tasks: TaskTracker::new() }
    }

    pub fn pi_sessions(&self) -> &PiSessions {
        &self.services.pi_sessions
    }

    /// In all pi processes.
    pub fn harness_runs(&self) -> usize {
        self.services.pool.harness_runs()
    }

    /// Starts all or none. A plan that resumes the session of an ended run continues that run, under its id.
    pub async fn submit(&self, caller: &Caller, plans: Vec<RunPlan>) -> Result<Vec<Submitted>, Refusal> {
        let session = self.sessions.of_caller(caller)?;
        self.services.claim_ownership();
        let _ids = session.reserve_ids().await?;
        let mut recorder = Recorder::up_to_date(&session).await;
        if self.tasks.is_closed() {
            return Err(Refusal::cancelled());
        }
        let admit = |plan: &RunPlan| {
            let earlier = session.state().runs.continued_by(&plan.spec, plan.continues)?;
            Ok((earlier, task::admit(&self.services, &session, plan, plan.spec.resume.as_deref())?))
        };
        let admitted: Vec<_> = plans.iter().map(admit).collect::<Result<_, Refusal>>()?;
        let start = |(plan, (earlier, place))| {
            let (task, ended) = RunTask::begin(&self.services, &mut recorder, plan, earlier, place, &caller.id);
            let submitted = Submitted { key: task.key().clone(), is_queued: task.is_queued(), ended };
            self.tasks.spawn(task.run());
            submitted
        };
        Ok(plans.into_iter().zip(admitted).map(start).collect())
    }

    /// The outcomes, or `None` if the runs were sent to the background first. Cancelling the call stops them.
    pub async fn wait(&self, mut runs: Vec<Submitted>, cancelled: &CancellationToken) -> Option<Vec<Arc<Finished>>> {
        let keys: Vec<_> = runs.iter().map(|run| run.key.clone()).collect();
        let mut all_ended = std::pin::pin!(async {
            let mut outcomes = Vec::new();
            for run in &mut runs {
                let _ = run.ended.changed().await;
                outcomes.push(run.ended.borrow().clone()?);
            }
            Some(outcomes)
        });
        if let Some(outcomes) = cancelled.run_until_cancelled(&mut all_ended).await {
            return outcomes;
        }
        self.sessions.get(&keys.first()?.session).ok()?.state().runs.cancel(&keys);
        all_ended.await
    }

    /// One of the session's runs, with its outcome if it has ended.
    pub async fn find(&self, session_id: &str, id: &str) -> Result<(Arc<RunSpec>, Option<Arc<Finished>>), Refusal> {
        let session = self.sessions.get(session_id)?;
        let _in_order = Recorder::up_to_date(&session).await;
        session.state().runs.ours(id).map(|run| (run.spec.clone(), run.finished().cloned()))
    }

    /// Gives a live run a message. `None` if the run has ended.
    pub async fn steer(&self, session_id: &str, id: &str, message: &str) -> Result<Option<(RunId, Steered)>, Refusal> {
        let session = self.sessions.get(session_id)?;
        // A run ends under this lock, so it either sees the message or has ended before.
        let _in_order = Recorder::open(&session).await;
        let state = session.state();
        let run = state.runs.ours(id)?;
        Ok(run.live().map(|live| {
            live.send(Control::Steer(message.to_owned()));
            let progress = live.progress.lock();
            let how = match (progress.is_admitted, live.takes_steering) {
                _ if progress.pause.is_some() => Steered::BeforeTheReset,
                _ if progress.is_between_rounds() => Steered::InTheNextRound,
                (false, _) => Steered::InTheQueue,
                (true, true) => Steered::AtOnce,
                (true, false) => Steered::AfterTheTurn,
            };
            (run.key.id, how)
        }))
    }

    /// Orders the stop, and returns the wait for it. The result then goes by `delivery`, unless a call awaits it.
    pub async fn stop(
        &self,
        session_id: &str,
        id: &str,
        cause: &str,
        delivery: Delivery,
    ) -> Result<impl Future<Output = Result<Stopped, Refusal>> + use<>, Refusal> {
        let session = self.sessions.get(session_id)?;
        let _in_order = Recorder::up_to_date(&session).await;
        let mut state = session.state();
        let run = state.runs.ours_mut(id)?;
        let (mut ended, is_member) = (run.ended(), run.spec.fanout.is_some());
        let stopped = run.live_mut().map_or(Stopped::Already as fn(_) -> _, |live| {
            live.send(Control::Stop(Reason::Stopped, cause.to_owned()));
            // A fan-out's members report together, whatever happens to one.
            if live.delivery != Delivery::Wake || is_member {
                return Stopped::Now;
            }
            live.delivery = delivery;
            if delivery == Delivery::Caller { Stopped::ForCaller } else { Stopped::Now }
        });
        Ok(async move {
            let finished = ended.wait_for(Option::is_some).await.ok().and_then(|finished| finished.clone());
            finished.map(stopped).ok_or_else(Refusal::cancelled)
        })
    }

    /// For work that pi should not quit in the middle of.
    pub async fn before_quitting<T>(&self, work: impl Future<Output = T>) -> T {
        self.tasks.track_future(work).await
    }

    /// Ends every run as interrupted.
    pub async fn quit(&self) {
        let interrupt = |session: Arc<Session>| async move {
            let mut recorder = Recorder::open(&session).await;
            session.state().runs.stop_all(Reason::Interrupted, INTERRUPTED);
            recorder.record_deliveries();
        };
        self.tasks.close();
        let quitting = async {
            futures_util::future::join_all(self.sessions.all().into_iter().map(interrupt)).await;
            self.host.calls.cancel_all();
            self.tasks.wait().await;
            crate::worker::remote::finish_deleting_jobs().await;
        };
        if tokio::time::timeout(QUIT_DEADLINE, quitting).await.is_ok() {
            self.services.give_up_ownership();
        }
        self.tasks.reopen();
    }
}
