//! The engine: pool → run task → journal → outbox → pi. There is one per process, and sessions attach to it.
//!
//! One task owns each run ([`task`]) and drives its worker. Everything else reaches the run through its parent
//! [`session::Session`], whose lock orders submitting, steering, ending and delivering.

mod caller;
mod host;
mod models;
mod pool;
mod report;
mod runs;
mod session;
mod submission;
mod task;
#[cfg(test)]
mod tests;
mod trust;
mod view;
mod worker;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;

pub use caller::{Call, Caller};
use dashmap::DashMap;
#[cfg(test)]
pub use host::ListedPrice;
pub use host::{Signal, fits_a_dialog};
pub use models::{Models, thinking_level};
use parking_lot::Mutex;
pub use report::{CommandDefinition, Report, ToolDefinition};
pub use runs::{Messaged, Stopped};
pub use session::SessionInfo;
pub use session::delivery::Mark;
pub use session::ledger::Charge;
pub use session::outbox::{Delivery, Moment};
pub use submission::{Submission, WorkerOptions, isolated, isolation_notice, pi_runs_at_once};
pub use task::observer::RunObserver;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use trust::TrustFacts;
pub use view::{Board, RunView};
pub use worker::pi_session::{READING_TOOLS, SubagentReport};
pub use worker::shell::ShellCommand;
#[cfg(test)]
pub use worker::shell::ShellExit;
pub use worker::{CHILD_MARKER, Worker};

use crate::run::{Refusal, RunKey};
use crate::store::Home;
use crate::store::lock::Owner;
use crate::store::settings::{Settings, SettingsFile};

pub struct Engine {
    pub home: Home,
    pub host: host::Host,
    pool: pool::Pool,
    edits: task::edits::Edits,
    trust: trust::Decisions,
    subagents: worker::pi_session::Subagents,
    sessions: DashMap<String, Arc<Mutex<session::Session>>>,
    calls: DashMap<String, CancellationToken>,
    /// Runs whose views are due to be published.
    changed: Mutex<BTreeSet<RunKey>>,
    tasks: TaskTracker,
    owner_name: String,
    /// Claimed by the first run, so that a pi which delegates nothing writes nothing.
    owner: Mutex<Option<Owner>>,
}

impl Engine {
    pub fn new(agent_dir: PathBuf, listener: impl Fn(Signal) + Send + Sync + 'static) -> Arc<Self> {
        let home = Home::new(agent_dir);
        Arc::new(Self {
            host: host::Host::new(listener),
            pool: pool::Pool::new(home.slots()),
            home,
            edits: task::edits::Edits::default(),
            trust: trust::Decisions::default(),
            subagents: worker::pi_session::Subagents::default(),
            sessions: DashMap::new(),
            calls: DashMap::new(),
            changed: Mutex::default(),
            tasks: TaskTracker::new(),
            owner_name: Owner::new_name(),
            owner: Mutex::default(),
        })
    }

    /// For work that pi should not quit in the middle of.
    pub async fn before_quitting<T>(&self, work: impl Future<Output = T>) -> T {
        self.tasks.track_future(work).await
    }

    /// In all pi processes.
    pub fn harness_runs(&self) -> usize {
        self.pool.harness_runs()
    }

    pub fn settings(&self) -> Result<Settings, Refusal> {
        SettingsFile::load(&self.home.settings()).map(|file| file.settings()).map_err(Refusal::unavailable)
    }

    fn session(&self, id: &str) -> Option<Arc<Mutex<session::Session>>> {
        self.sessions.get(id).map(|session| session.clone())
    }

    fn all_sessions(&self) -> Vec<Arc<Mutex<session::Session>>> {
        self.sessions.iter().map(|session| session.clone()).collect()
    }

    fn open_session(&self, info: SessionInfo) -> Arc<Mutex<session::Session>> {
        let entry = self.sessions.entry(info.id.clone());
        let new = || session::Session::new(info, self.home.clone(), self.owner_name.clone());
        entry.or_insert_with(|| Arc::new(Mutex::new(new()))).clone()
    }

    /// Shows other pi processes that our runs are alive. Returns the folder for scratch files.
    fn claim_ownership(&self) -> PathBuf {
        let mut owner = self.owner.lock();
        if !owner.as_ref().is_some_and(|owner| owner.scratch().exists()) {
            *owner = None;
            let claimed = Owner::claim(&self.home.owners(), &self.owner_name);
            *owner = claimed.inspect_err(|error| tracing::warn!(%error, "cannot claim ownership")).ok();
        }
        owner.as_ref().map_or_else(std::env::temp_dir, |owner| owner.scratch().to_owned())
    }
}

/// For a `select!` branch that may be absent.
async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Turns a panic into an error, so that it fails one run or one call and never pi.
pub async fn contained<T>(work: impl Future<Output = T>) -> Result<T, String> {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| match std::panic::catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let text = text.unwrap_or("no message");
            Poll::Ready(Err(format!("pi-deputy hit a bug ({text}). Please report it, with a log from PI_DEPUTY_LOG.")))
        }
    })
    .await
}
