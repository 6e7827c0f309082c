//! The calls in progress, which the host cancels by their ids.

use std::sync::Arc;

use dashmap::DashMap;
use tokio_util::sync::CancellationToken;

use crate::run::Refusal;

#[derive(Clone, Default)]
pub struct Cancellations(Arc<DashMap<String, CancellationToken>>);

/// One call's entry. It can be cancelled until this is dropped.
pub struct Cancellation {
    all: Cancellations,
    id: String,
    pub token: CancellationToken,
}

impl Cancellations {
    pub fn open(&self, id: &str) -> Cancellation {
        Cancellation { all: self.clone(), id: id.to_owned(), token: self.0.entry(id.to_owned()).or_default().clone() }
    }

    pub fn cancel(&self, id: &str) {
        self.0.get(id).inspect(|token| token.cancel());
    }

    pub fn cancel_all(&self) {
        self.0.iter().for_each(|token| token.cancel());
    }
}

impl Cancellation {
    /// Gives up on `work` if the call is cancelled first.
    pub async fn interrupts<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        self.token.run_until_cancelled(work).await.unwrap_or_else(|| Err(Refusal::cancelled()))
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.all.0.remove(&self.id);
    }
}
