//! A project's team as this process knows it: the tracker, the live runs, and whether we are its controller.
//!
//! The engine locks [`TeamState`] while it holds its own locks, so whoever has locked that must not call the engine.
//! It is held over the tracker's file I/O, so the JavaScript thread never takes it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};

use super::backlog::{Backlog, Pause};
use super::lock::{ControllerLock, taken_by};
use super::task::{Task, TaskStatus};
use super::tracker::Tracker;
use crate::controller::summaries::Summaries;
use crate::run::{Refusal, RunKey, limits};

/// By project. They outlast a session, as their runs and the controller's lock do.
#[derive(Default)]
pub struct Teams(DashMap<PathBuf, Arc<Team>>);

/// Whether this pi is the project's controller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    On,
    Off,
}

#[derive(Debug)]
pub struct Team {
    pub project: PathBuf,
    state: Mutex<TeamState>,
    /// Held through each change, which may wait for a dialog or for git.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
pub struct TeamState {
    pub tracker: Tracker,
    pub mode: Mode,
    /// By task.
    pub live: HashMap<String, LiveRun>,
    /// By task: its failures in a row. The user's next message resets those that reached the limit.
    pub failures: HashMap<String, u32>,
    pub summaries: Summaries,
    pub backlog: Backlog,
    /// The setting `split.maxBudgetUsd`, as it was last read.
    pub budget_usd: Option<f64>,
    pub controller: ControllerState,
    /// By path in the project: the SHA-256 of each file that this process wrote at the user's wish.
    pub own_files: HashMap<String, String>,
    project: PathBuf,
    lock: Option<ControllerLock>,
    is_changing: bool,
}

/// What is known of the controller's own session.
#[derive(Debug, Default)]
pub struct ControllerState {
    pub session: String,
    /// Its model's spend while the mode was on, and while it was off.
    pub spent_usd: f64,
    pub spent_otherwise_usd: f64,
    /// The user has written since the work was last paused.
    pub is_attended: bool,
    /// It has changed a task in this process.
    pub has_worked: bool,
    /// Since its model last answered: the wake-ups that failed, and the time of the waits after them.
    pub failed_wake_ups: u32,
    pub waited: Duration,
    /// For the widget: when it is woken again, and why.
    pub retry: Option<String>,
    /// What the user typed after `/split-agent`.
    pub agent_purpose: String,
}

#[derive(Debug, Default)]
pub struct LiveRun {
    /// Absent for the moment before the engine has named it.
    pub key: Option<RunKey>,
    pub has_left_the_queue: bool,
    /// Between two legs: why it waits, and until when.
    pub waits_for: Option<String>,
    /// What is being done for it in place of its agent, such as `verifying`.
    pub step: Option<String>,
    /// A fallback on another harness is doing the work.
    pub is_on_stand_in: bool,
    /// The ids of the steering messages that are part of its prompt.
    pub prompted: Vec<String>,
}

/// How a task comes to be archived.
#[derive(PartialEq)]
pub enum Closed {
    Accepted,
    Dropped { why: Option<String> },
}

/// The right to change the tracker.
pub struct WriteGuard<'a> {
    team: &'a Team,
    _turn: tokio::sync::MutexGuard<'a, ()>,
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.team.state();
        state.is_changing = false;
        state.unlock_if_idle();
    }
}

impl Teams {
    pub(in crate::controller) fn of(&self, project: &Path) -> Arc<Team> {
        self.0.entry(project.to_owned()).or_insert_with(|| Arc::new(Team::new(project))).clone()
    }

    pub(in crate::controller) fn has(&self, project: &Path) -> bool {
        self.0.contains_key(project)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Turns controller mode off in every project but this one.
    pub fn leave_all_but(&self, project: &Path) {
        let others: Vec<_> = self.0.iter().filter(|team| team.project != project).map(|team| team.clone()).collect();
        others.iter().for_each(|team| team.set_mode(Mode::Off));
    }
}

impl Team {
    fn new(project: &Path) -> Self {
        let state = TeamState {
            tracker: Tracker::new(project),
            mode: Mode::Off,
            live: HashMap::new(),
            failures: HashMap::new(),
            summaries: Summaries::default(),
            backlog: Backlog::default(),
            budget_usd: None,
            controller: ControllerState::default(),
            own_files: HashMap::new(),
            project: project.to_owned(),
            lock: None,
            is_changing: false,
        };
        Self { project: project.to_owned(), state: Mutex::new(state), turn: tokio::sync::Mutex::new(()) }
    }

    pub fn set_mode(&self, mode: Mode) {
        let mut state = self.state();
        state.mode = mode;
        state.unlock_if_idle();
    }

    /// As they are in memory.
    pub fn state(&self) -> MutexGuard<'_, TeamState> {
        self.state.lock()
    }

    /// As they are on disk. A task that nobody is running any more shows as paused, and only a controller writes that.
    pub fn current_state(&self) -> MutexGuard<'_, TeamState> {
        let mut guard = self.state();
        let TeamState { tracker, live, lock, .. } = &mut *guard;
        tracker.refresh(|id| live.contains_key(id));
        let is_orphan = |task: &&Task| task.status == TaskStatus::Running && !live.contains_key(&task.id);
        let orphans: Vec<_> = tracker.tasks().filter(is_orphan).map(|task| task.id.clone()).collect();
        if !orphans.is_empty() && (lock.is_some() || ControllerLock::other_holder(&self.project).is_none()) {
            for id in orphans {
                tracker.get_mut(&id).into_iter().for_each(Task::pause_after_a_crash);
                if let Some(Err(refusal)) = lock.as_ref().map(|_| tracker.flush(&id)) {
                    tracing::warn!(refusal.message, "cannot record a pause");
                }
            }
        }
        guard
    }

    /// Waits for any other change, and takes the controller's lock unless another pi has it.
    pub async fn lock_for_writing(&self, session: &str) -> Result<WriteGuard<'_>, Refusal> {
        let _turn = self.turn.lock().await;
        let mut state = self.state();
        if state.lock.is_none() {
            state.lock = Some(ControllerLock::take(&self.project)?);
            state.tracker.take_over();
            state.backlog = Backlog::load(&self.project);
            state.pause_lost_starts();
        } else if ControllerLock::is_gone(&self.project) {
            state.lock = Some(ControllerLock::take(&self.project)?);
        }
        if let Some(lock) = &mut state.lock {
            lock.sign(&self.project, session);
        }
        state.is_changing = true;
        drop(state);
        drop(self.current_state());
        Ok(WriteGuard { team: self, _turn })
    }

    pub fn task(&self, id: &str) -> Result<Task, Refusal> {
        self.current_state().tracker.get(id)
    }

    /// Changes a task and writes it, in one step, since its run may end at any moment.
    pub fn change(&self, id: &str, change: impl FnOnce(&mut Task) -> Result<(), Refusal>) -> Result<Task, Refusal> {
        let tracker = &mut self.state().tracker;
        let mut task = tracker.get(id)?;
        change(&mut task)?;
        tracker.save(&task).map(|()| task)
    }

    pub fn close(&self, id: &str, how: Closed) -> Result<Task, Refusal> {
        let task = self.change(id, |task| {
            (task.status, task.accepted, task.pending) = (TaskStatus::Archived, Some(how == Closed::Accepted), None);
            task.reason = match how {
                Closed::Accepted => None,
                Closed::Dropped { why } => why.or(task.reason.take()),
            };
            Ok(())
        })?;
        self.state().add_to_backlog(&task);
        Ok(task)
    }

    pub fn id_of(&self, name: &str) -> String {
        self.current_state().id_of(name)
    }

    pub fn check_no_other_controller(&self) -> Result<(), Refusal> {
        self.other_controller().map_or(Ok(()), |other| Err(taken_by(&other)))
    }

    pub fn other_controller(&self) -> Option<String> {
        self.state().lock.is_none().then(|| ControllerLock::other_holder(&self.project)).flatten()
    }
}

impl TeamState {
    pub fn unlock_if_idle(&mut self) {
        if self.mode == Mode::Off && !self.is_changing && self.live.is_empty() {
            self.lock = None;
        }
    }

    /// The id of the task that has this id or short name. Anything else is returned as it is, for the error.
    pub fn id_of(&self, name: &str) -> String {
        let open = self.tracker.tasks().map(|task| (task.id.as_str(), task.short_name()));
        let closed = self.backlog.tasks.iter().rev().map(|(id, name)| (id.as_str(), name.as_str()));
        let named = open.chain(closed).find(|(_, short)| short.eq_ignore_ascii_case(name.trim()));
        named.filter(|_| !self.tracker.has(name.trim())).map_or(name.trim(), |(id, _)| id).to_owned()
    }

    pub fn short_name_of(&self, id: &str) -> String {
        self.tracker.get(id).map_or(id.to_owned(), |task| task.short_name().to_owned())
    }

    /// The backlog as its controller has it, which may be another pi.
    pub fn current_backlog(&self) -> Backlog {
        if self.lock.is_some() { self.backlog.clone() } else { Backlog::load(&self.project) }
    }

    /// Pauses everything if the budget is spent. Only the controller writes the file.
    pub fn save_backlog(&mut self) {
        if self.backlog.pause.is_none() && self.budget_usd.is_some_and(|cap| self.backlog.has_spent(cap)) {
            (self.backlog.pause, self.controller.is_attended) = (Some(Pause::BudgetSpent), false);
        }
        if self.lock.is_some() {
            self.backlog.save(&self.project);
        }
    }

    /// The user can still talk to a controller whose work is paused, and it may then do as they say.
    pub fn pause_for_controller(&self) -> Option<Pause> {
        self.backlog.pause.filter(|_| !self.controller.is_attended)
    }

    pub fn add_to_backlog(&mut self, task: &Task) {
        if self.backlog.tasks.insert(task.id.clone(), task.short_name().to_owned()).is_none() {
            self.save_backlog();
        }
    }

    /// A session that creates tasks while no others are under way starts a backlog of its own.
    pub fn begin_backlog_if_idle(&mut self, session: &str) {
        let is_under_way =
            |task: &Task| matches!(task.status, TaskStatus::Running | TaskStatus::Waiting | TaskStatus::Paused);
        if !self.backlog.is_work_of(session) && !self.tracker.tasks().any(is_under_way) {
            self.backlog = Backlog::begun_by(session);
        }
    }

    /// From here on, what the session spends as the controller counts.
    pub fn join_backlog(&mut self, session: &str) {
        let spent = if self.controller.session == session { self.controller.spent_usd } else { 0.0 };
        self.backlog.controller_usd.entry(session.to_owned()).or_insert(spent);
        self.controller.has_worked = true;
        self.save_backlog();
    }

    pub fn live_keys(&self) -> Vec<RunKey> {
        self.live.values().filter_map(|live| live.key.clone()).collect()
    }

    /// The tasks whose agents are at work, and not in the queue.
    pub fn working(&self) -> impl Iterator<Item = &Task> {
        self.tracker.tasks().filter(|task| self.live.get(&task.id).is_some_and(|live| live.has_left_the_queue))
    }

    pub fn is_held(&self, id: &str) -> bool {
        self.failures.get(id).is_some_and(|count| *count >= limits::FAILURES_IN_A_ROW)
    }

    /// Those in its `after` that are not accepted.
    pub fn awaited_by(&self, task: &Task) -> Vec<String> {
        task.after.iter().filter(|id| !self.tracker.get(id).is_ok_and(|other| other.is_accepted())).cloned().collect()
    }

    /// A crash can come between accepting a task and starting those that waited for it.
    fn pause_lost_starts(&mut self) {
        let is_due = |task: &&Task| task.status == TaskStatus::Waiting && self.awaited_by(task).is_empty();
        for mut task in self.tracker.tasks().filter(is_due).cloned().collect::<Vec<_>>() {
            task.pause("pi ended just before it was to start.");
            if let Err(refusal) = self.tracker.save(&task) {
                tracing::warn!(refusal.message, "cannot record a pause");
            }
        }
    }
}
