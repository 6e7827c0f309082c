//! What a worker is given: its orders, and a link to the run's task. Commands go down the link, and events up.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::blocked_write::BlockedWrites;
use crate::dialect::Verdict;
use crate::run::{Ending, Env, Event, Price, RunKey, RunSpec, ShellPolicy};
use crate::store::Home;
use crate::supervisor::sandbox::Sandbox;

/// A slow run task holds its worker back instead of letting events pile up.
const BATCHES_IN_FLIGHT: usize = 1;

/// Set for every child. A pi that finds it registers none of our tools, so runs cannot start runs.
pub const CHILD_MARKER: &str = "PI_DEPUTY_RUN";

/// One attempt, at the moment when it leaves the queue.
pub struct Orders<'a> {
    pub key: &'a RunKey,
    pub spec: &'a RunSpec,
    pub prompt: &'a str,
    pub env: Env,
    pub loads_project_config: bool,
    /// As it was asked for. With [`ShellPolicy::Sandbox`], the machine may still have none.
    pub shell: ShellPolicy,
    pub sandbox_writable: &'a [String],
    /// Patterns for the project's files from which some harness would run commands.
    pub executable_files: Vec<String>,
    /// For the whole of a CLI, or for each command of a worker on pi. The worker sets it as it starts.
    pub sandbox: Option<Sandbox>,
    /// Folders outside the workspace that the run must be able to read.
    pub readable: &'a [PathBuf],
    /// The run's own budget, or what is left of its session's if that is less.
    pub budget_usd: Option<f64>,
    /// What the session that is resumed has cost so far.
    pub spent_usd: Option<f64>,
    pub time_left: Option<Duration>,
    pub home: &'a Home,
    /// Holds the files of the parent session.
    pub session_folder: &'a Path,
    /// Holds this process's temporary files.
    pub scratch: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Steer(String),
    Answer {
        request_id: String,
        verdict: Verdict,
    },
    Stop,
    /// For a worker that holds a budget by itself.
    Price {
        model: String,
        price: Price,
    },
}

pub struct Link {
    pub commands: mpsc::UnboundedReceiver<Command>,
    events: mpsc::Sender<Vec<Event>>,
    /// For a worker in a sandbox.
    pub(super) blocked_writes: Option<Mutex<BlockedWrites>>,
}

impl Link {
    pub fn new() -> (Self, mpsc::UnboundedSender<Command>, mpsc::Receiver<Vec<Event>>) {
        let ((command_sender, commands), (events, batches)) =
            (mpsc::unbounded_channel(), mpsc::channel(BATCHES_IN_FLIGHT));
        (Self { commands, events, blocked_writes: None }, command_sender, batches)
    }

    /// The error means that the worker could not be started.
    pub(super) async fn fail_unless(&self, started: Result<(), String>) {
        self.emit(started.err().map(|cause| Event::Ended(Ending::error(cause))).into_iter().collect()).await;
    }

    pub async fn emit(&self, mut events: Vec<Event>) {
        let denials = self.blocked_writes.as_ref().map(|blocked| blocked.lock().denials(&events));
        events.extend(denials.into_iter().flatten());
        if !events.is_empty() {
            let _ = self.events.send(events).await;
        }
    }
}
