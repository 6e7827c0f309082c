//! The tools and commands of all front doors, as a session registers them.

use std::sync::Arc;

use serde::Serialize;
use ts_rs::TS;

use super::clash::{Clashes, Taken};
use super::mail::NOTICE_TYPE;
use crate::delegate::{self, Completion, Desk, TypedCommand};
use crate::engine::{CHILD_MARKER, Caller, CommandDefinition, Engine, ToolDefinition};
use crate::sidekick;
use crate::split::{self, SplitOffer};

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

/// It lacks what the settings turn off, and the names that other extensions have.
#[derive(Default, Serialize, TS)]
pub struct Offer {
    tools: Vec<ToolDefinition>,
    commands: Vec<CommandDefinition>,
    split: Option<SplitOffer>,
    /// For the user: what was left out, and how to get it.
    warnings: Vec<String>,
}

pub fn offer(engine: &Arc<Engine>, caller: &Caller, taken: &[Taken]) -> Offer {
    let (desk, mut clashes, mut offer) = (Desk::lenient(engine, caller), Clashes::among(taken), Offer::default());
    let enable = &desk.settings.enable;
    if enable.delegate {
        offer.tools.extend(delegate::tools(&desk).into_iter().filter(|tool| clashes.are_free(&[tool.name], &[])));
    }
    // Half a family would pair our ids with another extension's agents.
    if enable.subagents && clashes.are_free(&sidekick::tools().map(|tool| tool.name), &[]) {
        offer.tools.extend(sidekick::tools());
    }
    let aliases =
        delegate::commands(&desk).into_iter().filter(|command| enable.delegate && is_delegates(&command.name));
    let commands = aliases.chain(enable.subagents.then(sidekick::command));
    offer.commands.extend(commands.filter(|command| clashes.are_free(&[], &[&command.name])));
    if enable.split && clashes.are_free(&[split::TOOL_NAME], &split::COMMAND_NAMES) {
        offer.commands.extend(split::commands());
        offer.split = Some(split::offer(caller));
    }
    // Others are told in a result, but a door that fails to close gives none.
    let of_switches = desk.settings.warnings.iter().filter(|warning| warning.contains("delegate.enable")).cloned();
    Offer { warnings: of_switches.chain(clashes.warnings()).collect(), ..offer }
}

/// A declared agent could have the name of another door's command.
fn is_delegates(command: &str) -> bool {
    command != sidekick::COMMAND_NAME && !split::COMMAND_NAMES.contains(&command)
}

pub fn complete(engine: &Arc<Engine>, caller: &Caller, typed: &TypedCommand) -> Vec<Completion> {
    match is_delegates(&typed.name) {
        true => delegate::complete(&Desk::lenient(engine, caller), typed),
        false => split::complete(typed),
    }
}
