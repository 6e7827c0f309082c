//! What is due to a session: charges for its footer, and results as messages.

use std::sync::Arc;

use serde::Serialize;
use ts_rs::TS;

use crate::engine::{Charge, Engine, Mark, Moment};
use crate::render::{self, Reply};
use crate::run::{Finished, RunKey, limits};

/// Even in a crowded wake-up, each result shows this much of its answer.
const LEAST_CHARS: usize = 200;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ResultMessage {
    custom_type: &'static str,
    pub reply: Reply,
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
    orphaned_results: Vec<Reply>,
    /// Collect again after this long, even without a `mail` signal.
    ask_again_in_ms: Option<u32>,
    /// A result that would wake the parent is still to come.
    expects_more: bool,
    /// Call `sync`, which does the file work that `collect` leaves undone.
    needs_sync: bool,
}

pub fn collect(engine: &Engine, session: &str, moment: Moment, marks: Vec<Mark>) -> Mail {
    let collected = engine.sessions.collect(session, moment, marks);
    let notice = (!collected.elsewhere.is_empty()).then(|| elsewhere(collected.elsewhere));
    let notices = notice.into_iter().chain(collected.alerts.into_iter().map(alert));
    let reminder =
        collected.reminder.map(|text| ResultMessage { custom_type: render::NOTICE_TYPE, reply: Reply::saying(text) });
    let lengths = collected.results.iter().map(|finished| finished.outcome.snapshot.output.chars().count());
    let room = room_for_each(lengths.collect(), limits::WAKE_UP_CHARS);
    Mail {
        charges: collected.charges,
        results: notices.chain(result_messages(collected.results, room)).chain(reminder).collect(),
        wake: collected.wake,
        orphaned_results: result_messages(collected.orphaned_results, limits::RESULT_CHARS)
            .into_iter()
            .map(|message| message.reply)
            .collect(),
        ask_again_in_ms: collected.ask_again_in.map(|wait| wait.as_millis() as u32 + 1),
        expects_more: collected.expects_more,
        needs_sync: collected.needs_sync,
    }
}

/// One for each result, but one for all members of a fan-out.
fn result_messages(mut results: Vec<Arc<Finished>>, room: usize) -> Vec<ResultMessage> {
    let mut messages = Vec::new();
    while let Some(first) = results.first().cloned() {
        let is_with_it = |other: &mut Arc<Finished>| {
            other.key == first.key || first.spec.fanout_id().is_some_and(|id| other.spec.fanout_id() == Some(id))
        };
        let reply = render::results(&results.extract_if(.., is_with_it).collect::<Vec<_>>(), room);
        messages.push(ResultMessage { custom_type: render::message_type(&first.spec), reply });
    }
    messages
}

/// For a fork whose history says that these runs were started.
fn elsewhere(keys: Vec<RunKey>) -> ResultMessage {
    let ids = keys.iter().map(|key| key.id.to_string()).collect::<Vec<_>>().join(", ");
    let text = format!(
        "This session is a fork. The results of {ids} go to the session it was forked from, and will not arrive here."
    );
    ResultMessage { custom_type: render::NOTICE_TYPE, reply: Reply::saying(text).marked(Mark::Elsewhere { keys }) }
}

fn alert((key, news): (RunKey, String)) -> ResultMessage {
    let reply =
        Reply::saying(news).telling_model(" If that is expected, do nothing. Otherwise send it a message, or stop it.");
    ResultMessage { custom_type: render::NOTICE_TYPE, reply: reply.with("id", key.id).marked(Mark::Alert { key }) }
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
