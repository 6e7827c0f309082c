//! The debug log. The terminal belongs to pi, so `tracing` output and panics go to a file or nowhere.

use std::path::Path;
use std::sync::{Arc, Once};

use super::files;

/// Takes effect once per process.
pub fn start(path: Option<&Path>) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        if !cfg!(test) {
            std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "panicked")));
        }
        if let Some(Ok(file)) = path.map(files::open_appending) {
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(Arc::new(file));
            let _ = log.log_internal_errors(false).try_init();
        }
    });
}
