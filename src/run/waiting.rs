//! Two ways of waiting for a future that several layers need.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

/// For a `select!` branch that may be absent.
pub async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Turns a panic into an error, so that it fails one run or one call and never pi.
pub async fn contained<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!(
            "pi-deputy hit a bug ({}). Please report it, with a log from PI_DEPUTY_LOG.",
            text.unwrap_or("no message")
        )
    })
}
