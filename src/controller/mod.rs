//! The controller's entry point: a team of named agents, a tracker of their tasks, and knowledge bases.
//!
//! An agent's run is an ordinary run of the engine. A `TaskSync` follows it and keeps its task true, so it makes no
//! difference who steers or stops it. Only the pi that holds the project's `ControllerLock` writes the tracker.

mod action;
mod agents;
mod base;
mod child;
mod command;
mod context;
mod json;
mod mode_file;
mod news;
mod offer;
mod project;
mod prompts;
mod report;
mod summaries;
mod tasks;
#[cfg(test)]
mod tests;
mod tool;
mod views;
mod widget;
mod wording;
mod work;

use std::collections::BTreeSet;
use std::path::Path;

pub use child::{AgentSetup, Guard};
pub use command::{COMMAND_NAMES, commands, complete};
#[cfg(test)]
pub use news::Reaction;
pub use news::{TeamNews, hear};
pub use offer::{SplitOffer, offer};
use serde::Serialize;
use serde_json::Value;
pub use tasks::team::Teams;
pub use tool::TOOL_NAME;
use ts_rs::TS;
#[cfg(test)]
pub use widget::TeamView;
pub use widget::view;

use self::agents::agent::{self, Agent};
use self::context::ControllerContext;
use self::tasks::task::DispatchRequest;
use self::tasks::task_sync::Dispatcher;
use self::tasks::{dispatch, lifecycle};
use crate::engine::Engine;
use crate::host::TypedCommand;
use crate::plan::{Call, Messaged};
use crate::render::Reply;
use crate::run::{Assignment, Refusal};

/// The providers whose models the project's agents use, and whether the project's extensions may be searched for them.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct AgentProviders {
    names: BTreeSet<String>,
    is_trusted: bool,
}

pub async fn call_tool(call: &Call, teams: &Teams, params: Value) -> Result<Reply, Refusal> {
    let context = ControllerContext::new(call, teams);
    noting_trust(&context, work::work(&context, params)).await
}

pub async fn run_command(
    call: &Call,
    teams: &Teams,
    TypedCommand { name, text }: &TypedCommand,
) -> Result<Reply, Refusal> {
    let context = ControllerContext::new(call, teams);
    match name.as_str() {
        command::AGENT_COMMAND => noting_trust(&context, agents::creation::creation_prompt(&context, text)).await,
        _ => noting_trust(&context, command::command(&context, text)).await,
    }
}

/// At a session's start. `saved` is the mode that the session's own entries record.
pub async fn restore(call: &Call, teams: &Teams, saved: Option<bool>) -> Reply {
    let context = ControllerContext::new(call, teams);
    noting_trust(&context, command::restore(&context, saved)).await
}

/// For a pi without a UI that is about to exit: the report, if its controller has worked on any task.
pub fn last_words(engine: &Engine, teams: &Teams, project: &Path, session: &str) -> Option<Reply> {
    let team = teams.of(project);
    let has_worked = team.state().controller.has_worked;
    has_worked.then(|| report::report(engine, &team, session))
}

/// The widget has no call of its own from which to learn whether the summaries' settings are trusted.
async fn noting_trust<T>(context: &ControllerContext<'_>, work: impl Future<Output = T>) -> T {
    let done = work.await;
    context.team.state().summaries.is_trusted = context.call.is_trusted();
    done
}

pub async fn agent_providers(call: &Call, teams: &Teams) -> AgentProviders {
    let (context, project) = (ControllerContext::new(call, teams), &call.caller.cwd);
    let names = if context.pass_trust_gate().await.is_ok() { agent::names(project) } else { Vec::new() };
    let agents = names.iter().filter_map(|name| Agent::read(project, name).ok());
    let choices = agents.filter(|agent| agent.tier().is_none()).flat_map(|agent| agent.choices);
    let names = choices.filter_map(|choice| Some(choice.model?.split_once('/')?.0.to_owned())).collect();
    AgentProviders { names, is_trusted: call.is_trusted() }
}

/// For `subagent_message`: steers the task's live run, or dispatches its agent again with the message as guidance.
pub async fn message(
    call: &Call,
    teams: &Teams,
    id: &str,
    to: &Assignment,
    message: &str,
) -> Result<Messaged, Refusal> {
    let context = ControllerContext::new(call, teams);
    let writing = context.lock_for_writing().await?;
    if lifecycle::live_key(&writing, &to.task)
        .is_some_and(|key| key.session == call.session() && id.parse() == Ok(key.id))
    {
        return lifecycle::steer(&writing, &to.task, message).await.map(|(id, how)| Messaged::Steered(id, how));
    }
    let last = context.team.task(&to.task)?.last_run_of(&to.agent).cloned().unwrap_or_default();
    let request = DispatchRequest {
        agent: to.agent.clone(),
        guidance: Some(message.trim().to_owned()),
        model: last.model,
        think: last.think,
        ..DispatchRequest::default()
    };
    let key = dispatch::dispatch(&writing, &to.task, request, Dispatcher::Other).await?.key;
    key.map(Messaged::Continued)
        .ok_or_else(|| Refusal::unavailable(format!("Task {} is waiting for other tasks.", to.task)))
}

#[cfg(any(test, fuzzing))]
pub fn parse_agent(text: &str) {
    drop(Agent::parse("fuzzed", text));
}
