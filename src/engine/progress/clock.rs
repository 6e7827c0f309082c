//! A stopwatch for a run.

use std::time::Duration;

use tokio::time::Instant;

use crate::supervisor::suspension;

/// Counts only the time in which the worker can work: not in the queue, during a dialog or while pi is suspended.
#[derive(Default)]
pub struct Clock {
    counted: Duration,
    since: Option<Instant>,
}

impl Clock {
    pub fn start(&mut self) {
        self.since.get_or_insert_with(suspension::now);
    }

    pub fn stop(&mut self) {
        (self.counted, self.since) = (self.elapsed(), None);
    }

    pub fn add(&mut self, time: Duration) {
        self.counted += time;
    }

    pub fn elapsed(&self) -> Duration {
        self.counted + self.since.map_or(Duration::ZERO, |since| suspension::now().saturating_duration_since(since))
    }
}
