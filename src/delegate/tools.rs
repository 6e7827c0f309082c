//! The tools through which a model makes a request.

use serde_json::json;

use super::changes::Action;
use crate::host::ToolDefinition;
use crate::plan::PlanContext;
use crate::store::settings::ExtraTool;

pub const DELEGATE_TOOL: &str = "delegate";
pub const CLAUDE_TOOL: &str = "claude_delegate";
pub const CHANGES_TOOL: &str = "delegate_changes";
pub const MODES_TOOL: &str = "delegate_modes";
/// The schema names no more than this of the modes, and of the harnesses, so that its cost is bounded.
const LISTED_MODES: usize = 12;
const LISTED_MODE_CHARS: usize = 160;
const LISTED_HARNESS_CHARS: usize = 60;

/// The leading names that fit in `chars`.
fn within<'a>(names: impl Iterator<Item = &'a str>, mut chars: usize) -> Vec<&'a str> {
    let is_word = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    names.filter(is_word).filter(|name| chars.checked_sub(name.len() + 1).map(|left| chars = left).is_some()).collect()
}

/// The definition of `delegate` is part of every request of the parent's, so it is kept short.
pub fn tools(context: &PlanContext) -> [ToolDefinition; 3] {
    let reading_names = context.agents.reading_mode_names();
    let listed = within(context.agents.mode_names().into_iter().take(LISTED_MODES), LISTED_MODE_CHARS);
    let (reading, writing): (Vec<_>, Vec<_>) = listed.into_iter().partition(|name| reading_names.contains(name));
    let installed = context.installed();
    let harnesses = within(["pi"].into_iter().chain(installed.iter().map(String::as_str)), LISTED_HARNESS_CHARS);
    let [string, number, flag] = ["string", "number", "boolean"].map(|kind| json!({"type": kind}));
    let mut properties = json!({
        "task": string,
        "harness": {"type": "string", "description": format!("{}; a,b or all: each tries in its own copy", harnesses.join("|"))},
        "mode": {"type": "string", "description": format!("Read-only: {}. Edits: {}. Or a user's agent", reading.join("|"), writing.join("|"))},
        "scope": {"type": "string", "description": "diff (uncommitted, else the branch), diff:<ref> or paths"},
        "pr": string,
        "model": string,
        "thinking": string,
        "maxBudgetUsd": number,
        "timeoutSec": number,
        "addDirs": {"type": "array", "items": string},
        "allowDangerous": flag,
        "sessionId": {"type": "string", "description": "Run to continue, as a1"},
        "from": {"type": "string", "description": "Run whose answer and diff it gets"},
        "reviewer": {"type": "string", "description": "Harness or agent; its findings get fixed"},
        "rounds": {"type": "integer", "description": "Tries to pass tests and review"},
        "resumeFanout": string,
        "background": {"type": "boolean", "description": "Result comes as a message"},
        "worktree": {"type": "boolean", "description": "Edit a copy, applied only on request"},
    });
    let hosts = within(context.settings.hosts.keys().map(String::as_str), LISTED_HARNESS_CHARS);
    if !context.settings.hosts.is_empty() {
        properties["host"] = json!({"type": "string", "description": format!("Another machine to work on, in a copy: {}", hosts.join("|"))});
    }
    let delegate = ToolDefinition::new(
        DELEGATE_TOOL,
        "Have another coding agent do a task, and get its answer. It sees only the task.",
        properties.clone(),
        &["task"],
    );
    properties["harness"] = json!({"type": "string", "description": "Ignored"});
    let claude =
        ToolDefinition::new(CLAUDE_TOOL, "Have Claude Code do a task. It sees only the task.", properties, &["task"]);
    let modes = ToolDefinition::new(
        MODES_TOOL,
        "List the modes of delegate, and the installed harnesses.",
        json!({"harness": string}),
        &[],
    );
    let wanted = |tool, extra| ToolDefinition { is_active: context.settings.extra_tools.contains(&extra), ..tool };
    let [delegate, claude] = [delegate, claude].map(|tool| ToolDefinition { needs_models: true, ..tool });
    [delegate, wanted(claude, ExtraTool::ClaudeDelegate), wanted(modes, ExtraTool::DelegateModes)]
}

pub fn changes_tool() -> ToolDefinition {
    let properties =
        json!({"id": {"type": "string"}, "action": {"type": "string", "enum": Action::ALL.map(Action::name)}});
    let description = "Act on a run's private copy. verify runs the project's tests there; update brings the project's changes in; apply merges it into the project, uncommitted.";
    ToolDefinition {
        is_active: false,
        needs_worktree: true,
        ..ToolDefinition::new(CHANGES_TOOL, description, properties, &["id", "action"])
    }
}
