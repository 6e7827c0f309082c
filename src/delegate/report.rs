//! A harness run's result. Its text holds all that the parent's model needs next; `details` is for scripts.

use serde_json::json;

use crate::engine::Report;
use crate::harness;
use crate::run::{Finished, Reason, WorkerKind, text};

pub const MESSAGE_TYPE: &str = "delegate";

pub fn report(finished: &Finished, room: usize) -> Report {
    let (spec, outcome, standing) = (&finished.spec, &finished.outcome, &finished.outcome.standing);
    let (name, mode, permission) = match &spec.worker {
        WorkerKind::Harness { name, mode, permission } => (name.as_str(), mode.as_str(), Some(*permission)),
        WorkerKind::Sidekick { .. } => ("pi", "", None),
    };
    let (spend, tokens) = (standing.spend, standing.spend.tokens);
    let header = [
        Some(format!("delegate {} {}", finished.key.id, outcome.verdict())),
        Some(spec.label()),
        permission.map(|permission| permission.to_string()),
        spec.resume.as_ref().map(|_| "resumed".to_owned()),
        Some(text::count(standing.turns as usize, "turn")),
        Some(format!("{} tok", text::token_count(tokens.total()))),
        Some(spend.cost_text()),
        standing.context_percent().map(|percent| format!("{percent:.1}% context")),
        Some(text::duration(standing.elapsed_ms)),
    ];
    let header = header.into_iter().flatten().collect::<Vec<_>>().join(" · ");

    let cost = match (spend.usd, spend.estimated, spend.incomplete) {
        (None, ..) if tokens.total() > 0 => Some("unknown, because pi has no price for the model"),
        (None, ..) | (_, false, false) => None,
        (_, true, false) => Some("estimated from list prices"),
        (_, false, true) => Some("incomplete; more may have been spent"),
        (_, true, true) => Some("estimated from list prices, and incomplete; more may have been spent"),
    };
    let hidden_denials = standing.hides_denials && standing.session_id.is_some();
    let facts = [
        standing.session_id.as_ref().map(|id| format!("Session: {id}")),
        cost.map(|cost| format!("Cost: {cost}")),
        hidden_denials.then(|| format!("Denials: unknown; {name} does not report every call that its sandbox blocks")),
    ];

    let is_native = harness::named(name).is_some_and(|harness| harness.enforces_budget);
    let budget = spec.budget_usd.map(|limit| {
        let enforcement = if is_native {
            "native"
        } else if spend.usd.is_some() {
            "host"
        } else {
            "unenforced"
        };
        let exceeded = outcome.reason == Reason::BudgetExceeded || spend.usd.is_some_and(|usd| usd > limit);
        json!({"limitUsd": limit, "enforcement": enforcement, "exceeded": exceeded})
    });
    let details = json!({
        "harness": name,
        "mode": mode,
        "permission": permission,
        "model": standing.model.as_ref().or(spec.model.as_ref()),
        "sessionId": standing.session_id,
        "resumed": spec.resume.is_some(),
        "stopReason": outcome.reason,
        "isError": outcome.reason != Reason::Completed,
        "numTurns": standing.turns,
        "totalCostUsd": spend.usd,
        "costEstimated": spend.estimated,
        "costIncomplete": spend.incomplete,
        "usage": {
            "inputTokens": tokens.input,
            "outputTokens": tokens.output,
            "cacheReadInputTokens": tokens.cache_read,
            "cacheCreationInputTokens": tokens.cache_write,
        },
        "contextWindow": standing.context_window,
        "contextPercent": standing.context_percent(),
        "permissionDenials": (!hidden_denials || !standing.denials.is_empty()).then_some(&standing.denials),
        "budget": budget,
        "durationMs": standing.elapsed_ms,
        "ttftMs": standing.first_output_ms,
        "timeoutMs": spec.timeout_ms,
        "file": finished.transcript.to_string_lossy(),
    });
    Report::of_result(finished, &header, facts.into_iter().flatten().collect(), room, details)
}
