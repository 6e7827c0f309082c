//! What the parent's model reads about subagents. It is kept short, since the tools' definitions are paid for in
//! every request.

use serde_json::json;

use crate::engine::{CommandDefinition, Mark, Messaged, Report, RunView, ToolDefinition};
use crate::run::{Finished, Reason, RunId, RunKey, Status, THINKING_LEVELS, text};

pub const MESSAGE_TYPE: &str = "subagent-result";
pub const COMMAND_NAME: &str = "subagents";
pub const FORK_NOTICE: &str = "You are a background copy of the agent in the conversation above. Do only the task \
    below, by yourself: you cannot start other agents.";
const LISTED_RUNS: usize = 50;
const LISTED_TASK_CHARS: usize = 100;

pub fn tools() -> [ToolDefinition; 4] {
    let (string, tool) = (json!({"type": "string"}), ToolDefinition::new);
    [
        tool(
            "subagent",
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
        tool(
            "subagent_message",
            "Steer a running agent or continue an ended one.",
            json!({"id": string, "message": string}),
            &["id", "message"],
        ),
        tool("subagent_stop", "Stop an agent.", json!({"id": string}), &["id"]),
        tool("subagent_list", "List agents.", json!({}), &[]),
    ]
}

pub fn command() -> CommandDefinition {
    CommandDefinition {
        name: COMMAND_NAME.into(),
        description: "List this session's runs; watch, message or stop one".into(),
    }
}

pub fn messaged((id, how): (RunId, Messaged)) -> Report {
    let (text, mark) = match how {
        Messaged::Steered => ("steered.", None),
        Messaged::AfterTheTurn => ("cannot be steered, so it gets the message by a resume when its turn ends.", None),
        Messaged::Queued => ("queued.", None),
        Messaged::Continued(key) => ("continued.", Some(Mark::Started { key })),
    };
    Report::saying(format!("{id} {text}"), mark).with("id", id)
}

pub fn started(id: RunId, model: &str, is_queued: bool, warnings: &[String]) -> String {
    let queued = if is_queued { ", queued" } else { "" };
    let warnings: String =
        warnings.iter().map(|warning| format!("\nWarning: {}", text::one_line(warning, 500))).collect();
    format!("Started {id}. Model {model}{queued}. Its result will arrive as a message; don't poll or wait.{warnings}")
}

pub fn stopped(finished: &Finished) -> String {
    let (id, snapshot) = (finished.key.id, &finished.outcome.snapshot);
    let lost: String =
        snapshot.undelivered.iter().map(|message| format!("\nMessage not delivered: {message}")).collect();
    match finished.outcome.status() {
        Status::Stopped => format!("{id} stopped.{lost}"),
        status => format!("{id} already {status}.{lost}"),
    }
}

/// Oldest first. When there are too many, ended runs give way to live ones.
pub fn list(runs: &[RunView]) -> Report {
    let mut shown: Vec<_> = runs.iter().collect();
    shown.sort_by_key(|run| (run.status != Status::Running, run.status != Status::Queued, std::cmp::Reverse(run.id)));
    shown.truncate(LISTED_RUNS);
    shown.sort_by_key(|run| run.id);
    let unlisted = runs.len() - shown.len();
    let facts = |run: &&RunView| json!({"id": run.id, "status": run.status, "label": run.label, "task": run.task, "totalCostUsd": run.spend.usd, "file": run.transcript.to_string_lossy()});
    let lines = shown.iter().map(|run| {
        let RunView { id, status, label, tokens, cost, clock, activity, .. } = run;
        let task = text::one_line(&run.task, LISTED_TASK_CHARS);
        let rest = format!("{label} · {tokens} · {cost} · {clock} · {task}");
        match status {
            Status::Queued => match activity.split_once(": ") {
                Some((_, reason)) => format!("{id} queued · {rest} · {reason}"),
                None => format!("{id} queued · {rest}"),
            },
            Status::Running => format!("{id} running [{}] · {rest}", text::one_line(activity, LISTED_TASK_CHARS)),
            _ => format!("{id} {activity} · {rest} · {}", run.transcript.display()),
        }
    });
    let text =
        lines.chain((unlisted > 0).then(|| format!("({unlisted} more are not listed)"))).collect::<Vec<_>>().join("\n");
    Report::saying(if runs.is_empty() { "No subagents.".into() } else { text }, None)
        .with("runs", shown.iter().map(facts).collect::<Vec<_>>())
}

pub fn report(finished: &Finished, room: usize) -> Report {
    let (id, outcome, snapshot) = (finished.key.id, &finished.outcome, &finished.outcome.snapshot);
    let mut spend = finished.spent_earlier;
    spend += snapshot.spend;
    let stats = format!(
        "{} tok · {} · {}",
        text::token_count(spend.tokens.total()),
        spend.cost_text(),
        text::duration(snapshot.elapsed_ms)
    );
    let can_continue = matches!(outcome.reason, Reason::Interrupted | Reason::BudgetExceeded)
        .then(|| format!("To continue it, send {id} a subagent_message."));
    let details = json!({
        "stats": format!("{} · {stats}", finished.spec.label()),
        "task": text::one_line(&finished.spec.task, LISTED_TASK_CHARS),
        "body": text::head(&snapshot.output, room),
    });
    let header = format!("subagent {id} {} · {stats}", outcome.verdict());
    Report::of_result(finished, &header, can_continue.into_iter().collect(), room, details)
}

/// For a fork whose history says that these runs were started.
pub fn elsewhere(keys: Vec<RunKey>) -> Report {
    let ids = keys.iter().map(|key| key.id.to_string()).collect::<Vec<_>>().join(", ");
    let text = format!(
        "This session is a fork. The results of {ids} go to the session it was forked from, and will not arrive here."
    );
    Report::saying(text, Some(Mark::Elsewhere { keys }))
}
