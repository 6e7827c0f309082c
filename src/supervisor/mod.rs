//! Process lifetime: starts a program so that nothing it starts can outlive it, or us.
//!
//! A [`Tree`] is the program and all its descendants. It ends when the program exits, when it is told to end, when it
//! is dropped and when this process dies. The last three are one mechanism, so the path taken after `kill -9` is the
//! one that every cancellation exercises.

mod capture;
mod command;
#[cfg(windows)]
mod job;
#[cfg(unix)]
mod keeper;
#[cfg(any(windows, test))]
mod launcher;
mod lines;
mod pipes;
pub mod priority;
#[cfg_attr(windows, expect(dead_code, reason = "Windows has no mechanism, so nothing is started in one"))]
pub mod sandbox;
mod sandbox_trial;
#[cfg(unix)]
mod spawn;
#[cfg(unix)]
mod strategy;
pub mod suspension;
#[cfg(test)]
mod tests;
#[cfg(windows)]
mod windows;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("pi-deputy has a process supervisor only for Linux, macOS and Windows.");

pub use self::capture::{Captured, capture};
pub use self::command::{Command, find_program};
#[cfg(unix)]
pub use self::keeper::Tree;
pub use self::lines::{Frame, Framer};
pub use self::pipes::{PipeReader, Pipes, feed};
pub use self::sandbox_trial::{find_mechanism, forbids_user_namespaces};
#[cfg(windows)]
pub use self::windows::Tree;
