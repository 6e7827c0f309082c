//! A job's lines in its result: one for each round, and where the work stands with its reviewer.

use serde_json::{Value, json};

use super::result::{Fact, Tone};
use crate::run::{Finished, Review, Round, limits, text};

fn line(Round { steps, spend }: &Round) -> String {
    let steps = if steps.is_empty() { "did not finish".to_owned() } else { steps.join(" · ") };
    [steps].into_iter().chain(spend.map(|spend| spend.cost_text())).collect::<Vec<_>>().join(" · ")
}

pub fn facts(Finished { outcome, .. }: &Finished) -> impl Iterator<Item = Fact> {
    let rounds = outcome.snapshot.rounds.iter().zip(1..);
    let lines = rounds.map(|(round, number): (_, u32)| Tone::Plain.of(format!("Round {number}: {}", line(round))));
    let review = match &outcome.snapshot.review {
        None | Some(Review::Approve) => Vec::new(),
        // On one line for the model, where a reviewer's own lines could pose as facts.
        Some(Review::Revise { findings }) => vec![
            Tone::ForModel
                .of(format!("Not approved. Still open: {}", text::one_line(findings, limits::FINDINGS_CHARS))),
            Tone::ForPerson.of(format!("Not approved. Still open:\n{}", text::head(findings, limits::FINDINGS_CHARS))),
        ],
        Some(Review::Unreviewed { why }) => vec![Tone::Bad.of(format!("Unreviewed: {why}."))],
    };
    lines.chain(review)
}

/// For `details.rounds`.
pub fn details(Finished { outcome, .. }: &Finished) -> Vec<Value> {
    let facts = |round: &Round| json!({"steps": round.steps, "costUsd": round.spend.and_then(|spend| spend.usd)});
    outcome.snapshot.rounds.iter().map(facts).collect()
}
