//! What a worker is given: its orders, and a link to the run's task. Commands go down the link, and events up.

use std::path::{Path, PathBuf};

use tokio::sync::mpsc;

use crate::dialect::Verdict;
use crate::run::{Env, Event, RunKey, RunSpec, ShellPolicy};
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
    /// For the whole of a CLI, or for each command of a worker on pi.
    pub sandbox: Option<Sandbox>,
    /// Folders outside the workspace that the run must be able to read.
    pub readable: &'a [PathBuf],
    /// The run's own budget, or what is left of its session's if that is less.
    pub budget_usd: Option<f64>,
    pub home: &'a Home,
    /// Holds the files of the parent session.
    pub session_folder: &'a Path,
    /// Holds this process's temporary files.
    pub scratch: PathBuf,
}

pub enum Command {
    Steer(String),
    Answer { request_id: String, verdict: Verdict },
    Stop,
}

pub struct Link {
    pub commands: mpsc::UnboundedReceiver<Command>,
    events: mpsc::Sender<Vec<Event>>,
}

impl Link {
    pub fn new() -> (Self, mpsc::UnboundedSender<Command>, mpsc::Receiver<Vec<Event>>) {
        let ((command_sender, commands), (events, batches)) =
            (mpsc::unbounded_channel(), mpsc::channel(BATCHES_IN_FLIGHT));
        (Self { commands, events }, command_sender, batches)
    }

    pub async fn emit(&self, events: Vec<Event>) {
        if !events.is_empty() {
            let _ = self.events.send(events).await;
        }
    }
}
