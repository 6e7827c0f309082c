//! What joins the front doors: their tools and commands as one catalog, and their results as one mail.

use std::sync::Arc;

use serde::Serialize;
use ts_rs::TS;

use crate::delegate::{self, CommandDefinition, Desk};
use crate::engine::{CHILD_MARKER, Caller, Charge, Engine, Mark, Messaged, Moment, Report, ToolDefinition};
use crate::run::{Assignment, Finished, Permission, Refusal, RunId, limits};
use crate::sidekick;
use crate::split::{self, SplitOffer};

const NOTICE_TYPE: &str = "deputy-notice";
/// Even in a crowded wake-up, each result shows this much of its answer.
const LEAST_CHARS: usize = 200;

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    tool_names: Vec<&'static str>,
    /// The custom types of our messages.
    message_types: Vec<&'static str>,
    /// A process that has this variable was started by a run, and must not start runs.
    child_marker: &'static str,
}

pub fn catalog() -> Catalog {
    Catalog {
        tool_names: delegate::TOOL_NAMES
            .into_iter()
            .chain(sidekick::tools().map(|tool| tool.name))
            .chain([split::TOOL_NAME])
            .collect(),
        message_types: vec![delegate::MESSAGE_TYPE, sidekick::MESSAGE_TYPE, split::MESSAGE_TYPE, NOTICE_TYPE],
        child_marker: CHILD_MARKER,
    }
}

/// What to register in a session. A front door that the settings turn off has nothing here.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    delegate_tools: Vec<ToolDefinition>,
    delegate_commands: Vec<CommandDefinition>,
    subagent_tools: Vec<ToolDefinition>,
    split: Option<SplitOffer>,
}

pub fn modes(engine: &Arc<Engine>, caller: &Caller, harness: Option<&str>) -> Report {
    delegate::list_modes(&Desk::lenient(engine, caller), harness).unwrap_or_else(Report::from)
}

pub fn offer(engine: &Arc<Engine>, caller: &Caller) -> Offer {
    let desk = Desk::lenient(engine, caller);
    let enable = &desk.settings.enable;
    Offer {
        delegate_tools: if enable.delegate { delegate::tools(&desk).into() } else { Vec::new() },
        delegate_commands: if enable.delegate { delegate::commands(&desk) } else { Vec::new() },
        subagent_tools: if enable.subagents { sidekick::tools().into() } else { Vec::new() },
        split: enable.split.then(|| split::offer(caller)),
    }
}

/// How far a message gets without waiting.
enum Routed {
    Sent((RunId, Messaged)),
    ToAgent(Assignment),
    ToHarness,
}

/// Sends a message to any run. What needs no dialog is done before this returns, so messages keep their order.
pub fn message(engine: Arc<Engine>, caller: Caller, id: String, message: String) -> impl Future<Output = Report> {
    let routed = route(&engine, &caller, &id, &message);
    let sending = async move {
        match routed? {
            Routed::Sent(sent) => Ok(sent),
            Routed::ToAgent(assignment) => split::message(&engine, &caller, &id, &assignment, &message).await,
            Routed::ToHarness => delegate::message(&engine, &caller, &id, &message).await,
        }
    };
    async { sending.await.map_or_else(Report::from, sidekick::messaged) }
}

fn route(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<Routed, Refusal> {
    Refusal::check_prompt("message", message)?;
    let (spec, ended) = engine.find(caller.session.as_deref().unwrap_or_default(), id)?;
    if let Some(assignment) = &spec.assignment {
        Ok(Routed::ToAgent(assignment.clone()))
    } else if spec.is_sidekick() {
        engine
            .message(caller, id, message, |ended| sidekick::continued(engine, caller, ended, message))
            .map(Routed::Sent)
    } else if ended.is_none() && spec.permission() != Some(Permission::Danger) {
        delegate::steer(engine, caller, id, message).map(Routed::Sent)
    } else {
        Ok(Routed::ToHarness)
    }
}

pub async fn stop(engine: Arc<Engine>, session: String, id: String, by_user: bool) -> Report {
    let report = |finished: &Finished, room| letter(&[Arc::new(finished.clone())], room).report;
    sidekick::stop(&engine, &session, &id, by_user, report).await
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
        letters: notice.into_iter().chain(letters(collected.results, room)).collect(),
        wake: collected.wake,
        strays: letters(collected.strays, limits::RESULT_CHARS).into_iter().map(|letter| letter.report).collect(),
        ask_again_in_ms: collected.ask_again_in.map(|wait| wait.as_millis() as u32 + 1),
        expects_more: collected.expects_more,
    }
}

/// One for each result, but one for all members of a fan-out.
fn letters(mut results: Vec<Arc<Finished>>, room: usize) -> Vec<Letter> {
    let mut letters = Vec::new();
    while let Some(first) = results.first().cloned() {
        let is_with_it = |other: &mut Arc<Finished>| {
            other.key == first.key || first.spec.fanout_id().is_some_and(|id| other.spec.fanout_id() == Some(id))
        };
        letters.push(letter(&results.extract_if(.., is_with_it).collect::<Vec<_>>(), room));
    }
    letters
}

fn letter(runs: &[Arc<Finished>], room: usize) -> Letter {
    if let Some((only, assignment)) = runs.first().and_then(|only| Some((only, only.spec.assignment.as_ref()?))) {
        return Letter { custom_type: split::MESSAGE_TYPE, report: split::report(only, assignment, room) };
    }
    match runs {
        [only] if only.spec.is_sidekick() => {
            Letter { custom_type: sidekick::MESSAGE_TYPE, report: sidekick::report(only, room) }
        }
        runs => Letter { custom_type: delegate::MESSAGE_TYPE, report: delegate::report_of(runs, room) },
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
