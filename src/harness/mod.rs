//! The CLIs that can take a run: how each is started and held to a permission tier. One file per CLI.

mod amp;
mod claude;
mod claude_memory;
mod claude_rules;
mod cli;
mod codex;
mod codex_config;
mod codex_log;
mod config;
mod copilot;
mod cursor;
mod declared;
mod devin;
mod gemini;
mod kimi;
mod log_follower;
mod omp;
mod opencode;
mod opencode_config;
mod pi;
mod qwen;
mod registry;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod unreadable;

use cli::USUAL;
pub use cli::{Abilities, Account, Cli, Harness, Launch, Metering, SessionLog, Setup, State};
pub use config::{config_folder, home, in_home, matching, place, read_json_config};
pub use registry::{Registry, kind_named, kind_of_run};
pub use unreadable::Unreadable;
