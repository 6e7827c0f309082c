//! A subagent's result.

use serde_json::json;

use super::of_run;
use super::reply::Reply;
use super::result::{Header, Tone};
use crate::run::{Finished, Reason, Spend, text};

const TASK_CHARS: usize = 100;

pub fn reply(finished: &Finished, room: usize) -> Reply {
    let (id, spec, outcome, snapshot) =
        (finished.key.id, &finished.spec, &finished.outcome, &finished.outcome.snapshot);
    // As in pi-sidekicks, its figures cover all its attempts.
    let spend: Spend = [finished.spent_earlier, snapshot.spend].into_iter().sum();
    let about =
        spec.agent().map(String::from).into_iter().chain(spec.permission().map(|tier| tier.to_string())).collect();
    let header = Header::new(format!("subagent {id} {}", outcome.verdict()), about, spend, None, snapshot.elapsed_ms);
    let advice = matches!(outcome.reason, Reason::Interrupted | Reason::BudgetExceeded).then(|| {
        [
            Tone::ForModel.of(format!("To continue it, send {id} a subagent_message.")),
            Tone::ForPerson.of(format!("To continue it: /delegate {id} go on")),
        ]
    });
    let details = json!({
        "stats": format!("{} · {}", spec.label(), header.figures()),
        "task": text::one_line(&spec.task, TASK_CHARS),
        "agent": spec.agent(),
        "model": spec.model,
        "attemptCostUsd": snapshot.spend.usd,
        "body": text::head(&snapshot.output, room),
    });
    let result = of_run::result(
        finished,
        header.by(spec.agent().map(String::from).into_iter().chain(spec.model.clone())),
        advice.into_iter().flatten().collect(),
        room,
    );
    of_run::reply(finished, result, room, details).with("totalCostUsd", spend.usd)
}
