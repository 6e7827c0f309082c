//! `/delegate` and the command of each harness.

mod completion;
mod config;
mod grammar;
mod history;
mod listing;
mod rerun;
mod status;
mod worktrees;

use std::sync::Arc;

pub use completion::complete;
pub use listing::list_modes;

use self::grammar::{Subcommand, Vocabulary};
use super::{PlanContext, carry_out};
use crate::engine::{Call, Caller, CommandDefinition, Engine, Report};
use crate::run::command::TypedCommand;
use crate::run::{PI_HARNESS, Refusal};

const GENERAL: &str = "delegate";

impl TypedCommand {
    pub fn general(text: String) -> Self {
        Self { name: GENERAL.into(), text }
    }

    fn pinned_harness(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| *name != GENERAL)
    }
}

pub fn commands(context: &PlanContext) -> Vec<CommandDefinition> {
    let registry = context.registry();
    let alias = |name: &str| CommandDefinition {
        name: name.into(),
        description: format!("Hand a task to {}: [mode] <task>", registry.title(name)),
    };
    let general = CommandDefinition {
        name: GENERAL.into(),
        description: "Hand a task to another coding agent: [harness] [mode] <task>".into(),
    };
    [general]
        .into_iter()
        .chain(registry.names().into_iter().filter(|name| ![PI_HARNESS, GENERAL].contains(name)).map(alias))
        .collect()
}

/// A run's result also goes through the outbox; this report is for showing anything else, or for printing.
pub async fn run_command(engine: Arc<Engine>, call: Call, caller: Caller, typed: TypedCommand) -> Report {
    let report = run(&engine, &call, &caller, &typed).await.unwrap_or_else(Report::from);
    let asks_for_json = typed.text.contains("json")
        && with_vocabulary(&PlanContext::lenient(&engine, &caller), |words| grammar::asks_for_json(&typed, words));
    if asks_for_json { report.with("json", true) } else { report }
}

fn with_vocabulary<T>(context: &PlanContext, read: impl FnOnce(&Vocabulary) -> T) -> T {
    read(&Vocabulary {
        harnesses: &context.registry().names(),
        is_mode: &|word| context.modes.is_mode_word(word),
        reading_modes: &context.modes.reading_names(),
    })
}

async fn run(engine: &Arc<Engine>, call: &Call, caller: &Caller, typed: &TypedCommand) -> Result<Report, Refusal> {
    let quiet = PlanContext::new(engine, caller, engine.settings()?);
    let subcommand = grammar::subcommand(typed, &quiet.registry().names())?;
    let open = || call.unless_cancelled(PlanContext::open(engine, caller));
    match subcommand {
        Some(Subcommand::Help) => Ok(Report::page(&listing::help(&quiet))),
        Some(Subcommand::Status(harness)) => Ok(status::status(&quiet, harness.as_deref()).await),
        Some(Subcommand::List(harness)) => listing::list(&open().await?, harness.as_deref()),
        Some(Subcommand::Watch) => watch(&quiet),
        Some(Subcommand::Config) => config::show(&quiet),
        Some(Subcommand::ConfigInit) => config::initialize(&quiet),
        Some(Subcommand::History(words)) => history::history(&quiet, &words).await,
        Some(Subcommand::Worktrees) => worktrees::list(&quiet).await,
        Some(Subcommand::Worktree(action, id)) => worktrees::act(&quiet, action, &id).await,
        Some(Subcommand::Undo(id)) => worktrees::undo(&quiet, id.as_deref()).await,
        Some(Subcommand::Rerun(rest)) => {
            let context = open().await?;
            carry_out(&context, call, &rerun::order(&context, &rest, typed.pinned_harness()).await?).await
        }
        None => {
            let context = open().await?;
            let order =
                with_vocabulary(&context, |words| grammar::order(typed, words)).map_err(|refusal| {
                    match refusal.message.ends_with(grammar::SEE_USAGE) {
                        true => Refusal {
                            message: format!("{}\nModes: {}", refusal.message, context.modes.names().join(", ")),
                            ..refusal
                        },
                        false => refusal,
                    }
                })?;
            carry_out(&context, call, &order).await
        }
    }
}

fn watch(context: &PlanContext) -> Result<Report, Refusal> {
    let latest = context.engine.board(context.caller.session.as_deref().unwrap_or_default()).calls.pop();
    let call = latest
        .ok_or_else(|| Refusal::unavailable("No delegated run is live. /subagents has this session's ended ones."))?;
    Ok(Report::saying(call.title, None).with("watch", call.id))
}

#[cfg(any(fuzzing, test))]
pub fn parse_command(text: &str) {
    let (typed, harnesses) = (TypedCommand::general(text.into()), ["claude", "codex"]);
    let _ = grammar::subcommand(&typed, &harnesses);
    if let Ok(order) = grammar::order(
        &typed,
        &Vocabulary { harnesses: &harnesses, is_mode: &|word| word == "ask", reading_modes: &[] },
    ) {
        assert!(
            text.contains("--") || !text.is_ascii() || text.trim_end().ends_with(&order.request.task),
            "the task was changed"
        );
        let _ = crate::plan::scope::Scope::of(&order.request, None, true, false, &mut Vec::new());
    }
}
