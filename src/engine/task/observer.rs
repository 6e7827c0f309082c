//! For an entry point that keeps its own record of a run, whoever steers or stops it.

use crate::run::{Event, Outcome};

/// Its methods are called under the engine's locks, so they must not call the engine.
pub trait RunObserver: Send + Sync + std::fmt::Debug {
    /// An attempt has left the queue, and its worker is about to get `prompt`.
    fn began(&self, prompt: &str);

    fn heard(&self, events: &[Event]);

    /// Before the outcome is journaled. With `goes_on` another attempt follows at once, for an unread message.
    /// Tells whether the result may wake the parent.
    fn ended(&self, outcome: &mut Outcome, goes_on: bool) -> bool;
}
