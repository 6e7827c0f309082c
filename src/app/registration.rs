//! The tools and commands of all entry points, as a session registers them.

use serde::Serialize;
use ts_rs::TS;

use super::commands::is_of_delegate;
use super::name_clashes::{Clashes, TakenName};
use super::state::{App, TOOL_NAMES};
use crate::controller::{self, SplitOffer};
use crate::host::{CommandDefinition, ToolDefinition};
use crate::plan::{Call, PlanContext};
use crate::worker::CHILD_MARKER;
use crate::{delegate, render, subagent};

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
    Catalog { tool_names: TOOL_NAMES.into(), message_types: render::MESSAGE_TYPES.into(), child_marker: CHILD_MARKER }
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

pub fn offer(app: &App, call: &Call, taken: &[TakenName]) -> Offer {
    let (context, mut clashes, mut offer) = (PlanContext::lenient(call), Clashes::among(taken), Offer::default());
    let enable = &context.settings.enable;
    if enable.delegate {
        offer.tools.extend(delegate::tools(&context).into_iter().filter(|tool| clashes.are_free(&[tool.name], &[])));
    }
    // Half a family would pair our ids with another extension's agents.
    if enable.subagents && clashes.are_free(&subagent::tools().map(|tool| tool.name), &[]) {
        offer.tools.extend(subagent::tools());
    }
    if !offer.tools.is_empty() && clashes.are_free(&[delegate::CHANGES_TOOL], &[]) {
        offer.tools.push(delegate::changes_tool());
    }
    let aliases =
        delegate::commands(&context).into_iter().filter(|command| enable.delegate && is_of_delegate(&command.name));
    let commands = aliases.chain(enable.subagents.then(subagent::command));
    offer.commands.extend(commands.filter(|command| clashes.are_free(&[], &[&command.name])));
    if enable.split && clashes.are_free(&[controller::TOOL_NAME], &controller::COMMAND_NAMES) {
        offer.commands.extend(controller::commands());
        offer.split = Some(controller::offer(&app.teams, &call.caller.cwd));
    }
    // Other faults in the settings are named in a run's result. A bad `enable` leads to no run, so it is named now.
    let of_switches = context.settings.switch_warnings.iter().cloned();
    Offer { warnings: of_switches.chain(clashes.warnings()).collect(), ..offer }
}
