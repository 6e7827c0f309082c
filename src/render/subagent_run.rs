//! A subagent's result.

use serde_json::json;

use super::of_run;
use super::reply::Reply;
use super::result::{Header, RunResult, Tone};
use crate::run::{Finished, Reason, Spend, text};

const TASK_CHARS: usize = 100;

pub fn reply(finished: &Finished, room: usize) -> Reply {
    let (id, outcome, snapshot) = (finished.key.id, &finished.outcome, &finished.outcome.snapshot);
    // As in pi-sidekicks, its figures cover all its attempts.
    let spend: Spend = [finished.spent_earlier, snapshot.spend].into_iter().sum();
    let header =
        Header::new(format!("subagent {id} {}", outcome.verdict()), Vec::new(), spend, None, snapshot.elapsed_ms);
    let advice = matches!(outcome.reason, Reason::Interrupted | Reason::BudgetExceeded)
        .then(|| Tone::Notable.of(format!("To continue it, send {id} a subagent_message.")));
    let task = text::one_line(&finished.spec.task, TASK_CHARS);
    let details = json!({
        "stats": format!("{} · {}", finished.spec.label(), header.figures()),
        "task": task,
        "attemptCostUsd": snapshot.spend.usd,
        "body": text::head(&snapshot.output, room),
    });
    let result = RunResult { task: Some(task), ..of_run::result(finished, header, Vec::from_iter(advice), room) };
    of_run::reply(finished, result, room, details).with("totalCostUsd", spend.usd)
}
