//! A command that a person types.

use serde::Serialize;
use ts_rs::TS;

use super::state::App;
use crate::host::{Completion, TypedCommand};
use crate::plan::{Call, PlanContext};
use crate::render::{OutputMode, Printout, Reply};
use crate::{controller, delegate, subagent};

#[derive(Serialize, TS)]
pub struct CommandReply {
    pub reply: Reply,
    /// For a pi without a UI.
    printout: Printout,
}

/// Every other name is `delegate` or a harness's. A declared agent cannot take these.
pub fn is_of_delegate(command: &str) -> bool {
    command != subagent::COMMAND_NAME && !controller::COMMAND_NAMES.contains(&command)
}

pub async fn run_command(app: &App, call: &Call, typed: &TypedCommand, output: OutputMode) -> CommandReply {
    let reply = match is_of_delegate(&typed.name) {
        true => delegate::run_command(call, &app.shown_history, typed).await,
        false => controller::run_command(call, &app.teams, typed).await.unwrap_or_else(Reply::from),
    };
    CommandReply { printout: Printout::of(&reply, output), reply }
}

pub fn complete(call: &Call, typed: &TypedCommand) -> Vec<Completion> {
    match is_of_delegate(&typed.name) {
        true => delegate::complete(&PlanContext::lenient(call), typed),
        false => controller::complete(typed),
    }
}
