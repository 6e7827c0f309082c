//! Wire formats. A dialect turns a line into events and bytes to send back; it does no I/O and reads no clock.

pub mod acp;
mod amp;
mod claude;
mod codex;
mod codex_server;
pub mod json;
mod opencode;
pub mod pi;
mod pi_rpc;
mod refused_access;
mod rpc;
#[cfg(test)]
mod tests;
pub mod trouble;

pub use amp::AmpStream;
pub use claude::ClaudeStream;
pub use codex::CodexExec;
pub use codex_server::CodexServer;
pub use opencode::{OpenCodeRun, is_opencode_denial, opencode_retry};
pub use pi_rpc::PiRpc;
pub use refused_access::refusing_lines;

use crate::run::{Ending, Event};

#[derive(Debug, Default)]
pub struct Effects {
    pub events: Vec<Event>,
    /// For the worker's stdin.
    pub bytes: Vec<u8>,
    pub close_input: bool,
    /// The CLI must be ended at once, and nothing more that it says counts.
    pub is_abandoned: bool,
    /// The CLI waits out a rate limit, and does not say for how long.
    pub backs_off: bool,
}

impl Effects {
    /// Adds a piece of text. Consecutive pieces become one event.
    fn text(&mut self, piece: &str) {
        match self.events.last_mut() {
            Some(Event::Text(text)) => text.push_str(piece),
            _ => self.events.push(Event::Text(piece.to_owned())),
        }
    }

    fn end(&mut self, ending: Ending) {
        self.events.push(Event::Ended(ending));
        self.close_input = true;
    }

    fn abandon(&mut self, ending: Ending) {
        self.end(ending);
        self.is_abandoned = true;
    }

    fn send(&mut self, message: &serde_json::Value) {
        self.bytes.extend(format!("{message}\n").as_bytes());
    }
}

/// The answer to a permission request; a denial says why.
pub type Verdict = Result<(), String>;

/// A step of the protocol that the CLI has not answered yet, and how long to wait for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    pub name: &'static str,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// The answer is due soon, whatever else the CLI prints meanwhile.
    Handshake,
    /// The wait starts again whenever the CLI prints something.
    WhileTalking,
    /// No limit: a tool is running, or a person is being asked.
    Open,
}

/// Calls come in this order: `open`, any number of the others, `close`.
pub trait Dialect: Send {
    /// By default, the plain prompt is the CLI's whole input.
    fn open(&mut self, prompt: &str, out: &mut Effects) {
        out.bytes.extend(prompt.as_bytes());
        out.close_input = true;
    }

    /// One line of stdout. An event of unknown type is ignored; an error means that the line could not be read.
    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()>;

    fn stderr_line(&mut self, _line: &str, _out: &mut Effects) {}

    /// One line that the CLI added to its own session log.
    fn log_line(&mut self, _line: &str, _out: &mut Effects) {}

    fn answer(&mut self, _request_id: &str, _verdict: Verdict, _out: &mut Effects) {}

    /// Sends nothing if the format has no way to, or the turn is over.
    fn steer(&mut self, _message: &str, _out: &mut Effects) {}

    fn stage(&self) -> Option<Stage> {
        None
    }

    /// Asks the CLI to wind up. Sends nothing if the format has no way to.
    fn interrupt(&mut self, _out: &mut Effects) {}

    /// All output has been read.
    fn close(&mut self, _out: &mut Effects) {}
}

fn wrong_session(title: &str, wanted: &str, began: &str) -> Ending {
    Ending::error(format!("{title} did not resume {wanted} but began {began}."))
}
