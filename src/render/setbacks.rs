//! A result's lines on why its model could not be reached: what the run did about it, and what the reader can do.

use serde_json::{Value, json};

use super::result::{Fact, Tone};
use crate::harness::{self, Harness};
use crate::run::{Failure, FailureKind, Finished, Hop, text};

fn remedy(failure: Failure, finished: &Finished) -> String {
    let kind: &Harness = harness::kind_of_run(finished);
    let (id, other) = (finished.key.id, if finished.spec.is_subagent() { "model" } else { "harness" });
    let again = if finished.session_id().is_some() { format!("continue {id}") } else { "start it again".to_owned() };
    match failure.kind {
        FailureKind::UsageLimit => {
            let is_news = finished.outcome.snapshot.hops.is_empty();
            let settings = is_news.then_some(" See delegate.fallbacks, and for background runs, delegate.onLimit.");
            format!(
                "Use another {other}, with `from` set to {id}, or {again} after the reset.{}",
                settings.unwrap_or_default()
            )
        }
        FailureKind::RateLimit => format!("Wait a minute and {again}, or start fewer runs at once."),
        FailureKind::Overloaded | FailureKind::ServerError => {
            format!("The fault is the vendor's. Use another {other}, or {again} in a few minutes.")
        }
        FailureKind::Connection => format!("Check the network and any proxy, then {again}."),
        FailureKind::SignIn => format!("To sign in{}, {}. Then {again}.", finished.spec.on_host(), kind.sign_in),
        FailureKind::ContextFull => "Start a new run with a smaller scope, or on a model with a larger context.".into(),
        FailureKind::OutdatedCli => format!(
            "Update it {}. If the option is from delegate.harnesses.{}.args, correct it there.",
            kind.update(),
            finished.spec.harness().unwrap_or_default()
        ),
        FailureKind::NoAnswer => format!("Check that the model's service can be reached, then {again}."),
    }
}

fn hop_line(Hop { from, to, failure, waited_ms, harness, session_id, spend }: &Hop) -> String {
    let cost = spend.usd.filter(|usd| *usd > 0.0).map(|_| format!(", after {}", spend.cost_text()));
    let session = session_id.as_ref().filter(|_| cost.is_some() && harness.is_some() && from != to);
    let session = session.map(|id| format!(" in session {id}"));
    let setback = format!("{failure}{}", [cost, session].into_iter().flatten().collect::<String>());
    match (waited_ms.map(text::duration), from == to) {
        (None, _) => format!("Fallback: {from} → {to} ({setback})"),
        // pi was killed during the wait.
        (Some(_), true) if *waited_ms == Some(0) => format!("Waited: for {from} ({setback})"),
        (Some(time), true) => format!("Waited: {time} for {from} ({setback})"),
        (Some(time), false) => format!("Fallback: {from} → {to} ({setback}), with a wait of {time}"),
    }
}

pub fn facts(finished: &Finished) -> impl Iterator<Item = Fact> {
    let snapshot = &finished.outcome.snapshot;
    let failure =
        snapshot.failure.map(|failure| Tone::Bad.of(format!("Failure: {failure}. {}", remedy(failure, finished))));
    failure.into_iter().chain(snapshot.hops.iter().map(|hop| Tone::Notable.of(hop_line(hop))))
}

/// For `details.failure`.
pub fn details(finished: &Finished) -> Option<Value> {
    let failure = finished.outcome.snapshot.failure?;
    Some(json!({"kind": failure.kind, "resetsAt": failure.resets_at, "remedy": remedy(failure, finished)}))
}
