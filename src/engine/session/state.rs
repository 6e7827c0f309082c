//! One session and its two locks. `state` guards memory and is never held over I/O, so the JavaScript thread may take
//! it. `files` is held over I/O by a `Recorder`, and puts in order all that is written. It is taken first.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::board;
use super::deliveries::Deliveries;
use super::runs::{Run, Runs};
use crate::host::{Host, SessionInfo, Signal};
use crate::run::{Refusal, RunId, limits};
use crate::store::Home;
use crate::store::journal::Journal;
use crate::store::lock::Lock;

const PUBLISH_EVERY: Duration = Duration::from_millis(50);

/// The session of the program `pi-deputy`. Each folder has one, so its ids hold from one call to the next.
pub const COMMAND_LINE: &str = "pi-deputy-command-line";

pub struct Session {
    pub id: String,
    pub folder: PathBuf,
    pub(super) home: Home,
    pub(super) host: Arc<Host>,
    /// This process's name in the journal.
    pub(super) owner_name: String,
    pub(super) files: tokio::sync::Mutex<Files>,
    state: Mutex<SessionState>,
}

pub(super) struct Files {
    pub journal: Journal,
    /// A marker names the session as one that has runs, and that pi has not saved.
    pub has_marker: bool,
}

pub struct SessionState {
    pub runs: Runs,
    pub deliveries: Deliveries,
    pub(super) info: SessionInfo,
    pub(super) is_attached: bool,
    /// A shared lock that every process holds while it has this session open.
    pub(super) presence: Option<Lock>,
    /// Runs whose views are due to be published.
    changed: BTreeSet<RunId>,
}

impl Session {
    pub(super) fn new(info: SessionInfo, home: Home, host: Arc<Host>, owner_name: String) -> Self {
        let (id, folder) = (info.id.clone(), home.session(&info.id, &info.cwd));
        let has_marker = home.unsaved_marker(&info.id, &info.cwd).exists();
        let files = Files { journal: Journal::in_folder(&folder), has_marker }.into();
        let (runs, deliveries, changed) = Default::default();
        let state = SessionState { runs, deliveries, info, is_attached: false, presence: None, changed }.into();
        Self { id, folder, home, host, owner_name, files, state }
    }

    pub fn state(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock()
    }

    /// Whether it stands for the calls that come from no pi session, whose results are only returned.
    pub fn is_anonymous(&self) -> bool {
        self.id == self.owner_name || self.id == COMMAND_LINE
    }

    pub(super) fn info(&self) -> SessionInfo {
        self.state().info.clone()
    }

    pub(super) fn is_saved(&self) -> bool {
        self.info().file.is_some_and(|file| file.exists())
    }

    /// Keeps other processes from choosing ids until the result is dropped. It comes before both of the locks.
    pub async fn reserve_ids(&self) -> Result<Option<Lock>, Refusal> {
        match Lock::exclusive_within(&Journal::id_lock(&self.folder), limits::JOURNAL_LOCK_WAIT).await {
            Ok(None) => Err(Refusal::unavailable(
                "Another pi has this session open, and does not let go of its journal. If that pi is suspended, resume it.",
            )),
            // Where nothing can be written, a run still works in memory.
            locked => Ok(locked.ok().flatten()),
        }
    }

    /// The first change starts a wait, and all changes until its end go out together.
    pub fn mark_changed(self: &Arc<Self>, id: RunId) {
        let mut state = self.state();
        if state.changed.insert(id) && state.changed.len() == 1 {
            let session = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(PUBLISH_EVERY).await;
                let mut state = session.state();
                let ids = std::mem::take(&mut state.changed);
                let runs = ids.into_iter().filter_map(|id| state.runs.get(id)).map(board::view).collect();
                session.host.signal(Signal::Changed { runs });
            });
        }
    }
}

impl SessionState {
    /// Stops the runs on a controller's tasks. No result of theirs wakes the controller, nor one that is on its way.
    pub fn pause_tasks(&mut self, cause: &str) {
        self.runs.stop_assigned(cause);
        self.deliveries.let_controller_sleep();
    }

    pub(super) fn awaits_other_processes(&self) -> bool {
        !self.deliveries.unadopted.is_empty() || self.runs.iter().any(Run::is_foreign)
    }
}
