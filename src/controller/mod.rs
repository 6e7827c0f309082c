//! The controller's entry point: a team of named agents, a tracker of their tasks, and knowledge bases.
//!
//! An agent's run is an ordinary run of the engine. A [`tasks::task_sync::TaskSync`] follows it and keeps the task true, so it makes
//! no difference who steers or stops it. Only the pi that holds the project's [`tasks::lock::ControllerLock`] writes the tracker.

mod agents;
mod base;
mod child;
mod command;
mod context;
mod json;
mod mode_file;
mod params;
mod project;
mod prompts;
mod summaries;
mod tasks;
#[cfg(test)]
mod tests;
mod views;
mod work;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub use child::{AgentCall, AgentSetup};
pub use command::{COMMAND_NAMES, commands, complete};
pub use params::TOOL_NAME;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;
pub use views::{MESSAGE_TYPE, report};

use self::context::ControllerContext;
use self::mode_file::ModeFile;
use self::summaries::SummaryRequest;
use self::tasks::task::DispatchRequest;
use self::tasks::team::Team;
use self::views::TaskRow;
use crate::engine::{Caller, Engine, Messaged, READING_TOOLS, Report, ToolDefinition};
use crate::run::{Assignment, Refusal, RunId, limits};

/// What a session needs before controller mode is loaded.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct SplitOffer {
    tool: ToolDefinition,
    /// For the system prompt, while the mode is on.
    instructions: &'static str,
    creation_type: &'static str,
    while_on: ToolLimit,
    /// For a `/split-agent` turn.
    while_creating: ToolLimit,
    /// The project's file or this process has something to restore.
    is_wanted: bool,
}

#[derive(Serialize, TS)]
pub struct ToolLimit {
    tools: Vec<&'static str>,
    /// For the model, when it calls another.
    reason: &'static str,
}

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SplitRequest {
    /// A call of `split_work`. The report has its answer in `result`.
    Work {
        #[ts(type = "unknown")]
        params: Value,
        is_creating: bool,
    },
    /// `/split`. If the report has `isOn`, that is the mode now.
    Command { text: String },
    /// `/split-agent`. The report has the turn's `prompt`.
    CreateAgent { text: String },
    /// At a session's start, with the mode that its entries record. The report has `isOn`.
    Restore { saved: Option<bool> },
    /// The report has the `providers` that the agents' files name, after the trust gate, and `isTrusted`.
    Providers,
}

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum TeamNews {
    UserSpoke,
    Summarized {
        reply: String,
    },
    SummaryFailed {
        cause: String,
    },
    /// The summaries' model is not available, or lacks the reasoning level.
    SummaryImpossible {
        cause: String,
    },
}

#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TeamView {
    rows: Vec<TaskRow>,
    /// Counts the tasks that got no row.
    more: Option<String>,
    /// A request that is due now.
    summary: Option<SummaryRequest>,
    warning: Option<String>,
}

/// At each session's start.
pub fn offer(caller: &Caller) -> SplitOffer {
    Team::leave_all_but(&caller.cwd);
    SplitOffer {
        tool: params::tool(),
        instructions: prompts::CONTROLLER,
        creation_type: agents::creation::MESSAGE_TYPE,
        while_on: ToolLimit {
            tools: [TOOL_NAME].into_iter().chain(READING_TOOLS).collect(),
            reason: "In controller mode this session only delegates and reads. Give the work to an agent with split_work.",
        },
        while_creating: ToolLimit { tools: vec![TOOL_NAME], reason: "This turn only creates an agent." },
        // A file that cannot be read is restored too, so that the user hears of it.
        is_wanted: Team::is_loaded(&caller.cwd)
            || ModeFile::load(&caller.cwd).ok().is_none_or(|file| file.is_enabled()),
    }
}

pub async fn serve(engine: Arc<Engine>, caller: Caller, request: SplitRequest) -> Report {
    let context = ControllerContext::new(&engine, &caller);
    let served = match request {
        SplitRequest::Work { params, is_creating } => context.work(params, is_creating).await,
        SplitRequest::Command { text } => context.command(&text).await,
        SplitRequest::CreateAgent { text } => context.creation_prompt(&text).await,
        SplitRequest::Restore { saved } => Ok(context.restore(saved).await),
        SplitRequest::Providers => {
            let needed = if context.pass_trust_gate().await.is_ok() { providers(&caller.cwd) } else { BTreeSet::new() };
            let is_trusted = engine.trust_decision(&caller) == Some(true);
            Ok(Report::saying(String::new(), None).with("providers", needed).with("isTrusted", is_trusted))
        }
    };
    let is_trusted = engine.trust_decision(&caller) == Some(true);
    context.team.state().summaries.is_trusted = is_trusted;
    served.unwrap_or_else(Report::from)
}

fn providers(project: &Path) -> BTreeSet<String> {
    let agents =
        agents::agent::names(project).into_iter().filter_map(|name| agents::agent::Agent::read(project, &name).ok());
    let models =
        agents.filter(|agent| agent.tier.is_none()).flat_map(|agent| agent.choices).filter_map(|choice| choice.model);
    models.filter_map(|model| Some(model.split_once('/')?.0.to_owned())).collect()
}

/// For `subagent_message`: steers the task's live run, or dispatches its agent again with the message as guidance.
pub async fn message(
    engine: &Arc<Engine>,
    caller: &Caller,
    id: &str,
    to: &Assignment,
    message: &str,
) -> Result<(RunId, Messaged), Refusal> {
    let context = ControllerContext::new(engine, caller);
    let _writing = context.lock_for_writing().await?;
    if context
        .live_key(&to.task)
        .is_some_and(|key| Some(&key.session) == caller.session.as_ref() && id.parse() == Ok(key.id))
    {
        return context.steer(&to.task, message).await;
    }
    let (model, think) = context
        .team
        .task(&to.task)?
        .last_run_of(&to.agent)
        .map(|run| (run.model.clone(), run.think.clone()))
        .unwrap_or_default();
    let order = DispatchRequest {
        agent: to.agent.clone(),
        guidance: Some(message.trim().to_owned()),
        model,
        think,
        ..DispatchRequest::default()
    };
    let key = context.dispatch(&to.task, order, true).await?.key;
    key.map(|key| (key.id, Messaged::Continued(key)))
        .ok_or_else(|| Refusal::unavailable(format!("Task {} is waiting for other tasks.", to.task)))
}

/// The widget's content. The caller makes the summary request if there is one.
pub fn view(project: &Path) -> TeamView {
    let team = Team::of(project);
    let mut state = team.current_state();
    let warning = state.summaries.reload(project);
    let (rows, hidden) = views::rows(&state, state.summaries.are_on());
    let summary = state.summary_request(Instant::now());
    TeamView { rows, more: (hidden > 0).then(|| format!("+ {hidden} more · /split status")), summary, warning }
}

/// Returns a warning for the user.
pub fn hear(project: &Path, news: TeamNews) -> Option<String> {
    let team = Team::of(project);
    let mut state = team.state();
    match news {
        TeamNews::UserSpoke => {
            state.failures.retain(|_, count| *count < limits::FAILURES_IN_A_ROW);
            None
        }
        TeamNews::Summarized { reply } => state.take_summary(Ok(reply), Instant::now()),
        TeamNews::SummaryFailed { cause } => state.take_summary(Err(cause), Instant::now()),
        TeamNews::SummaryImpossible { cause } => Some(state.summaries.give_up(&cause)),
    }
}

#[cfg(any(test, fuzzing))]
pub fn parse_agent(text: &str) {
    drop(agents::agent::Agent::parse("fuzzed", text));
}
