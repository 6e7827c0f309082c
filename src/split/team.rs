//! A project's team as this process knows it: the tracker, the live runs, and whether we are its controller.
//!
//! The engine calls into the books under its own locks, so nothing may call the engine while it holds them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};

use super::seat::Seat;
use super::summaries::Summaries;
use super::task::{Task, TaskStatus};
use super::tracker::Tracker;
use crate::run::{Refusal, RunKey, limits};

const INTERRUPTED: &str = "pi ended while it was running.";

/// For the whole process, as the seat's lock is.
static TEAMS: LazyLock<DashMap<PathBuf, Arc<Team>>> = LazyLock::new(DashMap::new);

#[derive(Debug)]
pub struct Team {
    pub project: PathBuf,
    books: Mutex<Books>,
    /// Held through each change, which may wait for a dialog or for git.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
pub struct Books {
    pub tracker: Tracker,
    pub is_on: bool,
    /// By task.
    pub live: HashMap<String, LiveRun>,
    /// By task: its failures in a row. The user's next word resets those that reached the limit.
    pub failures: HashMap<String, u32>,
    pub summaries: Summaries,
    seat: Option<Seat>,
    is_changing: bool,
}

#[derive(Debug, Default)]
pub struct LiveRun {
    /// Absent for the moment before the engine has named it.
    pub key: Option<RunKey>,
    pub has_left_the_queue: bool,
    /// The ids of the steering messages that are part of its prompt.
    pub prompted: Vec<String>,
}

/// The right to change the tracker.
pub struct Sitting<'a> {
    team: &'a Team,
    _turn: tokio::sync::MutexGuard<'a, ()>,
}

impl Drop for Sitting<'_> {
    fn drop(&mut self) {
        let mut books = self.team.books();
        books.is_changing = false;
        books.leave_seat_if_idle();
    }
}

impl Team {
    pub fn of(project: &Path) -> Arc<Self> {
        let new = || {
            let books = Books {
                tracker: Tracker::new(project),
                is_on: false,
                live: HashMap::new(),
                failures: HashMap::new(),
                summaries: Summaries::default(),
                seat: None,
                is_changing: false,
            };
            Arc::new(Self { project: project.to_owned(), books: Mutex::new(books), turn: tokio::sync::Mutex::new(()) })
        };
        TEAMS.entry(project.to_owned()).or_insert_with(new).clone()
    }

    pub fn is_loaded(project: &Path) -> bool {
        TEAMS.contains_key(project)
    }

    /// A session in one project controls none of those that pi has left.
    pub fn leave_all_but(project: &Path) {
        let others: Vec<_> = TEAMS.iter().filter(|team| team.project != project).map(|team| team.clone()).collect();
        others.iter().for_each(|team| team.set_mode(false));
    }

    pub fn set_mode(&self, is_on: bool) {
        let mut books = self.books();
        books.is_on = is_on;
        books.leave_seat_if_idle();
    }

    /// As they are in memory.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    /// As they are on disk. A task that nobody is running any more shows as paused, and only a controller writes that.
    pub fn current_books(&self) -> MutexGuard<'_, Books> {
        let mut guard = self.books();
        let Books { tracker, live, seat, .. } = &mut *guard;
        tracker.refresh(|id| live.contains_key(id));
        let is_orphan = |task: &&Task| task.status == TaskStatus::Running && !live.contains_key(&task.id);
        let orphans: Vec<_> = tracker.tasks().filter(is_orphan).map(|task| task.id.clone()).collect();
        if !orphans.is_empty() && (seat.is_some() || Seat::other_holder(&self.project).is_none()) {
            for id in orphans {
                tracker.get_mut(&id).into_iter().for_each(|task| task.pause(INTERRUPTED));
                if let Some(Err(refusal)) = seat.as_ref().map(|_| tracker.flush(&id)) {
                    tracing::warn!(refusal.message, "cannot record a pause");
                }
            }
        }
        guard
    }

    /// Waits for any other change, and takes the controller's seat unless another pi has it.
    pub async fn sit(&self, session: Option<&str>) -> Result<Sitting<'_>, Refusal> {
        let _turn = self.turn.lock().await;
        let mut books = self.books();
        if books.seat.is_none() {
            books.seat = Some(Seat::take(&self.project)?);
            books.tracker.take_over();
            books.pause_lost_starts();
        } else if Seat::is_gone(&self.project) {
            books.seat = Some(Seat::take(&self.project)?);
        }
        if let Some(seat) = &mut books.seat {
            seat.sign(&self.project, session.unwrap_or_default());
        }
        books.is_changing = true;
        drop(books);
        drop(self.current_books());
        Ok(Sitting { team: self, _turn })
    }

    pub fn task(&self, id: &str) -> Result<Task, Refusal> {
        self.current_books().tracker.get(id)
    }

    /// Changes a task and writes it, in one step, since its run may end at any moment.
    pub fn change(&self, id: &str, change: impl FnOnce(&mut Task) -> Result<(), Refusal>) -> Result<Task, Refusal> {
        let tracker = &mut self.books().tracker;
        let mut task = tracker.get(id)?;
        change(&mut task)?;
        tracker.save(&task).map(|()| task)
    }

    pub fn other_controller(&self) -> Option<String> {
        self.books().seat.is_none().then(|| Seat::other_holder(&self.project)).flatten()
    }
}

impl Books {
    pub fn leave_seat_if_idle(&mut self) {
        if !self.is_on && !self.is_changing && self.live.is_empty() {
            self.seat = None;
        }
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
