//! What joins a run task to its worker: commands down, events up. A worker starts by being polled, and its future
//! ends only when all that it started is gone.

pub(super) mod connection;
pub(super) mod pi_session;
pub(super) mod process;
pub(super) mod shell;

use tokio::sync::mpsc;

use super::{Engine, Submission};
use crate::dialect::Verdict;
use crate::harness::Setup;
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
    pub(super) async fn work(&self, key: &RunKey, submission: &Submission, mut link: Link) {
        let Submission { spec, prompt, options, .. } = submission;
        let Some(cli) = options.cli.as_ref().filter(|cli| cli.program.is_some()) else {
            return self.work_as_subagent(key, submission, link).await;
        };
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
