//! A model makes several calls at once, and means them in order: the first subagent is `a1`, and a message comes before
//! the stop that follows it. So those calls take turns, in the order in which they arrive.

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Holds the receiver that resolves when the most recent turn is dropped.
#[derive(Default)]
pub struct Turns(Mutex<Option<oneshot::Receiver<()>>>);

/// The next call goes ahead when this is dropped. `subagent` holds it through planning, dialogs included, so that ids
/// follow the order of the calls. The others drop it before they wait for a person or a run.
pub struct Turn {
    _end: oneshot::Sender<()>,
}

impl Turns {
    /// Takes a place in the line now, and returns the wait for it.
    pub fn join(&self) -> impl Future<Output = Turn> + use<> {
        let (_end, ended) = oneshot::channel();
        let before = self.0.lock().replace(ended);
        async {
            if let Some(before) = before {
                let _ = before.await;
            }
            Turn { _end }
        }
    }
}
