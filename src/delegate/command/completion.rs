//! Suggestions for the word being typed, up to where the task begins.

use std::path::Path;

use super::grammar::{DANGER_FLAG, SUBCOMMANDS, SWITCHES, VALUE_FLAGS, pinned_harness};
use crate::delegate::changes::name_of;
use crate::host::{Completion, TypedCommand};
use crate::plan::PlanContext;
use crate::plan::agents::Entry;
use crate::plan::targets::split_member;
use crate::run::{ModelSize, RunView, THINKING_LEVELS, text};
use crate::workspace::worktree;

type Choices = Vec<(String, String)>;

fn plain<'a>(words: impl IntoIterator<Item = &'a str>) -> Choices {
    words.into_iter().map(|word| (word.to_owned(), String::new())).collect()
}

pub async fn complete(context: &PlanContext<'_>, typed: &TypedCommand) -> Vec<Completion> {
    let word = typed.text.rsplit(char::is_whitespace).next().unwrap_or_default();
    let before: Vec<_> =
        typed.text[..typed.text.len() - word.len()].split_whitespace().filter(|word| !word.starts_with("--")).collect();
    let (stem, partial) = word.split_at(word.rfind(['=', ',', ':']).map_or(0, |at| at + 1));
    let registry = context.registry();
    let harnesses = || {
        let installed =
            context.installed().into_iter().chain(["pi".to_owned()]).map(|name| (registry.title(&name), name));
        installed
            .map(|(title, name)| (name, title))
            .chain([("all".to_owned(), "Every installed harness".to_owned())])
            .collect::<Choices>()
    };
    let modes = || {
        let about = |entry: &Entry| {
            (entry.name.replace(' ', "-").to_lowercase(), text::one_line(context.agents.purpose(entry), 80))
        };
        context.agents.winners().into_iter().filter(|entry| entry.agent.is_ok()).map(about).collect::<Choices>()
    };
    let runs = context.call.engine.sessions.runs(context.call.session()).await;
    let run_ids = |wanted: &dyn Fn(&RunView) -> bool| {
        let about = |run: &RunView| (run.id.to_string(), format!("{} · {} · {}", run.status, run.label, run.title));
        runs.iter().rev().filter(|run| wanted(run)).map(about).collect::<Choices>()
    };
    let named =
        |folder: &Path, record: &worktree::Record| (worktree::name(folder), text::one_line(&record.purpose, 80));
    let mut worktrees = Choices::new();
    let acts_on_one = matches!(before[..], ["diff" | "verify" | "apply" | "update" | "discard"]);
    for (folder, record) in if acts_on_one { context.call.worktrees().list() } else { Vec::new() } {
        let (own_name, purpose) = named(&folder, &record);
        worktrees.push((
            if partial.starts_with('w') { own_name } else { name_of(context.call, &folder, &record).await },
            purpose,
        ));
    }
    let is_harness = |word: &str| {
        word.split(',').map(|item| split_member(item).0).any(|name| name == "all" || registry.kind_of(name).is_some())
    };
    let choices = match (stem, &before[..]) {
        ("--mode=" | "--agent=", _) => modes(),
        ("--model=", _) => plain(ModelSize::NAMES),
        (_, []) if stem.ends_with(':') && is_harness(stem) => plain(ModelSize::NAMES),
        ("--resume=" | "--from=", _) | ("", ["rerun" | "watch"]) if !stem.is_empty() || !partial.is_empty() => {
            run_ids(&|_| true)
        }
        ("", ["stop"]) => run_ids(&|run| run.call.is_some()),
        ("--reviewer=", _) => [harnesses().into_iter().filter(|(name, _)| name != "all").collect(), modes()].concat(),
        ("--host=", _) => context.settings.hosts.keys().map(|name| (name.clone(), String::new())).collect(),
        ("--thinking=", _) => plain(THINKING_LEVELS),
        ("--scope=", _) => plain(["diff", "pr"]),
        _ if stem.starts_with("--harness=") || stem.ends_with(',') && before.is_empty() && is_harness(stem) => {
            harnesses()
        }
        ("", _) if partial.starts_with("--") => {
            let with_value = VALUE_FLAGS.map(|flag| format!("--{flag}="));
            plain(with_value.iter().map(String::as_str).chain(SWITCHES).chain([format!("--{DANGER_FLAG}").as_str()]))
        }
        ("", []) => {
            let subcommands = SUBCOMMANDS.iter().map(|(name, about)| (name.to_string(), about.to_string())).collect();
            [
                if pinned_harness(typed).is_none() { harnesses() } else { Vec::new() },
                run_ids(&|_| true),
                subcommands,
                modes(),
            ]
            .concat()
        }
        ("", [harness]) if is_harness(harness) && pinned_harness(typed).is_none() => modes(),
        ("", _) if acts_on_one => worktrees,
        ("", ["undo"]) if !partial.is_empty() => {
            let applies = context.call.worktrees().applies();
            applies.iter().rev().map(|apply| named(&apply.worktree, &apply.record)).collect()
        }
        ("", ["config"]) if !partial.is_empty() => plain(["init"]),
        _ => Vec::new(),
    };
    // While suggestions are open, Enter takes one instead of sending the command.
    if choices.iter().any(|(choice, _)| choice == partial) {
        return Vec::new();
    }
    let kept = &typed.text[..typed.text.len() - partial.len()];
    let complete =
        |(label, description): (String, String)| Completion { value: format!("{kept}{label}"), label, description };
    choices.into_iter().filter(|(choice, _)| choice.starts_with(partial)).map(complete).collect()
}
