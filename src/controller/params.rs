//! The tool `split_work`: its one flat schema, and a call's parameters.

use serde::Deserialize;
use serde_json::{Value, json};

use super::agents::agent::Choice;
use super::json::without_unset;
use crate::engine::ToolDefinition;
use crate::run::{Refusal, THINKING_LEVELS};

pub const TOOL_NAME: &str = "split_work";

/// Each action, with its parameters and what it does.
const ACTIONS: [(&str, &str); 18] = [
    ("agents", "(): list the agents"),
    (
        "create_agent",
        "(name, description, body, model + think | models, artifact?, harness?, permission?, editMarkdown?)",
    ),
    ("inspect_agent", "(name): its file and revision"),
    ("edit_agent", "(name, expectedRevision, any field of create_agent, clearArtifact?)"),
    ("create_task", "(title, instructions, acceptance, after?, worktree?)"),
    ("requirement", "(id, content): record a change; steer or dispatch then delivers it"),
    ("context", "(id): its texts, artifacts and last run"),
    ("tasks", "(): list those not archived"),
    ("status", "(id?): what agents are doing"),
    ("dispatch", "(id, name, guidance?, attach?, model + think?, base?, baseVersion?): run an agent in the background"),
    ("continue", "(id?, guidance?, model + think?): resume a paused task, or all"),
    ("steer", "(id, content): message a running agent"),
    ("pause", "(id)"),
    ("complete", "(id): accept and archive; a conflict goes back to its agent"),
    ("archive", "(id): drop without accepting"),
    ("bases", "(): list knowledge bases"),
    ("base_prepare", "(base, name, instructions, model + think?): have an agent study"),
    ("base_publish", "(id): freeze a finished study as the base's next version"),
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Params {
    pub action: String,
    pub id: Option<String>,
    pub name: Option<String>,
    pub title: Option<String>,
    pub instructions: Option<String>,
    pub acceptance: Option<String>,
    pub content: Option<String>,
    pub guidance: Option<String>,
    pub artifact: Option<String>,
    pub description: Option<String>,
    pub model: Option<String>,
    pub think: Option<String>,
    pub models: Option<Vec<Choice>>,
    pub body: Option<String>,
    pub expected_revision: Option<String>,
    pub clear_artifact: bool,
    pub harness: Option<String>,
    pub permission: Option<String>,
    pub edit_markdown: Option<bool>,
    pub base: Option<String>,
    pub base_version: Option<u32>,
    pub after: Vec<String>,
    pub attach: Vec<String>,
    pub worktree: bool,
}

impl Params {
    /// Models fill optional parameters with empty strings and lists, which count as absent.
    pub fn read(mut call: Value) -> Result<Self, Refusal> {
        for field in call.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
            if let Some(text) = field.as_str().map(str::trim) {
                *field = json!(Some(text).filter(|text| !text.is_empty()));
            }
        }
        let params: Self = serde_path_to_error::deserialize(without_unset(call))
            .map_err(|error| Refusal::invalid(format!("The parameters are not valid: {error}.")))?;
        params.check_limits_apply().map(|()| params)
    }

    /// An action that leads to a run must not drop a parameter that was meant to hold that run back.
    fn check_limits_apply(&self) -> Result<(), Refusal> {
        let misplaced = match self.action.as_str() {
            "create_task" | "dispatch" | "continue" | "base_prepare"
                if self.permission.is_some() || self.harness.is_some() =>
            {
                "`permission` and `harness` belong to an agent, and are set by `create_agent` or `edit_agent`"
            }
            "dispatch" | "continue" | "base_prepare" | "create_agent" | "edit_agent"
                if self.worktree || !self.after.is_empty() =>
            {
                "`worktree` and `after` belong to a task, and are set by `create_task`"
            }
            _ => return Ok(()),
        };
        Err(Refusal::invalid(format!("Nothing was done: {misplaced}, not by `{}`.", self.action)))
    }

    pub fn need<'a>(&self, name: &str, value: &'a Option<String>) -> Result<&'a str, Refusal> {
        value.as_deref().ok_or_else(|| Refusal::invalid(format!("`{}` needs `{name}`.", self.action)))
    }

    pub fn id(&self) -> Result<&str, Refusal> {
        self.need("id", &self.id)
    }

    pub fn unknown_action(&self) -> Refusal {
        Refusal::invalid(format!("`action` must be one of: {}.", ACTIONS.map(|(name, _)| name).join(", ")))
    }
}

pub fn tool() -> ToolDefinition {
    let [string, flag] = ["string", "boolean"].map(|kind| json!({"type": kind}));
    let described = |description: &str| json!({"type": "string", "description": description});
    let list = |description: &str| json!({"type": "array", "items": string, "description": description});
    let think = described(&THINKING_LEVELS.join("|"));
    let usage = ACTIONS.map(|(name, usage)| format!("{name}{usage}")).join("\n");
    let properties = json!({
        "action": {"type": "string", "enum": ACTIONS.map(|(name, _)| name), "description": usage},
        "id": described("A task"),
        "name": described("An agent"),
        "title": string, "instructions": string, "acceptance": string, "content": string, "guidance": string,
        "after": list("Tasks that must be accepted first. A dispatch waits for them, then starts by itself"),
        "worktree": {"type": "boolean", "description": "Work in a private copy, which complete applies"},
        "attach": list("Artifacts to pass on unchanged: reviews/0001.md, reviews (its newest), or <task id>/reviews"),
        "description": string,
        "body": described("The agent's standing instructions"),
        "model": described("provider/id"),
        "think": think,
        "models": {"type": "array", "items": {"type": "object", "properties": {"model": string, "think": string}}},
        "artifact": described("The folder of the agent's notes"),
        "clearArtifact": flag,
        "harness": described("Run on another CLI, such as claude or codex"),
        "permission": described("readonly|edit|danger"),
        "editMarkdown": flag,
        "expectedRevision": string,
        "base": string,
        "baseVersion": {"type": "integer", "minimum": 1},
    });
    let output = json!({"type": "object", "required": ["text", "isError"], "properties": {
        "text": string, "isError": flag, "refused": string, "result": {},
    }});
    let description = "Manage the project's agents and tasks. Agents run in the background, and report as messages.";
    ToolDefinition { is_active: false, output, ..ToolDefinition::new(TOOL_NAME, description, properties, &["action"]) }
}
