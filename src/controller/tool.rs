//! The definition of `split_work`: one flat schema for all its actions.

use serde_json::json;

use crate::host::ToolDefinition;
use crate::run::THINKING_LEVELS;

pub const TOOL_NAME: &str = "split_work";

/// Each action, with its parameters and what it does.
pub const ACTIONS: [(&str, &str); 19] = [
    ("agents", "(): list the agents"),
    (
        "create_agent",
        "(name, description, body, model + think | models, artifact?, harness?, permission?, editMarkdown?, reviewer?, rounds?)",
    ),
    ("inspect_agent", "(name): its file and revision"),
    ("edit_agent", "(name, expectedRevision, any field of create_agent, clearArtifact?)"),
    ("create_tasks", "(tasks): create several, and dispatch each that has an agent"),
    ("create_task", "(title, instructions, acceptance, id?, after?, worktree?): create one, to dispatch later"),
    ("requirement", "(id, content): record a change; steer or dispatch then delivers it"),
    ("context", "(id): its texts, artifacts and last run"),
    ("tasks", "(): list those not archived"),
    ("status", "(id?): what agents are doing"),
    (
        "dispatch",
        "(id, name, guidance?, reviewer?, rounds?, attach?, model + think?, base?, baseVersion?): run an agent in the background",
    ),
    (
        "continue",
        "(id?, guidance?, reviewer?, rounds?, model + think?): resume a paused or failed task, or all paused ones",
    ),
    ("steer", "(id, content): message a running agent"),
    ("pause", "(id)"),
    ("complete", "(id | ids): accept and archive; a conflict or a failing check goes back to its agent"),
    ("archive", "(id, content?): drop without accepting, and say why"),
    ("bases", "(): list knowledge bases"),
    ("base_prepare", "(base, name, instructions, model + think?): have an agent study"),
    ("base_publish", "(id): freeze a finished study as the base's next version"),
];

pub fn tool() -> ToolDefinition {
    let [string, flag] = ["string", "boolean"].map(|kind| json!({"type": kind}));
    let described = |description: &str| json!({"type": "string", "description": description});
    let list = |description: &str| json!({"type": "array", "items": string, "description": description});
    let think = described(&THINKING_LEVELS.join("|"));
    let usage = ACTIONS.map(|(name, usage)| format!("{name}{usage}")).join("\n");
    let properties = json!({
        "action": {"type": "string", "enum": ACTIONS.map(|(name, _)| name), "description": usage},
        "id": described("A task's short name or id"),
        "ids": {"type": "array", "items": string},
        "tasks": {"type": "array", "items": {"type": "object", "required": ["title", "instructions", "acceptance"], "properties": {
            "id": described("A short name of your choice, for after and later calls"),
            "title": string, "instructions": string, "acceptance": string,
            "after": {"type": "array", "items": string}, "worktree": flag,
            "agent": string, "reviewer": string, "rounds": {"type": "integer"},
        }}},
        "reviewer": described("An agent, or a harness such as codex, that reviews each round read-only. The task keeps it; none drops it"),
        "rounds": {"type": "integer", "description": "Tries to pass the project's check and the review: 1, or 3 with a reviewer"},
        "endTurn": {"type": "boolean", "description": "With any change: end your turn here if agents are at work and nothing went wrong"},
        "name": described("An agent. dispatch also takes a mode such as explore or review, or a user's agent by name or purpose"),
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
    ToolDefinition {
        is_active: false,
        needs_models: true,
        output,
        ..ToolDefinition::new(TOOL_NAME, description, properties, &["action"])
    }
}
