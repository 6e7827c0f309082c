//! A harness run's result. Its text holds all that the parent's model needs next; `details` is for scripts.

use serde_json::json;

use super::of_run;
use super::reply::Reply;
use super::result::{Header, Tone};
use crate::harness::{self, Metering};
use crate::run::{Check, Finished, Payer, Permission, Reason, text};
use crate::store::history;

pub fn reply(finished: &Finished, room: usize) -> Reply {
    let (spec, outcome, snapshot) = (&finished.spec, &finished.outcome, &finished.outcome.snapshot);
    let (name, permission) = (spec.harness().unwrap_or_default(), spec.permission().unwrap_or(Permission::Danger));
    let (kind, spend, tokens) = (harness::kind_of_run(finished), snapshot.spend, snapshot.spend.tokens);
    let is_verified = kind.is_verified && spec.native_mode().is_none() || permission == Permission::Danger;
    let native = spec.native_mode().map(|mode| format!(" as {mode}")).unwrap_or_default();
    let unverified = if is_verified { "" } else { " (unverified)" };
    let is_resumed = spec.resume.is_some() && snapshot.session_id.is_some();
    let about = [
        Some(spec.label()),
        Some(format!("{permission}{native}{unverified}")),
        is_resumed.then(|| "resumed".to_owned()),
        (snapshot.turns > 0).then(|| text::count(snapshot.turns as usize, "turn")),
    ];
    let (title, about) = (format!("delegate {} {}", finished.key.id, outcome.verdict()), about.into_iter().flatten());
    let header = Header::new(title, about.collect(), spend, snapshot.context_percent(), snapshot.elapsed_ms);
    let model = snapshot.model.as_ref().or(spec.model.as_ref());
    let caveat = (!is_verified || permission == Permission::Danger).then(|| format!("{permission}{unverified}"));
    let header =
        header.by([spec.label()].into_iter().chain(caveat).chain([model.cloned().unwrap_or("default model".into())]));

    let cost = match (spend.usd, spend.estimated, spend.incomplete) {
        (None, ..) if tokens.total() > 0 => Some("unknown; the harness named none, and no price applies"),
        (None, ..) | (_, false, false) => None,
        (_, true, false) => Some("estimated from list prices"),
        (_, false, true) => Some("incomplete; more may have been spent"),
        (_, true, true) => Some("estimated from list prices, and incomplete; more may have been spent"),
    };
    let hidden_denials = snapshot.hides_denials && snapshot.session_id.is_some();
    let facts = [
        snapshot.session_id.as_ref().map(|id| format!("Session: {id}")),
        model.map(|model| format!("Model: {model}")),
        cost.map(|cost| format!("Cost: {cost}")),
        snapshot.payer.as_ref().map(|payer| match payer {
            Payer::Subscription => {
                "Paid by: the subscription, so its cost is only what list prices would come to".to_owned()
            }
            Payer::Key(source) => format!("Paid by: the API key from {}", text::one_line(source, 100)),
        }),
        hidden_denials.then(|| format!("Denials: unknown; {name} does not report every call that it blocks")),
    ];

    let verify = snapshot.check.as_ref().map(|check| {
        let code = if let Check::Exited { code, .. } = check { Some(*code) } else { None };
        let skipped = matches!(check, Check::Skipped { .. });
        json!({"command": spec.verify, "exitCode": code, "ok": code == Some(0), "outputTail": check.output_tail(), "skipped": skipped})
    });
    let budget = spec.budget_usd.map(|limit| {
        let enforcement = match (kind.abilities)(&Default::default(), permission).metering {
            Metering::Capped => "native",
            _ if snapshot.ignores_budget => "unenforced",
            _ => "host",
        };
        let exceeded = outcome.reason == Reason::BudgetExceeded || spend.usd.is_some_and(|usd| usd > limit);
        json!({"limitUsd": limit, "enforcement": enforcement, "exceeded": exceeded})
    });
    let details = json!({
        "runId": history::run_id(&finished.key, &finished.transcript),
        "fanoutId": spec.fanout_id(),
        "harness": name,
        "mode": spec.mode(),
        "host": spec.host,
        "nativePermission": spec.native_mode(),
        "permissionMode": spec.native_mode(),
        "templateWarnings": snapshot.template_notes,
        "error": outcome.cause,
        "tierVerified": is_verified,
        "verify": verify,
        "promptTokens": snapshot.context_tokens,
        "permission": permission,
        "model": model,
        "sessionId": snapshot.session_id,
        "resumed": is_resumed,
        "payer": snapshot.payer,
        "stopReason": outcome.reason,
        "isError": outcome.reason != Reason::Completed,
        "numTurns": snapshot.turns,
        "costEstimated": spend.estimated,
        "costIncomplete": spend.incomplete,
        "usage": {
            "inputTokens": tokens.input,
            "outputTokens": tokens.output,
            "cacheReadInputTokens": tokens.cache_read,
            "cacheCreationInputTokens": tokens.cache_write,
        },
        "contextWindow": snapshot.context_window,
        "contextPercent": snapshot.context_percent(),
        "permissionDenials": (!hidden_denials || !snapshot.denials.is_empty()).then_some(&snapshot.denials),
        "budget": budget,
        "durationMs": snapshot.elapsed_ms,
        "ttftMs": snapshot.first_output_ms,
        "timeoutMs": spec.timeout_ms,
    });
    let facts = facts.into_iter().flatten().map(|fact| Tone::FinePrint.of(fact)).collect();
    of_run::reply(finished, of_run::result(finished, header, facts, room), room, details)
}
