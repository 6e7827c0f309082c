//! `/delegate` and the command of each harness.

mod completion;
mod config;
mod grammar;
mod history;
mod listing;
mod rerun;
mod status;
mod worktrees;

pub use completion::complete;
pub use grammar::COMMAND_NAME;
pub use history::ShownHistory;
pub use listing::list_modes;

use self::grammar::{Subcommand, Vocabulary};
use super::start::start;
use crate::host::{CommandDefinition, TypedCommand};
use crate::plan::{Call, PlanContext};
use crate::render::{Reply, ReplyKind};
use crate::run::{PI_HARNESS, Refusal};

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

fn with_vocabulary<T>(context: &PlanContext, read: impl FnOnce(&Vocabulary) -> T) -> T {
    read(&Vocabulary {
        harnesses: &context.registry().names(),
        modes: &context.modes.names(),
        is_mode: &|word| context.modes.is_mode_word(word),
        reading_modes: &context.modes.reading_names(),
    })
}

async fn run(call: &Call, shown: &ShownHistory, typed: &TypedCommand) -> Result<Reply, Refusal> {
    let context = PlanContext::new(call, call.settings()?);
    let with_project_modes = || call.cancellation.interrupts(PlanContext::open(call));
    let subcommand = grammar::subcommand(typed, &context.registry().names())?;
    match subcommand {
        Some(Subcommand::Help) => Ok(Reply::page(&listing::help(&context))),
        Some(Subcommand::Status(harness)) => Ok(status::status(&context, harness.as_deref()).await),
        Some(Subcommand::List(harness)) => listing::list(&with_project_modes().await?, harness.as_deref()),
        Some(Subcommand::Watch) => watch(call),
        Some(Subcommand::Config) => config::show(&context),
        Some(Subcommand::ConfigInit) => config::initialize(&context),
        Some(Subcommand::History(words)) => history::history(&context, shown, &words).await,
        Some(Subcommand::Worktrees) => worktrees::list(call).await,
        Some(Subcommand::Worktree(action, id)) => worktrees::act(call, action, &id).await,
        Some(Subcommand::Undo(id)) => worktrees::undo(call, id.as_deref()).await,
        Some(Subcommand::Rerun(rest)) => {
            let (request, origin) = rerun::request(&context, shown, &rest, grammar::pinned_harness(typed)).await?;
            start(call, request, origin).await
        }
        None => {
            let (request, origin) =
                with_vocabulary(&with_project_modes().await?, |words| grammar::request(typed, words))?;
            start(call, request, origin).await
        }
    }
}

fn watch(call: &Call) -> Result<Reply, Refusal> {
    let latest = call.engine.sessions.board(call.session()).calls.pop();
    let latest = latest
        .ok_or_else(|| Refusal::unavailable("No delegated run is live. /subagents has this session's ended ones."))?;
    Ok(Reply::saying(latest.title).with("watch", &latest.id).of_kind(ReplyKind::Watch { call: latest.id }))
}

#[cfg(any(fuzzing, test))]
pub fn parse_command(text: &str) {
    let (typed, harnesses) = (TypedCommand { name: COMMAND_NAME.into(), text: text.into() }, ["claude", "codex"]);
    let _ = grammar::subcommand(&typed, &harnesses);
    let vocabulary =
        Vocabulary { harnesses: &harnesses, modes: &[], is_mode: &|word| word == "ask", reading_modes: &[] };
    if let Ok((request, _)) = grammar::request(&typed, &vocabulary) {
        assert!(
            text.contains("--") || !text.is_ascii() || text.trim_end().ends_with(&request.task),
            "the task was changed"
        );
        let _ = crate::plan::scope::Scope::of(&request, None, None, &mut Vec::new());
    }
}
