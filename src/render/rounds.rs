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
    let review = outcome.snapshot.review.iter().filter_map(|review| match review {
        Review::Approve => None,
        Review::Revise { findings } => {
            Some(format!("Not approved. Still open: {}", text::one_line(findings, limits::FINDINGS_CHARS)))
        }
        Review::Unreviewed { why } => Some(format!("Unreviewed: {why}.")),
    });
    lines.chain(review.map(|line| Tone::Bad.of(line)))
}

/// For `details.rounds`.
pub fn details(Finished { outcome, .. }: &Finished) -> Vec<Value> {
    let facts = |round: &Round| json!({"steps": round.steps, "costUsd": round.spend.and_then(|spend| spend.usd)});
    outcome.snapshot.rounds.iter().map(facts).collect()
}
