//! The one task that owns a run: it waits in the pool, prepares its workplace, drives the worker, checks the work, and
//! ends with an outcome whatever happens.

pub(super) mod answer;
pub(super) mod driver;
pub(super) mod edits;
pub(super) mod feed;
pub(super) mod observer;
pub(super) mod permission;
pub(super) mod progress;
pub(super) mod recording;
pub(super) mod workplace;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::progress::Progress;
use super::pool::Place;
use super::{Engine, Signal, Submission, contained};
use crate::run::{Ending, Outcome, Reason, RunKey, limits, text};
use crate::store::transcript::Transcript;
use crate::supervisor::suspension;

const CAUSE_CHARS: usize = 2_000;

pub enum Control {
    Steer(String),
    Stop(Reason, String),
}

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

impl RunTask {
    pub async fn run(mut self, place: Place) {
        let mut transcript = None;
        let ending = contained(self.attempt(place, &mut transcript)).await;
        let ending = ending.unwrap_or_else(|bug| Ending::Failed(Reason::Crashed, bug));
        let mut transcript = transcript.unwrap_or_else(|| self.open_transcript());
        self.engine.edits.forget(&self.key);
        let (engine, key) = (self.engine.clone(), self.key.clone());
        let finishing = async { engine.clone().finish(self, ending, &mut transcript) };
        if let Err(bug) = contained(finishing).await {
            engine.give_up_on(&key, bug);
        }
    }

    fn open_transcript(&self) -> Transcript {
        Transcript::open(&self.transcript_path, &self.key, &self.submission.spec)
    }

    async fn attempt(&mut self, mut place: Place, transcript: &mut Option<Transcript>) -> Ending {
        // Only the user can end that wait, and without a UI no row would show it.
        if let Some(reason) =
            place.queue().reason().filter(|_| !place.is_admitted() && place.queue().is_held_by_suspended_pi())
        {
            self.engine.host.signal(Signal::Notice { text: format!("{} is queued: {reason}.", self.key.id) });
        }
        if let Err(stopped) = self.before_work(place.admitted()).await {
            workplace::leave(self, None, &stopped).await;
            return stopped;
        }
        self.progress.lock().is_admitted = true;
        let _pauses_with_pi = suspension::watch();
        let entering =
            workplace::enter(self.engine.clone(), self.key.clone(), self.submission.clone(), self.progress.clone());
        let worktree_use = match self.before_work(entering).await {
            Ok(Ok(worktree_use)) => worktree_use,
            Ok(Err(cause)) => return Ending::error(cause),
            Err(stopped) => {
                workplace::turn_back(self).await;
                return stopped;
            }
        };
        self.submission.move_in(worktree_use.as_ref().and_then(|worktree_use| worktree_use.worktree.news_for_run()));
        self.unread.clear();
        let watch = workplace::ReadOnlyCheck::begin(&self.submission).await;
        let transcript = transcript.insert(self.open_transcript());
        let ending = driver::drive(self, transcript).await;
        self.progress.lock().clock.set_running(false);
        watch.end(self).await;
        workplace::leave(self, worktree_use, &ending).await;
        ending
    }

    /// Awaits `step`, unless the run is stopped first. A message that comes meanwhile joins the task.
    async fn before_work<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Ending> {
        tokio::pin!(step);
        loop {
            tokio::select! {
                biased;
                Some(control) = self.controls.recv() => match control {
                    Control::Stop(reason, cause) => return Err(Ending::Failed(reason, cause)),
                    Control::Steer(message) => {
                        self.submission.extend(&message);
                        self.engine.amend(&self.key, self.submission.spec.clone());
                        self.unread.push(message);
                    }
                },
                done = &mut step => return Ok(done),
            }
        }
    }

    /// Called under the session's lock, once `unread` is final.
    pub fn conclude(&mut self, ending: Ending) -> Outcome {
        let mut progress = self.progress.lock();
        progress.clock.set_running(false);
        let mut snapshot = progress.snapshot(limits::RESULT_CHARS);
        let (reason, cause) = match ending {
            Ending::Completed if snapshot.output.is_empty() && !progress.used_tools => {
                (Reason::Error, Some("The model gave an empty answer.".to_owned()))
            }
            Ending::Completed => (Reason::Completed, None),
            Ending::Failed(reason, cause) => (reason, Some(text::one_line(&cause, CAUSE_CHARS))),
        };
        // A request may have been in flight, and is billed although nobody reported it.
        let was_cut_short = !matches!(reason, Reason::Completed | Reason::Error | Reason::CutOff);
        snapshot.spend.incomplete |= was_cut_short && !progress.has_total && snapshot.session_id.is_some();

        if let Some((cap, usd)) = self.submission.spec.budget_usd.zip(snapshot.spend.usd)
            && usd > cap
            && reason != Reason::BudgetExceeded
        {
            snapshot.notes.push(format!("The last response took the run over its budget of ${cap}."));
        }
        if !self.submission.keeps_its_session() {
            snapshot.session_id = None;
        }
        // What stays in `unread` continues the run.
        if reason != Reason::Completed || progress.is_stopping || snapshot.session_id.is_none() {
            snapshot.undelivered = self.unread.drain(..).map(|message| text::one_line(&message, 200)).collect();
        } else if !self.unread.is_empty() {
            snapshot.notes.push("A message arrived too late for this answer. The run goes on with it.".into());
        }
        Outcome { reason, cause, snapshot }
    }

    /// Once the outcome's status is final.
    pub fn close_transcript(&self, transcript: &mut Transcript, outcome: &mut Outcome) {
        transcript.conclude(outcome);
        outcome
            .snapshot
            .notes
            .extend(transcript.error().map(|error| format!("The transcript could not be written: {error}.")));
        if transcript.error().is_none() && !self.transcript_path.exists() {
            outcome.snapshot.notes.push("The transcript was removed while the run wrote it.".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Delivery, Worker, WorkerOptions};
    use crate::harness::{Cli, PANICKING};
    use crate::run::{Permission, RunSpec, WorkerKind};

    #[tokio::test]
    async fn a_panic_fails_its_run_and_frees_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let engine = Engine::new(folder.path().to_owned(), drop);
        let caller = serde_json::from_value(serde_json::json!({"id": "call", "cwd": "/", "env": {}})).unwrap();
        let (name, program) = (String::from("broken"), Some("/bin/true".into()));
        let cli = Cli {
            name: name.clone(),
            title: name.clone(),
            kind: &PANICKING,
            settings: Default::default(),
            names: Vec::new(),
            program,
            may_load_all: false,
        };
        let worker = WorkerKind::Harness { name, mode: "ask".into(), permission: Permission::Edit, native: None };
        let submission = Submission {
            spec: RunSpec::new(worker, "x".into(), "/".into()).into(),
            prompt: "x".into(),
            options: WorkerOptions::new(&caller, &Default::default(), Worker::Cli(cli), false),
            delivery: Delivery::Caller,
            notes: Vec::new(),
        };
        let submitted = engine.submit(&caller, vec![submission; limits::HARNESS_RUNS_AT_ONCE + 1]).unwrap();
        let ended = engine.wait(&engine.open_call("call"), submitted).await.unwrap();
        assert!(ended.iter().all(|run| run.outcome.cause.as_ref().unwrap().contains("hit a bug (on purpose)")));
    }
}
