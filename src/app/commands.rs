//! A command that a person types.

use serde::Serialize;
use ts_rs::TS;

use super::control;
use super::state::App;
use crate::host::{Completion, TypedCommand};
use crate::plan::{self, Call, PlanContext};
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
        true => match message_to_task(app, call, typed).await {
            Some(reply) => reply,
            None => delegate::run_command(call, &app.shown_history, typed).await,
        },
        false => controller::run_command(call, &app.teams, typed).await.unwrap_or_else(Reply::from),
    };
    CommandReply { printout: Printout::of(&reply, output), reply }
}

/// `/delegate a1 …` for a run on a controller's task, which only the controller can continue.
async fn message_to_task(app: &App, call: &Call, typed: &TypedCommand) -> Option<Reply> {
    let id = delegate::addressee(&typed.text)?.0.to_string();
    let spec = call.engine.find(call.session(), &id).await.ok().filter(|(spec, _)| spec.assignment.is_some())?.0;
    let sending = async {
        let (request, origin) = delegate::typed_request(call, typed)?;
        plan::check_only_a_message(&id, &spec, &request, &origin)?;
        control::message_in_turn(app, call, app.turns.join().await, &id, &request.task).await
    };
    Some(sending.await.unwrap_or_else(Reply::from))
}

pub async fn complete(call: &Call, typed: &TypedCommand) -> Vec<Completion> {
    match is_of_delegate(&typed.name) {
        true => delegate::complete(&PlanContext::lenient(call), typed).await,
        false => controller::complete(typed),
    }
}
