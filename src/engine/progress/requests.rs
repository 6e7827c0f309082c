//! How a worker's requests to its model are going.

use jiff::ZonedDateTime;

use crate::run::{Failure, FailureKind, Quota, Trouble};

#[derive(Default)]
pub struct Requests {
    has_answered: bool,
    /// Of the latest request, if it failed and the cause is of a known kind.
    failure: Option<Failure>,
    /// The worker's words on its latest retry, until a request succeeds.
    retry: Option<String>,
    quotas: Vec<Quota>,
}

impl Requests {
    pub fn answered(&mut self) {
        (self.has_answered, self.failure, self.retry) = (true, None, None);
    }

    /// A worker may tell of one limit several times, and not always with as much detail.
    pub fn failed(&mut self, trouble: Option<Trouble>) {
        let latest = trouble.map(|trouble| trouble.seen_at(&ZonedDateTime::now()));
        self.failure = match (self.failure, latest) {
            (Some(earlier), Some(Failure { kind: FailureKind::NoAnswer, .. })) => Some(earlier),
            (
                Some(limit @ Failure { kind: FailureKind::UsageLimit, .. }),
                Some(Failure { kind: FailureKind::UsageLimit | FailureKind::RateLimit, resets_at }),
            ) => Some(Failure { resets_at: limit.resets_at.or(resets_at), ..limit }),
            _ => latest,
        };
    }

    pub fn know(&mut self, failure: Failure) {
        *self = Self { failure: Some(failure), ..Self::default() };
    }

    pub fn retries(&mut self, words: String) {
        self.retry = Some(words);
    }

    pub fn set_quotas(&mut self, quotas: Vec<Quota>) {
        self.quotas.retain(|known| quotas.iter().all(|quota| quota.window != known.window));
        self.quotas.extend(quotas);
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// A quota that is used up tells the reset more exactly than a message does.
    pub fn failure(&self) -> Option<Failure> {
        let (failure, used_up) = (self.failure?, self.quotas.iter().filter(|quota| quota.used_percent >= 100.0));
        let exact =
            used_up.filter_map(|quota| quota.resets_at).max().filter(|_| failure.kind == FailureKind::UsageLimit);
        Some(Failure { resets_at: exact.or(failure.resets_at), ..failure })
    }

    /// Such as `retrying (overloaded) 2/10: 529 Overloaded`.
    pub fn retry(&self) -> Option<String> {
        let kind = self.failure().map(|failure| format!(" ({failure})")).unwrap_or_default();
        Some(format!("retrying{kind} {}", self.retry.as_ref()?))
    }

    pub fn quotas(&self) -> &[Quota] {
        &self.quotas
    }
}
