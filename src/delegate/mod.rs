//! The `delegate` entry point: the tool, and the commands `/delegate`, `/claude`, `/codex` and so on.

mod changes;
mod command;
mod hints;
mod start;
mod tools;

pub use changes::call_tool as act_on_changes;
#[cfg(any(fuzzing, test))]
pub use command::parse_command;
pub use command::{
    COMMAND_NAME, ShownHistory, addressee, commands, complete, has_flag, list_modes, reads_as_command, run_command,
    typed_request,
};
pub use hints::hint;
pub use start::start;
pub use tools::{CHANGES_TOOL, CLAUDE_TOOL, DELEGATE_TOOL, MODES_TOOL, changes_tool, tools};
