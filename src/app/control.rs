//! Messaging, stopping and listing a session's runs, whichever entry point started them.

use std::sync::Arc;

use serde_json::json;

use super::state::App;
use super::turns::Turn;
use crate::controller;
use crate::engine::{Delivery, Mark};
use crate::host::Caller;
use crate::plan::{self, Call, Messaged};
use crate::render::{self, Reply};
use crate::run::{Permission, Refusal, RunView, Status, text};

const LISTED_RUNS: usize = 50;
const LISTED_TASK_CHARS: usize = 100;

pub(super) enum Stopper {
    /// Its reply stands in for the result.
    Tool,
    /// The partial output is posted, without starting a turn.
    User,
}

pub fn message(app: Arc<App>, caller: Caller, id: String, message: String) -> impl Future<Output = Reply> {
    let (call, turn) = (app.open_call(caller), app.turns.join());
    async move { message_in_turn(&app, &call, turn.await, &id, &message).await.unwrap_or_else(Reply::from) }
}

pub(super) async fn message_in_turn(
    app: &App,
    call: &Call,
    turn: Turn,
    id: &str,
    message: &str,
) -> Result<Reply, Refusal> {
    Refusal::check_prompt("message", message)?;
    let (spec, ended) = app.engine.find(call.session(), id).await?;
    let resumes_a_harness = ended.is_some() && !spec.is_subagent();
    let may_ask_the_user =
        resumes_a_harness || spec.assignment.is_some() || spec.permission() == Some(Permission::Danger);
    let _turn = (!may_ask_the_user).then_some(turn);
    let messaged = match &spec.assignment {
        Some(assignment) => controller::message(call, &app.teams, id, assignment, message).await?,
        None => plan::message(call, id, message).await?,
    };
    Ok(match messaged {
        Messaged::Steered(id, how) => Reply::steered(id, how),
        Messaged::Continued(key) => {
            Reply::saying(format!("{} continued.", key.id)).with("id", key.id).marked(Mark::Started { key })
        }
    })
}

/// For the user.
pub fn stop(app: Arc<App>, session: String, id: String) -> impl Future<Output = Reply> {
    let turn = app.turns.join();
    async move { stop_in_turn(&app, turn.await, &session, &id, Stopper::User).await.unwrap_or_else(Reply::from) }
}

pub(super) async fn stop_in_turn(
    app: &App,
    turn: Turn,
    session: &str,
    id: &str,
    stopper: Stopper,
) -> Result<Reply, Refusal> {
    let (cause, delivery) = match stopper {
        Stopper::User => (render::BY_THE_USER, Delivery::Quiet),
        Stopper::Tool => ("Stopped by subagent_stop.", Delivery::Caller),
    };
    let stopping = app.engine.stop(session, id, cause, delivery).await?;
    drop(turn);
    Ok(render::stop(stopping.await?))
}

/// Oldest first. When there are too many, ended runs give way to live ones.
pub async fn list(app: &App, session: &str) -> Reply {
    let runs = app.engine.sessions.runs(session).await;
    let mut shown: Vec<_> = runs.iter().collect();
    shown.sort_by_key(|run| (run.status != Status::Running, run.status != Status::Queued, std::cmp::Reverse(run.id)));
    shown.truncate(LISTED_RUNS);
    shown.sort_by_key(|run| run.id);
    let unlisted = runs.len() - shown.len();
    let facts = |run: &&RunView| json!({"id": run.id, "status": run.status, "label": run.label, "task": run.task, "title": run.title, "totalCostUsd": run.spend.usd, "file": run.transcript.to_string_lossy()});
    let lines = shown.iter().map(|run| {
        let RunView { id, status, label, tokens, cost, clock, activity, .. } = run;
        let task = &run.title;
        let rest = format!("{label} · {tokens} · {cost} · {clock} · {task}");
        match status {
            Status::Queued => match &run.waits_for {
                Some(reason) => format!("{id} queued · {rest} · {reason}"),
                None => format!("{id} queued · {rest}"),
            },
            Status::Running => format!("{id} running [{}] · {rest}", text::one_line(activity, LISTED_TASK_CHARS)),
            _ => format!("{id} {activity} · {rest} · {}", run.transcript.display()),
        }
    });
    let text =
        lines.chain((unlisted > 0).then(|| format!("({unlisted} more are not listed)"))).collect::<Vec<_>>().join("\n");
    Reply::saying(if runs.is_empty() { "No subagents.".into() } else { text })
        .with("runs", shown.iter().map(facts).collect::<Vec<_>>())
}
