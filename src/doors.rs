//! What joins the front doors: their tools and commands as one catalog, and their results as one mail.

use serde::Serialize;
use ts_rs::TS;

use crate::delegate::{self, CommandDefinition};
use crate::engine::{CHILD_MARKER, Charge, Engine, Mark, Moment, Report, ToolDefinition};
use crate::run::{Finished, limits};
use crate::sidekick;

const NOTICE_TYPE: &str = "deputy-notice";
/// Even in a crowded wake-up, each result shows this much of its answer.
const LEAST_CHARS: usize = 200;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    delegate_tool: ToolDefinition,
    delegate_commands: Vec<CommandDefinition>,
    subagent_tools: Vec<ToolDefinition>,
    /// The custom types of our messages.
    message_types: Vec<&'static str>,
    /// A process that has this variable was started by a run, and must not start runs.
    child_marker: &'static str,
}

pub fn catalog() -> Catalog {
    Catalog {
        delegate_tool: delegate::tool(),
        delegate_commands: delegate::commands(),
        subagent_tools: sidekick::tools().into(),
        message_types: vec![delegate::MESSAGE_TYPE, sidekick::MESSAGE_TYPE, NOTICE_TYPE],
        child_marker: CHILD_MARKER,
    }
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    custom_type: &'static str,
    report: Report,
}

/// What is due to a session now. Post the charges first, then the letters.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Mail {
    charges: Vec<Charge>,
    letters: Vec<Letter>,
    /// Start a turn with the last letter, or when settling, go on.
    wake: bool,
    /// For the user and not the model: results of sessions in this folder that were never saved.
    strays: Vec<Report>,
    /// Collect again after this long, even without a `mail` signal.
    ask_again_in_ms: Option<u32>,
    /// A result that would wake the parent is still to come.
    expects_more: bool,
}

pub fn collect(engine: &Engine, session: &str, moment: Moment, marks: Vec<Mark>) -> Mail {
    let collected = engine.collect(session, moment, marks);
    let notice = (!collected.elsewhere.is_empty())
        .then(|| Letter { custom_type: NOTICE_TYPE, report: sidekick::elsewhere(collected.elsewhere) });
    let lengths = collected.results.iter().map(|finished| finished.outcome.standing.output.chars().count());
    let room = room_for_each(lengths.collect(), limits::WAKE_UP_CHARS);
    Mail {
        charges: collected.charges,
        letters: notice.into_iter().chain(collected.results.iter().map(|finished| letter(finished, room))).collect(),
        wake: collected.wake,
        strays: collected.strays.iter().map(|finished| letter(finished, limits::RESULT_CHARS).report).collect(),
        ask_again_in_ms: collected.ask_again_in.map(|wait| wait.as_millis() as u32 + 1),
        expects_more: collected.expects_more,
    }
}

fn letter(finished: &Finished, room: usize) -> Letter {
    match finished.spec.is_sidekick() {
        true => Letter { custom_type: sidekick::MESSAGE_TYPE, report: sidekick::report(finished, room) },
        false => Letter { custom_type: delegate::MESSAGE_TYPE, report: delegate::report(finished, room) },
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
