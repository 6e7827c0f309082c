//! The addon's exports. This is the only Rust that knows of napi; it converts and decides nothing.

pub mod agent;
mod convert;
pub mod pi_engine;
pub mod program;
pub mod public;
mod shell;
#[cfg(test)]
mod typings;

use napi_derive::napi;

use self::convert::Plain;
use crate::app::{self, Catalog};

/// For `npm/addon.cjs`, which refuses an addon of another version than its own.
#[napi(catch_unwind, skip_typescript)]
pub fn version() -> &'static str {
    env!("CARGO_PKG_VERSION")
}

/// What the shim needs before a session has started.
#[napi(catch_unwind)]
pub fn catalog() -> Plain<Catalog> {
    Plain(app::catalog())
}
