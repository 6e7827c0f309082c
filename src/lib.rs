//! The native half of pi-deputy. `docs/architecture.md` has the theory of operation.
//!
//! The modules are listed in their layers' order: each may use only those after it. Those that stand together are
//! peers, and do not use each other.

pub mod binding;

#[cfg(any(fuzzing, test))]
pub mod fuzzing;

mod app;

mod controller;
mod delegate;
mod subagent;

mod render;

mod plan;

mod engine;

mod worker;

mod host;

mod harness;

mod dialect;

mod workspace;

mod supervisor;

mod store;

mod run;

#[cfg(test)]
mod testing;
