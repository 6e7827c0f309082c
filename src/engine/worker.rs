//! What joins a run task to its worker: commands down, events up. A worker starts by being polled, and its future
//! ends only when all that it started is gone.

use tokio::sync::mpsc;

use crate::dialect::Verdict;
use crate::run::Event;

/// A slow run task holds its worker back instead of letting events pile up.
const BATCHES_IN_FLIGHT: usize = 1;

/// Set for every child. A pi that finds it registers none of our tools, so runs cannot start runs.
pub const CHILD_MARKER: &str = "PI_DEPUTY_RUN";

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
