//! The worker of the engine's own tests. It hands each attempt to the test, which plays the worker's part.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Command, Link};
use crate::run::{Ending, Event, RunKey, Tokens, Usage};

pub type Script = mpsc::UnboundedSender<Attempt>;

/// It is over when this is dropped.
pub struct Attempt {
    pub key: RunKey,
    pub prompt: Arc<str>,
    pub link: Link,
}

pub fn spending(usd: f64) -> Event {
    Event::Usage(Usage { model: None, tokens: Tokens { input: 1, ..Tokens::default() }, usd: Some(usd), turns: 1 })
}

impl Attempt {
    pub async fn begin(&self) {
        self.link.emit(vec![Event::SessionStarted { id: format!("session-of-{}", self.key.id), model: None }]).await;
    }

    /// Gives its answer and its cost together, as a harness does that tells its cost only at the end.
    pub async fn answer(self, usd: f64) {
        self.link.emit(vec![Event::Text("Done".into()), Event::Ended(Ending::Completed), spending(usd)]).await;
    }

    /// The steering messages that have come since the last call, or `None` if it was told to stop.
    pub fn orders(&mut self) -> Option<Vec<String>> {
        let mut messages = Vec::new();
        while let Ok(command) = self.link.commands.try_recv() {
            match command {
                Command::Steer(message) => messages.push(message),
                Command::Stop => return None,
                Command::Answer { .. } => {}
            }
        }
        Some(messages)
    }
}
