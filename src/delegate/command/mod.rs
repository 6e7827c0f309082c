//! `/delegate` and the command of each harness.

mod completion;
mod config;
mod grammar;
mod help;
mod history;
mod host_status;
mod listing;
mod prune;
mod rerun;
mod status;

pub use completion::complete;
pub use grammar::{COMMAND_NAME, addressee, has_flag, reads_as_command};
pub use history::ShownHistory;
pub use listing::list_modes;

use self::grammar::{Subcommand, Vocabulary};
use super::changes;
use super::start::start;
use crate::engine::Delivery;
use crate::host::{CommandDefinition, TypedCommand};
use crate::plan::agents::AgentDef;
use crate::plan::{Call, Origin, PlanContext, RunRequest};
use crate::render::{self, BY_THE_USER, Reply, ReplyKind};
use crate::run::{PI_HARNESS, Refusal, RunId};

pub fn commands(context: &PlanContext) -> Vec<CommandDefinition> {
    let registry = context.registry();
    let alias = |name: &str| CommandDefinition {
        name: name.into(),
        description: format!("Hand a task to {}: [mode] <task>", registry.title(name)),
    };
    let general = CommandDefinition {
        name: COMMAND_NAME.into(),
        description: "Hand a task to another coding agent: [harness] [mode] <task>".into(),
    };
    [general]
        .into_iter()
        .chain(registry.names().into_iter().filter(|name| ![PI_HARNESS, COMMAND_NAME].contains(name)).map(alias))
        .collect()
}

/// A run's result also goes through the outbox. The reply is for showing anything else, and for printing.
pub async fn run_command(call: &Call, shown: &ShownHistory, typed: &TypedCommand) -> Reply {
    let reply = run(call, shown, typed).await.unwrap_or_else(Reply::from);
    let is_for_script = typed.text.contains("json")
        && with_vocabulary(&PlanContext::lenient(call), |words| grammar::asks_for_json(typed, words));
    Reply { is_for_script, ..reply }
}

pub fn typed_request(call: &Call, typed: &TypedCommand) -> Result<(RunRequest, Origin), Refusal> {
    with_vocabulary(&PlanContext::open(call)?, |words| grammar::request(typed, words))
}

fn with_vocabulary<T>(context: &PlanContext, read: impl FnOnce(&Vocabulary) -> T) -> T {
    // A short name is too near to ordinary words for a near miss of it to mean anything.
    let other_readers = || {
        let readers =
            context.agents.winners().into_iter().filter(|entry| entry.agent.as_ref().is_ok_and(AgentDef::is_read_only));
        readers.map(|entry| entry.name.clone()).filter(|name| name.contains(['-', '_'])).collect()
    };
    read(&Vocabulary {
        has_hosts: context.settings.has_hosts(),
        harnesses: &context.registry().names(),
        modes: &context.agents.mode_names(),
        is_mode: &|word| context.agents.is_name(word),
        reading_modes: &context.agents.reading_mode_names(),
        other_readers: &other_readers,
    })
}

/// The first word, if it was taken for a harness that is not installed, as in `cursor jumps to the end of the line`.
fn absent_harness_in_front(context: &PlanContext, typed: &TypedCommand, request: &RunRequest) -> Option<String> {
    let name = request.harness.clone().filter(|_| request.mode.is_none() && request.host.is_none())?;
    let registry = context.registry();
    (typed.text.starts_with(&name) && registry.kind_of(&name).is_some() && !registry.is_present(&name)).then_some(name)
}

async fn run(call: &Call, shown: &ShownHistory, typed: &TypedCommand) -> Result<Reply, Refusal> {
    let context = PlanContext::open(call)?;
    if let Some(host) = grammar::status_of(typed).filter(|name| context.settings.hosts.contains_key(*name)) {
        return host_status::status(&context, host).await;
    }
    let subcommand = grammar::subcommand(typed, &context.registry().names())?;
    match subcommand {
        Some(Subcommand::Help) => Ok(Reply::page(&help::help(&context))),
        Some(Subcommand::Status(harness)) => Ok(status::status(&context, harness.as_deref()).await),
        Some(Subcommand::List { harness, find }) => listing::list(&context, harness.as_deref(), find.as_deref()),
        Some(Subcommand::Watch(run)) => watch(call, run).await,
        Some(Subcommand::Stop(id)) => stop(call, &id).await,
        Some(Subcommand::Config) => config::show(&context),
        Some(Subcommand::ConfigInit) => config::initialize(&context),
        Some(Subcommand::History(words)) => history::history(&context, shown, &words).await,
        Some(Subcommand::Prune(request)) => prune::prune(call, request).await,
        Some(Subcommand::Worktrees) => changes::list(call).await,
        Some(Subcommand::Changes { action, id, script }) => changes::run_command(call, action, &id, script).await,
        Some(Subcommand::Rerun(rest)) => {
            let (request, origin) = rerun::request(&context, shown, &rest, grammar::pinned_harness(typed)).await?;
            start(call, request, origin).await
        }
        None => {
            let (request, origin) = with_vocabulary(&context, |words| grammar::request(typed, words))?;
            let doubtful = absent_harness_in_front(&context, typed, &request);
            start(call, request, origin).await.map_err(|refusal| match doubtful {
                Some(word) => refusal.reworded(|why| {
                    format!("{why} If {word:?} starts the task, put a mode such as general before it.")
                }),
                None => refusal,
            })
        }
    }
}

/// The overlay shows the runs of one call, so for any more there is the list.
async fn watch(call: &Call, run: Option<RunId>) -> Result<Reply, Refusal> {
    let (sessions, session) = (&call.engine.sessions, call.session());
    let live: Vec<_> = sessions.runs(session).await.into_iter().filter(|view| view.call.is_some()).collect();
    match run {
        Some(run) => drop(call.engine.find(session, &run.to_string()).await?),
        None if live.is_empty() => {
            return Err(Refusal::unavailable("No delegated run is live. /subagents has this session's ended ones."));
        }
        None => {}
    }
    let latest = sessions.board(session).calls.pop();
    let reply = Reply::saying(
        live.iter()
            .map(|view| format!("{} {} · {} · {}", view.id, view.label, view.title, view.activity))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    let reply = reply.with("watch", latest.as_ref().map(|latest| &latest.id));
    Ok(match latest.filter(|latest| run.is_none() && live.iter().all(|view| view.call.as_ref() == Some(&latest.id))) {
        Some(only) => Reply { text: only.title, ..reply }.of_kind(ReplyKind::Watch { call: only.id }),
        None => reply.of_kind(ReplyKind::Browse { run }),
    })
}

async fn stop(call: &Call, id: &str) -> Result<Reply, Refusal> {
    let stopping = call.engine.stop(call.session(), id, BY_THE_USER, Delivery::Quiet).await?;
    Ok(render::stop(stopping.await?))
}

#[cfg(any(fuzzing, test))]
pub fn parse_command(text: &str) {
    let (typed, harnesses) = (TypedCommand { name: COMMAND_NAME.into(), text: text.into() }, ["claude", "codex"]);
    let _ = grammar::subcommand(&typed, &harnesses);
    let vocabulary = Vocabulary {
        has_hosts: true,
        harnesses: &harnesses,
        modes: &["ask"],
        is_mode: &|word| word == "ask",
        reading_modes: &[],
        other_readers: &Vec::new,
    };
    if let Ok((request, _)) = grammar::request(&typed, &vocabulary) {
        assert!(
            text.contains("--") || !text.is_ascii() || text.trim_end().ends_with(&request.task),
            "the task was changed"
        );
        let _ = crate::plan::scope::Scope::of(&request, None, None, &mut Vec::new());
    }
}
