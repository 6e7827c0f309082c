//! A command as a person typed it, and a way to complete one.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Debug, Deserialize, TS)]
pub struct TypedCommand {
    /// Without its slash.
    pub name: String,
    pub text: String,
}

#[derive(Debug, Serialize, TS)]
pub struct Completion {
    /// Replaces all that follows the command's name.
    pub value: String,
    pub label: String,
    pub description: String,
}
