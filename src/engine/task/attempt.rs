//! A live attempt, and what it writes down as it goes.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, watch};

use super::file_watch::FileWatch;
use crate::engine::pool::Place;
use crate::engine::progress::Progress;
use crate::engine::run_plan::{RunObserver, RunPlan};
use crate::engine::services::Services;
use crate::engine::session::{Control, Delivery, Ended, Live, Recorder, Session, State};
use crate::host::Signal;
use crate::run::{Asked, Env, Review, RunId, RunKey, RunSnapshot, RunSpec, limits, text};
use crate::store::history;
use crate::store::journal::Record;
use crate::store::resumable::Resumable;
use crate::store::transcript::Transcript;
use crate::worker::remote::Site;
use crate::workspace::confined_git_env;

/// Why a job is unreviewed, from the start of each round until its review.
pub const NOT_REACHED: &str = "the job ended before its review";

#[derive(Clone)]
pub struct Attempt {
    pub services: Arc<Services>,
    pub session: Arc<Session>,
    pub key: RunKey,
    pub plan: RunPlan,
    pub transcript: PathBuf,
    /// What the check or the reviewer of the attempt before this one found wrong.
    pub open_fault: Option<String>,
    pub file_watch: Arc<FileWatch>,
    /// The link to its host, once it has entered a workplace there.
    pub site: Arc<OnceLock<Site>>,
    /// The run's own, also during a review.
    pub observer: Option<Arc<dyn RunObserver>>,
    progress: Arc<Mutex<Progress>>,
}

/// How a run is reached. It is the same for all the attempts that one task makes.
#[derive(Clone)]
pub struct Handle {
    /// The id of the call that started it.
    pub call: String,
    pub controls: mpsc::UnboundedSender<Control>,
}

impl Attempt {
    /// Records the attempt, as the next of the run `earlier` or as the first of a new one.
    pub fn begin(
        services: &Arc<Services>,
        recorder: &mut Recorder,
        plan: RunPlan,
        earlier: Option<RunId>,
        place: &Place,
        Handle { call, controls }: Handle,
    ) -> (Self, Ended) {
        let (session, spec) = (recorder.session.clone(), plan.spec.clone());
        let state = session.state();
        let (key, transcript) = match earlier.and_then(|id| state.runs.get(id)) {
            Some(run) => (RunKey { attempt: run.key.attempt + 1, ..run.key.clone() }, run.transcript.clone()),
            None => {
                let key = RunKey { session: session.id.clone(), id: state.runs.next_id(), attempt: 1 };
                (key, services.home.new_transcript(&spec))
            }
        };
        let before = earlier.and_then(|id| state.runs.get(id)?.finished().cloned());
        drop(state);
        let of_other_session = || Resumable::before(&services.home, &spec)?.failed_check;
        let open_fault =
            before.map_or_else(of_other_session, |before| before.outcome.snapshot.open_fault(&before.spec));
        recorder.mark_if_unsaved();
        let owner = services.owner_name.clone();
        let submitted =
            Record::Submitted { key: key.clone(), owner, spec: spec.clone(), transcript: transcript.clone() };
        let written = recorder.write(&submitted);
        if let Err(error) = history::record(&key, &spec, &transcript, None) {
            tracing::warn!(%error, "cannot write the run's record");
        }

        let mut progress = Progress::default();
        progress.thinking_chars = plan.settings.inspect_thinking.then_some(0);
        (progress.is_admitted, progress.queue) = (place.is_admitted(), place.queue());
        progress.snapshot.review = spec.reviewer().map(|_| Review::unreviewed(NOT_REACHED));
        plan.notes.iter().chain(&written.err()).for_each(|note| progress.note(note));
        plan.template_notes.iter().for_each(|note| progress.note_on_template(note));
        let (progress, (waiters, ended)) = (Arc::new(Mutex::new(progress)), watch::channel(None));
        let takes_steering = plan.takes_steering();
        let mut state = session.state();
        let (delivery, turn) = (plan.delivery, state.deliveries.turn);
        let live = Live { controls, progress: progress.clone(), delivery, takes_steering, call, turn, waiters };
        state.runs.begin(key.clone(), spec, transcript.clone(), State::Live(live));
        drop(state);
        session.mark_changed(key.id);
        (
            Self {
                services: services.clone(),
                session,
                key,
                observer: plan.observer.clone(),
                plan,
                transcript,
                open_fault,
                file_watch: Arc::default(),
                site: Arc::default(),
                progress,
            },
            ended,
        )
    }

    /// The same attempt, for its next leg.
    pub async fn on(&self, plan: RunPlan) -> Self {
        if !self.is_in_review() {
            self.rename(&plan).await;
        }
        let mut progress = self.progress();
        progress.snapshot.session_id = plan.spec.resume.clone();
        plan.notes.iter().for_each(|note| progress.note(note));
        self.with_plan(plan)
    }

    pub fn with_plan(&self, plan: RunPlan) -> Self {
        Self { plan, ..self.clone() }
    }

    /// The same attempt, as its reviewer works on it.
    pub fn for_review(&self, plan: RunPlan) -> Self {
        Self { plan, open_fault: None, file_watch: Arc::default(), ..self.clone() }
    }

    pub fn is_in_review(&self) -> bool {
        self.progress().review_step().is_some()
    }

    /// From here on the run is known as one on the worker of `plan`.
    async fn rename(&self, plan: &RunPlan) {
        let mut recorder = Recorder::open(&self.session).await;
        let earlier = self.amended_spec();
        let is_same_harness = earlier.harness() == plan.spec.harness();
        let spec = Arc::new(RunSpec {
            task: earlier.task.clone(),
            resume: earlier.resume.clone().filter(|_| is_same_harness),
            asked: Asked { in_background: earlier.asked.in_background, ..plan.spec.asked.clone() },
            ..(*plan.spec).clone()
        });
        let _ = recorder.write(&Record::Amended { key: self.key.clone(), spec: spec.clone() });
        if let Some(run) = self.session.state().runs.attempt(&self.key) {
            run.spec = spec;
            run.live_mut().into_iter().for_each(|live| live.takes_steering = plan.takes_steering());
        }
    }

    /// Whether no call is waiting for its result.
    pub fn is_in_background(&self) -> bool {
        self.session.state().runs.attempt(&self.key).is_some_and(|run| {
            let is_awaited = run.live().is_some_and(|live| live.delivery == Delivery::Caller);
            !is_awaited && (run.spec.asked.in_background || run.spec.assignment.is_some())
        })
    }

    /// Its id and its worker, for a notice or a dialog.
    pub fn name(&self) -> String {
        format!("{} ({})", self.key.id, text::one_line(&self.plan.spec.label(), 100))
    }

    /// The session's state may be locked before this, and never after it.
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn mark_changed(&self) {
        self.session.mark_changed(self.key.id);
    }

    /// Shows what the engine is doing for the run, before or after its worker.
    pub fn show_step(&self, step: Option<String>) {
        self.observer.iter().zip(&step).for_each(|(observer, step)| observer.is_at_step(step));
        let mut progress = self.progress();
        if step.is_some() {
            progress.step_clock.start()
        } else {
            progress.step_clock.stop()
        }
        progress.step = step;
        drop(progress);
        self.mark_changed();
    }

    /// The environment of its worker and its check. In a worktree, git must not find the user's repository.
    pub fn env(&self) -> Env {
        self.plan.spec.isolation.iter().fold(self.plan.env.clone(), |env, copy| confined_git_env(env, &copy.folder))
    }

    /// With the messages that joined its task in the queue.
    fn amended_spec(&self) -> Arc<RunSpec> {
        self.session.state().runs.attempt(&self.key).map_or(&self.plan.spec, |run| &run.spec).clone()
    }

    pub fn open_transcript(&self) -> Transcript {
        Transcript::open(&self.transcript, &self.key, &self.amended_spec())
    }

    /// Adds a message to the stored task, so that it outlasts a stop in the queue.
    pub async fn amend(&self, message: &str) {
        let mut recorder = Recorder::open(&self.session).await;
        let earlier = self.amended_spec();
        let spec = Arc::new(RunSpec { task: format!("{}\n\n{message}", earlier.task), ..(*earlier).clone() });
        let _ = recorder.write(&Record::Amended { key: self.key.clone(), spec: spec.clone() });
        if let Some(run) = self.session.state().runs.attempt(&self.key) {
            run.spec = spec;
        }
    }

    pub fn record_edits(&self) {
        let edited = std::mem::take(&mut self.progress().edited);
        self.services.edits.record(&self.key, &self.plan.spec.cwd, &self.progress, edited);
    }

    /// Journals what is known so far, with the first `output_chars` of the answer.
    pub async fn checkpoint(&self, output_chars: usize) {
        let (key, snapshot) = (&self.key, self.progress().snapshot(output_chars));
        let record = Record::Progressed { key: key.clone(), snapshot: snapshot.clone() };
        let _ = Recorder::open(&self.session).await.write(&record);
        self.observer.iter().for_each(|observer| observer.progressed(key, &snapshot));
        // A harness may restate its total downward at the end, and pi's footer cannot take an amount back.
        if self.plan.spec.runs_on_pi() && snapshot.spend.tokens.total() > 0 {
            self.charge();
        }
        if let Some(cause) = self.pause() {
            self.session.state().pause_tasks(&cause);
        }
    }

    /// Why the run may not go on, if its entry point has paused all its work.
    pub fn pause(&self) -> Option<String> {
        self.observer.as_ref()?.pause()
    }

    /// Brings pi's footer up to date. What is new there goes under the latest worker's name.
    fn charge(&self) {
        let snapshot = self.progress().snapshot.clone();
        self.session.state().deliveries.ledger.record_total(&self.key, &self.plan.spec, &snapshot);
        self.services.host.signal(Signal::Mail);
    }

    /// For a worker that has ended before the attempt does. The journal comes first, so that the footer never has
    /// an amount that a restart would not know of.
    pub async fn close_accounts(&self) {
        self.checkpoint(limits::RESULT_CHARS).await;
        let snapshot = self.progress().snapshot.clone();
        self.save_resumable(&snapshot, snapshot.last_leg_spend().usd);
        self.charge();
    }

    /// Saves what a later resume of the harness's session needs. `spent_usd` is added to that session's cost.
    pub fn save_resumable(&self, snapshot: &RunSnapshot, spent_usd: Option<f64>) {
        let (RunPlan { spec, readable, instructions, .. }, home) = (&self.plan, &self.services.home);
        let Some(((harness, mode), session)) = spec.harness().zip(spec.mode()).zip(snapshot.session_id.as_ref()) else {
            return;
        };
        let spent_before = if spec.resume.is_some() {
            Resumable::before(home, spec).and_then(|earlier| earlier.spent_usd)
        } else {
            Some(0.0)
        };
        let resumable = Resumable {
            harness: harness.into(),
            mode: mode.into(),
            permission: spec.permission(),
            model: spec.model.clone(),
            thinking: spec.thinking.clone(),
            cwd: spec.origin().to_owned(),
            isolation: spec.isolation.clone(),
            add_dirs: spec.add_dirs.clone(),
            readable: readable.clone(),
            instructions: instructions.clone(),
            verify: spec.own_verify(),
            failed_check: snapshot.open_fault(spec),
            title: spec.title.clone(),
            host: spec.host.clone(),
            transcript: spec.host.as_ref().map(|_| self.transcript.clone()),
            granted_budget_usd: spec.granted().budget_usd,
            spent_usd: snapshot.session_usd.or(spent_before.map(|usd| usd + spent_usd.unwrap_or(0.0))),
        };
        if let Err(error) = resumable.save(home, session) {
            tracing::warn!(%error, "cannot save how to resume the session");
        }
    }
}
