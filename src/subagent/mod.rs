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
#[serde(rename_all = "camelCase")]
pub struct Params {
    task: String,
    agent: Option<String>,
    title: Option<String>,
    from: Option<String>,
    max_turns: Option<u32>,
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
                "title": string,
                "agent": {"type": "string", "description": "explore (read-only), a mode, or a user's agent by name or purpose"},
                "model": {"type": "string", "description": "economy|balanced|max or a name"},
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
                "Steer or continue any run.",
                json!({"id": string, "message": string}),
                &["id", "message"],
            )
        },
        tool(STOP_TOOL, "Stop a run.", json!({"id": string}), &["id"]),
        tool(LIST_TOOL, "List this session's runs.", json!({}), &[]),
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
        let Params { task, agent, title, from, max_turns, model, thinking, worktree, fork } = params;
        let origin = Origin::Subagent { fork: call.caller.last_entry.clone().filter(|_| fork == Some(true)) };
        let request =
            RunRequest { task, agent, title, from, max_turns, model, thinking, worktree, ..RunRequest::default() };
        let plans = plan::build(call, request, &origin).await?;
        let (spec, mut warnings) = (plans[0].spec.clone(), plans[0].settings.warnings.clone());
        let submitted = call.engine.submit(&call.caller, plans).await?;

        warnings.extend(plan::pi_runs_at_once(&call.caller.env).err());
        if !warnings.is_empty() && self.has_warned.swap(true, Ordering::Relaxed) {
            warnings.clear();
        }
        let warnings: String =
            warnings.iter().map(|warning| format!("\nWarning: {}", text::one_line(warning, 500))).collect();
        let ids = submitted.iter().map(|one| one.key.id.to_string()).collect::<Vec<_>>().join(", ");
        let (status, queued) =
            if submitted[0].is_queued { (Status::Queued, ", queued") } else { (Status::Running, "") };
        let agent = match (spec.harness(), spec.agent()) {
            (Some(_), _) => format!(" ({})", spec.label()),
            (None, agent) => agent.map(|agent| format!(" ({agent})")).unwrap_or_default(),
        };
        let said = format!("Started {ids}{agent}. Model {}{queued}.", spec.model.as_deref().unwrap_or("default"));
        let text = format!("{said} Its result will arrive as a message; don't poll or wait.{warnings}");
        let mut marks: Vec<_> = submitted.iter().map(|one| Mark::Started { key: one.key.clone() }).collect();
        let mark = if marks.len() == 1 { marks.remove(0) } else { Mark::Several { marks } };
        let reply = Reply::saying(text)
            .marked(mark)
            .with("shown", format!("Started {ids}{queued}: {}{warnings}", spec.title()));
        Ok(reply.with("id", submitted[0].key.id).with("status", status).with("model", &spec.model))
    }
}
