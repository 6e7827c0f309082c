//! The worker of the Rust tests. It hands each attempt to the test, which plays the worker's part.

use std::cell::RefCell;

use tokio::sync::mpsc;

use super::orders::{Command, Link, Orders};
use crate::run::{Ending, Event, RunId, RunKey, RunSpec, Tokens, Usage};

pub type Script = mpsc::UnboundedSender<Attempt>;

thread_local! {
    /// Takes the place of every worker that is planned on the test's thread.
    pub static SCRIPT: RefCell<Option<Script>> = const { RefCell::new(None) };
}

/// It is over when this is dropped.
pub struct Attempt {
    pub key: RunKey,
    pub spec: RunSpec,
    pub prompt: String,
    pub link: Link,
    session: String,
}

pub(super) fn hand_over(script: &Script, orders: &Orders, link: Link) {
    let session = orders.spec.resume.clone().unwrap_or_else(|| new_session(orders));
    let attempt =
        Attempt { key: orders.key.clone(), spec: orders.spec.clone(), prompt: orders.prompt.into(), link, session };
    assert!(script.send(attempt).is_ok(), "nobody plays the worker");
}

/// A subagent's session is known by its file, and a harness's by an id.
fn new_session(orders: &Orders) -> String {
    let id = session_of(orders.key.id);
    let file = orders.session_folder.join(&id);
    std::fs::write(&file, "").unwrap();
    if orders.spec.is_subagent() { file.to_string_lossy().into() } else { id }
}

pub fn session_of(run: RunId) -> String {
    uuid::Uuid::from_u128(run.0.into()).to_string()
}

pub fn spending(usd: f64) -> Event {
    Event::Usage(Usage { model: None, tokens: Tokens { input: 1, ..Tokens::default() }, usd: Some(usd), turns: 1 })
}

impl Attempt {
    pub async fn begin(&self) {
        self.link.emit(vec![Event::SessionStarted { id: self.session.clone(), model: None }]).await;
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
                Command::Answer { .. } | Command::Price { .. } => {}
            }
        }
        Some(messages)
    }
}
