//! Tools and commands as the host registers them, and a command as a person types it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ts_rs::TS;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ToolDefinition {
    pub name: &'static str,
    /// Otherwise it costs no tokens until the user activates it.
    pub is_active: bool,
    /// Its calls need the list of pi's models even if they name none. Making that list is slow.
    pub needs_models: bool,
    /// It becomes active with the session's first worktree.
    pub needs_worktree: bool,
    pub description: &'static str,
    /// A JSON Schema.
    #[ts(type = "object")]
    pub parameters: Value,
    /// The JSON Schema of what a script gets: the reply's `details`, with its `text` and `isError`.
    #[ts(type = "object")]
    pub output: Value,
}

#[derive(Serialize, TS)]
pub struct CommandDefinition {
    pub name: String,
    pub description: String,
}

impl ToolDefinition {
    pub fn new(name: &'static str, description: &'static str, properties: Value, required: &[&str]) -> Self {
        let [text, flag, number] = ["string", "boolean", "number"].map(|kind| json!({"type": kind}));
        let output = json!({"type": "object", "required": ["text", "isError"], "properties": {
            "text": text, "isError": flag, "refused": text, "id": text, "status": text, "answer": text, "sessionId": {},
            "totalCostUsd": {"anyOf": [number, {"type": "null"}]}, "file": text, "runs": {"type": "array", "items": {"type": "object"}},
        }});
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self { name, is_active: true, needs_models: false, needs_worktree: false, description, parameters, output }
    }
}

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
