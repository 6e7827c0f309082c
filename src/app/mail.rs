//! What is due to a session, with each result in the words of its entry point.

use std::sync::Arc;

use serde::Serialize;
use ts_rs::TS;

use crate::engine::{Charge, Engine, Mark, Moment, Report};
use crate::run::{Finished, limits};
use crate::{controller, delegate, subagent};

pub const NOTICE_TYPE: &str = "deputy-notice";
/// Even in a crowded wake-up, each result shows this much of its answer.
const LEAST_CHARS: usize = 200;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ResultMessage {
    custom_type: &'static str,
    pub report: Report,
}

/// What is due to a session now. Post the charges first, then the results.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Mail {
    charges: Vec<Charge>,
    results: Vec<ResultMessage>,
    /// Start a turn with the last result, or when settling, go on.
    wake: bool,
    /// For the user and not the model: results of sessions in this folder that were never saved.
    orphaned_results: Vec<Report>,
    /// Collect again after this long, even without a `mail` signal.
    ask_again_in_ms: Option<u32>,
    /// A result that would wake the parent is still to come.
    expects_more: bool,
}

pub fn collect(engine: &Engine, session: &str, moment: Moment, marks: Vec<Mark>) -> Mail {
    let collected = engine.collect(session, moment, marks);
    let notice = (!collected.elsewhere.is_empty())
        .then(|| ResultMessage { custom_type: NOTICE_TYPE, report: subagent::elsewhere(collected.elsewhere) });
    let lengths = collected.results.iter().map(|finished| finished.outcome.snapshot.output.chars().count());
    let room = room_for_each(lengths.collect(), limits::WAKE_UP_CHARS);
    Mail {
        charges: collected.charges,
        results: notice.into_iter().chain(result_messages(collected.results, room)).collect(),
        wake: collected.wake,
        orphaned_results: result_messages(collected.orphaned_results, limits::RESULT_CHARS)
            .into_iter()
            .map(|message| message.report)
            .collect(),
        ask_again_in_ms: collected.ask_again_in.map(|wait| wait.as_millis() as u32 + 1),
        expects_more: collected.expects_more,
    }
}

/// One for each result, but one for all members of a fan-out.
fn result_messages(mut results: Vec<Arc<Finished>>, room: usize) -> Vec<ResultMessage> {
    let mut messages = Vec::new();
    while let Some(first) = results.first().cloned() {
        let is_with_it = |other: &mut Arc<Finished>| {
            other.key == first.key || first.spec.fanout_id().is_some_and(|id| other.spec.fanout_id() == Some(id))
        };
        messages.push(result_message(&results.extract_if(.., is_with_it).collect::<Vec<_>>(), room));
    }
    messages
}

pub fn result_message(runs: &[Arc<Finished>], room: usize) -> ResultMessage {
    if let Some((only, assignment)) = runs.first().and_then(|only| Some((only, only.spec.assignment.as_ref()?))) {
        return ResultMessage {
            custom_type: controller::MESSAGE_TYPE,
            report: controller::report(only, assignment, room),
        };
    }
    match runs {
        [only] if only.spec.is_subagent() => {
            ResultMessage { custom_type: subagent::MESSAGE_TYPE, report: subagent::report(only, room) }
        }
        runs => ResultMessage { custom_type: delegate::MESSAGE_TYPE, report: delegate::report_of(runs, room) },
    }
}

/// The length to which the longest answers are cut so that all fit in `total`. Short ones stay whole.
fn room_for_each(mut lengths: Vec<usize>, mut total: usize) -> usize {
    lengths.sort_unstable();
    for (placed, length) in lengths.iter().enumerate() {
        let share = total / (lengths.len() - placed);
        if *length > share {
            return share.max(LEAST_CHARS);
        }
        total -= length;
    }
    limits::RESULT_CHARS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_answers_give_way_in_a_crowded_wake_up() {
        assert_eq!(room_for_each(vec![2_000; 50], 200_000), limits::RESULT_CHARS);
        assert_eq!(room_for_each([vec![30_000; 10], vec![1_000; 10]].concat(), 200_000), 19_000);
    }
}
