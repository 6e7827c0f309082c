//! The `subagent` entry point: background pi sessions that report back as messages.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::json;

use crate::engine::Mark;
use crate::host::{CommandDefinition, ToolDefinition};
use crate::plan::{self, Call, Origin, RunRequest};
use crate::render::Reply;
use crate::run::{Refusal, Status, THINKING_LEVELS, text};

pub const START_TOOL: &str = "subagent";
pub const MESSAGE_TOOL: &str = "subagent_message";
pub const STOP_TOOL: &str = "subagent_stop";
pub const LIST_TOOL: &str = "subagent_list";
pub const COMMAND_NAME: &str = "subagents";

#[derive(Deserialize)]
pub struct Params {
    task: String,
    model: Option<String>,
    thinking: Option<String>,
    worktree: Option<bool>,
    fork: Option<bool>,
}

#[derive(Default)]
pub struct Subagents {
    /// Warnings about the settings are given once in a process, so that they do not fill the parent's context.
    has_warned: AtomicBool,
}

/// Their definitions are paid for in every request of the parent's, so they are kept short.
pub fn tools() -> [ToolDefinition; 4] {
    let (string, tool) = (json!({"type": "string"}), ToolDefinition::new);
    [
        tool(
            START_TOOL,
            "Start a background agent that sees only the task; its result arrives later as a message, so don't poll.",
            json!({
                "task": string,
                "model": string,
                "thinking": {"type": "string", "description": THINKING_LEVELS.join("|")},
                "fork": {"type": "boolean", "description": "Also sees this conversation"},
                "worktree": {"type": "boolean"},
            }),
            &["task"],
        ),
        ToolDefinition {
            needs_models: true,
            ..tool(
                MESSAGE_TOOL,
                "Steer a running agent or continue an ended one.",
                json!({"id": string, "message": string}),
                &["id", "message"],
            )
        },
        tool(STOP_TOOL, "Stop an agent.", json!({"id": string}), &["id"]),
        tool(LIST_TOOL, "List agents.", json!({}), &[]),
    ]
}

pub fn command() -> CommandDefinition {
    CommandDefinition {
        name: COMMAND_NAME.into(),
        description: "List this session's runs; watch, message or stop one".into(),
    }
}

impl Subagents {
    pub async fn start(&self, call: &Call, params: Params) -> Result<Reply, Refusal> {
        let Params { task, model, thinking, worktree, fork } = params;
        let origin = Origin::Subagent { fork: call.caller.last_entry.clone().filter(|_| fork == Some(true)) };
        let plans =
            plan::build(call, RunRequest { task, model, thinking, worktree, ..RunRequest::default() }, &origin).await?;
        let (model, mut warnings) =
            (plans[0].spec.model.clone().unwrap_or_default(), plans[0].settings.warnings.clone());
        let submitted = call.engine.submit(&call.caller, plans).await?.remove(0);

        warnings.extend(plan::pi_runs_at_once(&call.caller.env).err());
        if !warnings.is_empty() && self.has_warned.swap(true, Ordering::Relaxed) {
            warnings.clear();
        }
        let warnings: String =
            warnings.iter().map(|warning| format!("\nWarning: {}", text::one_line(warning, 500))).collect();
        let (id, (status, queued)) =
            (submitted.key.id, if submitted.is_queued { (Status::Queued, ", queued") } else { (Status::Running, "") });
        let text = format!(
            "Started {id}. Model {model}{queued}. Its result will arrive as a message; don't poll or wait.{warnings}"
        );
        Ok(Reply::saying(text)
            .marked(Mark::Started { key: submitted.key })
            .with("id", id)
            .with("status", status)
            .with("model", model))
    }
}
