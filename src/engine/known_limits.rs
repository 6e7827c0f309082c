//! The usage limits that runs of this process have met, so that the runs behind them need not meet them too.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::run::{Failure, FailureKind};

/// By the worker's name, each with the time at which it was met.
#[derive(Default)]
pub struct KnownLimits(Mutex<HashMap<String, (Failure, Instant)>>);

impl KnownLimits {
    /// `failure` is how a worker has just ended. Anything but a usage limit shows that there is none now.
    pub fn learn(&self, worker: String, failure: Option<Failure>) {
        match failure.filter(|failure| failure.kind == FailureKind::UsageLimit) {
            Some(limit) => self.0.lock().insert(worker, (limit, Instant::now())),
            None => self.0.lock().remove(&worker),
        };
    }

    /// A limit that has not reset, and when it was met.
    pub fn on(&self, worker: &str) -> Option<(Failure, Instant)> {
        self.0.lock().get(worker).copied().filter(|(limit, _)| limit.resets_at.is_none_or(|at| at > Timestamp::now()))
    }
}
