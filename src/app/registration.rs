//! The tools and commands of all entry points, as a session registers them.

use std::sync::Arc;

use serde::Serialize;
use ts_rs::TS;

use super::mail::NOTICE_TYPE;
use super::name_clashes::{Clashes, TakenName};
use crate::controller::{self, SplitOffer};
use crate::delegate;
use crate::engine::{CHILD_MARKER, Caller, CommandDefinition, Engine, ToolDefinition};
use crate::plan::PlanContext;
use crate::run::command::{Completion, TypedCommand};
use crate::subagent;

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
            .chain(subagent::tools().map(|tool| tool.name))
            .chain([controller::TOOL_NAME])
            .collect(),
        message_types: vec![delegate::MESSAGE_TYPE, subagent::MESSAGE_TYPE, controller::MESSAGE_TYPE, NOTICE_TYPE],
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

pub fn offer(engine: &Arc<Engine>, caller: &Caller, taken: &[TakenName]) -> Offer {
    let (context, mut clashes, mut offer) =
        (PlanContext::lenient(engine, caller), Clashes::among(taken), Offer::default());
    let enable = &context.settings.enable;
    if enable.delegate {
        offer.tools.extend(delegate::tools(&context).into_iter().filter(|tool| clashes.are_free(&[tool.name], &[])));
    }
    // Half a family would pair our ids with another extension's agents.
    if enable.subagents && clashes.are_free(&subagent::tools().map(|tool| tool.name), &[]) {
        offer.tools.extend(subagent::tools());
    }
    let aliases =
        delegate::commands(&context).into_iter().filter(|command| enable.delegate && is_delegates(&command.name));
    let commands = aliases.chain(enable.subagents.then(subagent::command));
    offer.commands.extend(commands.filter(|command| clashes.are_free(&[], &[&command.name])));
    if enable.split && clashes.are_free(&[controller::TOOL_NAME], &controller::COMMAND_NAMES) {
        offer.commands.extend(controller::commands());
        offer.split = Some(controller::offer(caller));
    }
    // Other faults in the settings are named in a run's result. A bad `enable` leads to no run, so it is named now.
    let of_switches = context.settings.warnings.iter().filter(|warning| warning.contains("delegate.enable")).cloned();
    Offer { warnings: of_switches.chain(clashes.warnings()).collect(), ..offer }
}

/// A declared agent could have the name of another entry point's command.
fn is_delegates(command: &str) -> bool {
    command != subagent::COMMAND_NAME && !controller::COMMAND_NAMES.contains(&command)
}

pub fn complete(engine: &Arc<Engine>, caller: &Caller, typed: &TypedCommand) -> Vec<Completion> {
    match is_delegates(&typed.name) {
        true => delegate::complete(&PlanContext::lenient(engine, caller), typed),
        false => controller::complete(typed),
    }
}
