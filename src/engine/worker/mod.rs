//! The kinds of worker, and what joins one to its run task: commands down, events up. A worker starts by being polled,
//! and its future ends only when all that it started is gone.

pub(super) mod connection;
pub(super) mod pi_session;
pub(super) mod process;
#[cfg(test)]
pub(super) mod scripted;
pub(super) mod shell;

use tokio::sync::mpsc;

use super::{Engine, Submission};
use crate::dialect::Verdict;
use crate::harness::{Cli, Setup};
use crate::run::{Ending, Event, Permission, RunKey};
use crate::store::files;
use crate::store::resumable::Resumable;

/// A slow run task holds its worker back instead of letting events pile up.
const BATCHES_IN_FLIGHT: usize = 1;

/// Set for every child. A pi that finds it registers none of our tools, so runs cannot start runs.
pub const CHILD_MARKER: &str = "PI_DEPUTY_RUN";

/// Goes before a message to a CLI, which would take a leading `/` for a command.
pub const MESSAGE_FRAME: &str = "A message from the agent that gave you this task:\n\n";
/// A CLI takes no budget of nothing.
const LEAST_BUDGET_USD: f64 = 0.0001;

pub fn framed(message: &str) -> String {
    format!("{MESSAGE_FRAME}{message}")
}

/// What does a run's work.
#[derive(Clone, Debug)]
pub enum Worker {
    /// Another vendor's CLI.
    Cli(Cli),
    /// A controller's agent in a pi process of its own, with pi's own permissions.
    PiProcess(Cli),
    /// The harness `pi`: a pi session in this process, held to a tier.
    PiHarness(Cli),
    /// A pi session in this process, with pi's own permissions.
    Subagent,
    #[cfg(test)]
    Scripted(scripted::Script),
}

impl Worker {
    pub fn for_harness(cli: Cli) -> Self {
        if cli.program.is_some() { Self::Cli(cli) } else { Self::PiHarness(cli) }
    }

    /// Its abilities and settings, if it has any.
    pub fn cli(&self) -> Option<&Cli> {
        match self {
            Self::Cli(cli) | Self::PiProcess(cli) | Self::PiHarness(cli) => Some(cli),
            _ => None,
        }
    }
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

impl Engine {
    pub(super) async fn work(&self, key: &RunKey, submission: &Submission, link: Link) {
        match &submission.options.worker {
            Worker::Cli(cli) | Worker::PiProcess(cli) => self.work_as_process(key, cli, submission, link).await,
            Worker::PiHarness(_) | Worker::Subagent => self.work_as_subagent(key, submission, link).await,
            #[cfg(test)]
            Worker::Scripted(script) => {
                let _ = script.send(scripted::Attempt { key: key.clone(), prompt: submission.prompt.clone(), link });
            }
        }
    }

    async fn work_as_process(&self, key: &RunKey, cli: &Cli, submission: &Submission, mut link: Link) {
        let Submission { spec, prompt, options, .. } = submission;
        let worked = async {
            let ours = Some(self.claim_ownership()).filter(|folder| files::has_room(folder));
            let scratch = ours.map_or_else(tempfile::tempdir, tempfile::tempdir_in);
            let scratch = scratch.map_err(|error| format!("Cannot create a temporary folder: {error}."))?;
            let mut env = options.env.clone();
            env.extend(cli.settings.env.clone().into_iter().chain([(CHILD_MARKER.into(), key.id.to_string())]));
            let left = options
                .session_budget_usd
                .map(|cap| self.left_of_session_budget(&key.session, cap).max(LEAST_BUDGET_USD));
            let setup = Setup {
                cli,
                spec,
                // Without a tier it is a controller's agent, which has pi's own permissions.
                permission: spec.permission().unwrap_or(Permission::Danger),
                prompt,
                env: &env,
                loads_project_config: options.loads_project_config,
                readable: &options.readable,
                budget_usd: spec.budget_usd.into_iter().chain(left).reduce(f64::min),
                spent_usd: spec.resume.as_ref().and_then(|session| Resumable::load(&self.home, session)?.spent_usd),
                scratch: scratch.path(),
            };
            process::work(&setup, &mut link).await
        };
        if let Err(cause) = worked.await {
            link.emit(vec![Event::Ended(Ending::error(cause))]).await;
        }
    }
}
