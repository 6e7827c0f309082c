//! The `delegate` entry point: the tool, and the commands `/delegate`, `/claude`, `/codex` and so on.

mod command;
mod hints;
mod start;
mod tools;

#[cfg(any(fuzzing, test))]
pub use command::parse_command;
pub use command::{COMMAND_NAME, ShownHistory, commands, complete, list_modes, run_command};
pub use hints::hint;
pub use start::start;
pub use tools::{CLAUDE_TOOL, DELEGATE_TOOL, MODES_TOOL, tools};
