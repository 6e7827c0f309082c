//! Suggestions for the word being typed, up to where the task begins.

use super::grammar::{DANGER_FLAG, SUBCOMMANDS, SWITCHES, VALUE_FLAGS, pinned_harness};
use crate::host::{Completion, TypedCommand};
use crate::plan::PlanContext;
use crate::run::{THINKING_LEVELS, text};
use crate::workspace::worktree;

type Choices = Vec<(String, String)>;

fn plain<'a>(words: impl IntoIterator<Item = &'a str>) -> Choices {
    words.into_iter().map(|word| (word.to_owned(), String::new())).collect()
}

fn named(folder: &std::path::Path, record: &worktree::Record) -> (String, String) {
    (worktree::name(folder), text::one_line(&record.purpose, 80))
}

pub fn complete(context: &PlanContext, typed: &TypedCommand) -> Vec<Completion> {
    let word = typed.text.rsplit(char::is_whitespace).next().unwrap_or_default();
    let before: Vec<_> =
        typed.text[..typed.text.len() - word.len()].split_whitespace().filter(|word| !word.starts_with("--")).collect();
    let (stem, partial) = word.split_at(word.rfind(['=', ',']).map_or(0, |at| at + 1));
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
        let about = |name: &str| {
            Some(text::one_line(&context.modes.copies_of(name).next_back()?.template.as_ref().ok()?.description, 80))
        };
        context
            .modes
            .names()
            .into_iter()
            .map(|name| (name.to_owned(), about(name).unwrap_or_default()))
            .collect::<Choices>()
    };
    let is_harness = |word: &str| word.split(',').any(|name| name == "all" || registry.kind_of(name).is_some());
    let choices = match (stem, &before[..]) {
        ("--mode=", _) => modes(),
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
            [if pinned_harness(typed).is_none() { harnesses() } else { Vec::new() }, modes(), subcommands].concat()
        }
        ("", [harness]) if is_harness(harness) && pinned_harness(typed).is_none() => modes(),
        ("", ["diff" | "apply" | "update" | "discard"]) => {
            context.call.worktrees().list().iter().map(|(folder, record)| named(folder, record)).collect()
        }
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
