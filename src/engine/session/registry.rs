//! The sessions of this process. Those of its methods that are not `async` touch no journal and wait for no file, since
//! the JavaScript thread calls them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use serde::Deserialize;

use super::board::{self, Board};
use super::deliveries::{Collected, Mark};
use super::outbox::Moment;
use super::recorder::Recorder;
use super::runs::Run;
use super::state::{COMMAND_LINE, Session, SessionState};
use crate::host::{Caller, Host, SessionInfo, Signal};
use crate::run::{Finished, Refusal, RunView, Spend, text};
use crate::store::journal::Journal;
use crate::store::{Home, files};

const COMPARED_TASKS: usize = 10;
const COMPARED_CHARS: usize = 4_000;

pub struct Sessions {
    by_id: DashMap<String, Arc<Session>>,
    home: Home,
    host: Arc<Host>,
    owner_name: String,
}

impl Sessions {
    pub fn new(home: Home, host: Arc<Host>, owner_name: String) -> Self {
        Self { by_id: DashMap::new(), home, host, owner_name }
    }

    pub(in crate::engine) fn get(&self, id: &str) -> Result<Arc<Session>, Refusal> {
        let missing = || Refusal::unavailable("The session is not attached to pi-deputy's engine. Try /reload.");
        self.by_id.get(id).map(|session| session.clone()).ok_or_else(missing)
    }

    pub(in crate::engine) fn all(&self) -> Vec<Arc<Session>> {
        self.by_id.iter().map(|session| session.clone()).collect()
    }

    /// Where the pi sessions that this process has opened keep their files.
    pub fn folders(&self) -> HashSet<PathBuf> {
        self.by_id.iter().filter(|session| session.id != COMMAND_LINE).map(|session| session.folder.clone()).collect()
    }

    pub(in crate::engine) fn of_caller(&self, caller: &Caller) -> Result<Arc<Session>, Refusal> {
        let (id, cwd) = (self.owner_name.clone(), caller.cwd.clone());
        let anonymous = || Ok(self.open(SessionInfo { id, cwd, file: None, has_ui: false, is_terminal: false }));
        caller.session.as_deref().map_or_else(anonymous, |id| self.get(id))
    }

    /// Returns its id.
    pub async fn open_for_command_line(&self, cwd: &Path) -> String {
        let info =
            SessionInfo { id: COMMAND_LINE.into(), cwd: cwd.to_owned(), file: None, has_ui: false, is_terminal: false };
        let session = self.open(info);
        if Journal::exists_in(&session.folder) {
            Recorder::up_to_date(&session).await;
        }
        session.id.clone()
    }

    fn open(&self, info: SessionInfo) -> Arc<Session> {
        let new = Session::new(info, self.home.clone(), self.host.clone(), self.owner_name.clone());
        self.by_id.entry(new.id.clone()).or_insert_with(|| Arc::new(new)).clone()
    }

    /// Tells whether anything can be due to the session before it starts a run. If so, [`Self::recover`] comes next.
    /// The first `collect` must be `Opening`, with the marks of all the session's entries.
    pub fn attach(&self, info: SessionInfo) -> bool {
        self.host.session_attached(&info);
        let session = self.open(info.clone());
        let others: Vec<_> = self.all().into_iter().filter(|other| other.id != info.id).collect();
        let count: usize = others.iter().map(|other| other.state().runs.live().count()).sum();
        // A session shows only its own runs, and those of the one before it go on spending.
        if info.has_ui && count > 0 {
            let runs = text::count(count, "run");
            let text =
                format!("Still at work for other sessions: {runs}. /resume goes back there, to watch or stop them.");
            self.host.signal(Signal::Notice { text });
        }
        let has_files = Journal::exists_in(&session.folder)
            || info.has_ui && !files::list(&self.home.unsaved(&info.cwd)).is_empty();
        let mut state = session.state();
        (state.info, state.is_attached) = (info, true);
        state.deliveries.forget_entries();
        has_files || !others.is_empty() || state.runs.iter().next().is_some()
    }

    /// Reads the session's journal, and for a user, those of the sessions in its folder that were never saved.
    pub async fn recover(&self, id: &str) {
        #[derive(Deserialize)]
        struct Marker {
            session: SessionInfo,
        }
        let Ok(current) = self.get(id) else { return };
        let info = current.info();
        let markers = if info.has_ui { files::list(&self.home.unsaved(&info.cwd)) } else { Vec::new() };
        for Marker { session } in markers.iter().filter_map(|path| files::read_json(path)) {
            let session = self.open(session);
            match session.is_saved() {
                true => Recorder::open(&session).await.record_deliveries(),
                false => Recorder::up_to_date(&session).await.record_deliveries(),
            }
        }
        Recorder::up_to_date(&current).await;
    }

    /// Does the file work that `collect` leaves undone.
    pub async fn sync(&self) {
        for session in self.all().iter().filter(|session| needs_sync(&session.state())) {
            Recorder::up_to_date(session).await.record_deliveries();
        }
    }

    /// The session's runs go on, and their results wait for it.
    pub fn detach(&self, id: &str) {
        if let Ok(session) = self.get(id) {
            let mut state = session.state();
            (state.is_attached, state.presence) = (false, None);
        }
    }

    pub fn send_to_background(&self, id: &str) {
        self.get(id).iter().for_each(|session| session.state().runs.send_to_background());
    }

    /// Wakes the parent with `message` after `wait`, unless it has made a request by then.
    pub fn remind(&self, id: &str, message: String, wait: Duration) {
        if let Ok(session) = self.get(id) {
            session.state().deliveries.reminder = Some((std::time::Instant::now() + wait, message));
        }
    }

    /// Stops the session's runs on a controller's tasks, and keeps their results from waking it.
    pub fn pause_tasks(&self, id: &str, cause: &str) {
        self.get(id).iter().for_each(|session| session.state().pause_tasks(cause));
    }

    /// What the session's runs have spent on other things than a controller's tasks.
    pub fn spent_beside_tasks(&self, id: &str) -> Spend {
        let Ok(session) = self.get(id) else { return Spend::default() };
        session.state().runs.iter().filter(|run| run.spec.assignment.is_none()).map(Run::spent).sum()
    }

    /// The latest attempt of each ended run.
    pub fn finished(&self, id: &str) -> Vec<Arc<Finished>> {
        let Ok(session) = self.get(id) else { return Vec::new() };
        session.state().runs.iter().filter_map(Run::finished).cloned().collect()
    }

    pub fn collect(&self, id: &str, moment: Moment, marks: Vec<Mark>) -> Collected {
        let Ok(session) = self.get(id) else { return Collected::default() };
        let (mut collected, info) = {
            let SessionState { runs, deliveries, info, .. } = &mut *session.state();
            marks.into_iter().for_each(|mark| deliveries.saw(mark, id, runs));
            (deliveries.collect(moment, runs), info.clone())
        };
        let all = self.all();
        if info.has_ui && moment != Moment::Opening {
            collected.orphaned_results = all.iter().flat_map(|other| take_if_orphaned(other, &info)).collect();
        } else if info.has_ui && all.len() > 1 {
            // pi draws a session only after it has started, so orphaned results have to wait for the next call.
            collected.ask_again_in = Some(Duration::ZERO);
        }
        Collected { needs_sync: all.iter().any(|session| needs_sync(&session.state())), ..collected }
    }

    /// Oldest first, with those of other processes.
    pub async fn runs(&self, id: &str) -> Vec<RunView> {
        let Ok(session) = self.get(id) else { return Vec::new() };
        Recorder::up_to_date(&session).await;
        session.state().runs.iter().map(board::view).collect()
    }

    /// The starts of the tasks of the session's last few runs.
    pub fn latest_tasks(&self, id: &str) -> Vec<String> {
        let Ok(session) = self.get(id) else { return Vec::new() };
        let state = session.state();
        state
            .runs
            .iter()
            .rev()
            .take(COMPARED_TASKS)
            .map(|run| text::head(&run.spec.task, COMPARED_CHARS).to_owned())
            .collect()
    }

    /// Whether a run that is not the controller's has had a worktree.
    pub fn has_had_worktree(&self, id: &str) -> bool {
        let has_one = |run: &Run| run.spec.own_copy().is_some() && run.spec.assignment.is_none();
        self.get(id).is_ok_and(|session| session.state().runs.iter().any(has_one))
    }

    pub fn board(&self, id: &str) -> Board {
        self.get(id).map(|session| board::of(&session.state().runs)).unwrap_or_default()
    }
}

fn needs_sync(state: &SessionState) -> bool {
    !state.deliveries.unrecorded.is_empty() || state.is_attached && state.awaits_other_processes()
}

/// The results of a session in the same folder that was left before pi saved it, and so can never be resumed.
fn take_if_orphaned(session: &Session, current: &SessionInfo) -> Vec<Arc<Finished>> {
    let is_left =
        |state: &SessionState| !state.is_attached && !state.deliveries.is_empty() && state.info.cwd == current.cwd;
    let is_left = is_left(&session.state());
    if is_left && !session.is_saved() { session.state().deliveries.take_all() } else { Vec::new() }
}
