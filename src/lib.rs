//! The native half of pi-deputy. `docs/architecture.md` has the theory of operation.
//!
//! The modules are listed in their layers' order: each may use only those after it.

pub mod binding;

#[cfg(any(fuzzing, test))]
pub mod fuzzing;

mod doors;

mod split;

mod delegate;
mod sidekick;

mod engine;

mod harness;

mod dialect;

mod workspace;

mod supervisor;

mod store;

mod run;

#[cfg(test)]
mod testing;
