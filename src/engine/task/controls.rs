//! The messages and stops that come for a run.

use tokio::sync::mpsc;

use crate::engine::session::Control;
use crate::run::Ending;

pub struct Controls {
    receiver: mpsc::UnboundedReceiver<Control>,
    /// The first stop that this attempt has had.
    pub stop: Option<Ending>,
    /// All the messages that it has had.
    pub messages: Vec<String>,
}

impl Controls {
    pub fn new() -> (mpsc::UnboundedSender<Control>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Self { receiver, stop: None, messages: Vec::new() })
    }

    /// Awaits `step`, unless a control comes first.
    pub async fn until<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Control> {
        tokio::select! {
            biased;
            Some(control) = self.receiver.recv() => Err(self.noted(control)),
            done = step => Ok(done),
        }
    }

    /// One that has come already.
    pub fn next_pending(&mut self) -> Option<Control> {
        self.receiver.try_recv().ok().map(|control| self.noted(control))
    }

    pub fn begin_attempt(&mut self) {
        (self.stop, self.messages) = Default::default();
    }

    fn noted(&mut self, control: Control) -> Control {
        match &control {
            Control::Steer(message) => self.messages.push(message.clone()),
            Control::Stop(reason, cause) => _ = self.stop.get_or_insert(Ending::Failed(*reason, cause.clone())),
        }
        control
    }
}
