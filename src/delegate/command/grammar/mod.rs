//! The grammar of `/delegate [harness] [mode] [--flag=value] task`. Whatever is not one of those is the task, as typed.

mod flags;
#[cfg(test)]
mod tests;

use flags::take_word;
pub use flags::{DANGER_FLAG, Flags, SWITCHES, VALUE_FLAGS, take_flags, take_switches};

use super::TypedCommand;
use super::completion::SUBCOMMANDS;
use super::worktrees::{self, Action};
use crate::delegate::lineup::harness_list;
use crate::delegate::request::{DelegateRequest, Order};
use crate::run::Refusal;

pub const SEE_USAGE: &str = "Usage: /delegate [harness] [mode] [flags] <task>. /delegate help has the rest.";

#[derive(Debug, PartialEq)]
pub enum Subcommand {
    Help,
    Status(Option<String>),
    List(Option<String>),
    Watch,
    Config,
    ConfigInit,
    History(Vec<String>),
    Rerun(String),
    Worktrees,
    Worktree(Action, String),
    Undo(Option<String>),
}

pub struct Vocabulary<'a> {
    pub harnesses: &'a [&'a str],
    pub is_mode: &'a (dyn Fn(&str) -> bool + Sync),
}

impl Vocabulary<'_> {
    /// In a list, one known name is enough: the report names the others. "All" starts a sentence.
    fn is_harness(&self, word: &str) -> bool {
        word != "All" && harness_list(word).iter().any(|name| name == "all" || self.harnesses.contains(&name.as_str()))
    }
}

/// `None` unless all that follows the first word fits it, so that `check the login flow` is a task.
pub fn subcommand(typed: &TypedCommand, harnesses: &[&str]) -> Result<Option<Subcommand>, Refusal> {
    let words: Vec<_> = typed.text.split_whitespace().filter(|word| *word != "--json").collect();
    let is_harness = |word: &str| harnesses.contains(&word.to_lowercase().as_str());
    let harness = |rest: &[&str]| match rest {
        [] => Ok(Some(typed.pinned_harness().map(String::from))),
        [name] if is_harness(name) => Ok(Some(Some(name.to_lowercase()))),
        [name] if matches!(words[0], "status" | "doctor" | "health") => {
            Err(Refusal::invalid(format!("{name:?} is not a harness. Name one of: {}.", harnesses.join(", "))))
        }
        _ => Ok(None),
    };
    Ok(match words[..] {
        ["help" | "--help" | "-h"] => Some(Subcommand::Help),
        ["status" | "health" | "doctor" | "check", ref rest @ ..] => harness(rest)?.map(Subcommand::Status),
        ["list", ref rest @ ..] => harness(rest)?.map(Subcommand::List),
        ["watch" | "show"] => Some(Subcommand::Watch),
        ["config"] => Some(Subcommand::Config),
        ["config", "init"] => Some(Subcommand::ConfigInit),
        ["worktrees"] => Some(Subcommand::Worktrees),
        ["history" | "logs", ref rest @ ..] if rest.iter().all(|word| word.starts_with("--") || is_harness(word)) => {
            Some(Subcommand::History(rest.iter().copied().chain(typed.pinned_harness()).map(String::from).collect()))
        }
        ["rerun", ref rest @ ..]
            if rest.first().is_none_or(|word| {
                word.starts_with("--") || word.starts_with("run_") || word.parse::<u32>().is_ok()
            }) =>
        {
            typed.text.split_once("rerun").map(|(_, rest)| Subcommand::Rerun(rest.to_owned()))
        }
        ["undo"] => Some(Subcommand::Undo(None)),
        ["undo", id] if worktrees::is_id(id) => Some(Subcommand::Undo(Some(id.to_owned()))),
        [word] if Action::named(word).is_some() => {
            return Err(Refusal::invalid(format!(
                "Name the run: /delegate {word} <id>. /delegate worktrees lists them."
            )));
        }
        [word, id] if worktrees::is_id(id) && Action::named(word).is_some() => {
            Action::named(word).map(|action| Subcommand::Worktree(action, id.to_owned()))
        }
        // As a task, `discard all` would be given to an agent that edits.
        [word, ref rest @ ..]
            if is_command_word(word) && rest.iter().all(|word| is_argument(word) || is_harness(word)) =>
        {
            let remedy = match word {
                "stop" | "cancel" | "kill" => "/subagents stops a run.",
                _ if Action::named(word).is_some() => "It takes one id, and /delegate worktrees lists them.",
                _ => "/delegate help lists them.",
            };
            return Err(Refusal::invalid(format!(
                "{:?} is no subcommand. {remedy} If it is a task, put a mode before it.",
                words.join(" ")
            )));
        }
        _ => None,
    })
}

/// A subcommand's name, or one that people guess.
fn is_command_word(word: &str) -> bool {
    const OTHERS: [&str; 10] =
        ["doctor", "health", "show", "logs", "init", "worktree", "stop", "cancel", "kill", "resume"];
    SUBCOMMANDS.iter().any(|(name, _)| *name == word) || OTHERS.contains(&word)
}

fn is_argument(word: &str) -> bool {
    word == "all"
        || word.starts_with('-')
        || word.parse::<u32>().is_ok()
        || worktrees::is_id(word)
        || is_command_word(word)
}

/// The one of `names` that `word` misses by a letter.
fn nearly<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names.into_iter().find(|name| name.len() >= 5 && strsim::damerau_levenshtein(word, name) == 1)
}

/// A misspelt harness or flag would become part of the task, which would then run on other terms.
fn check_spelling(task: &str, vocabulary: &Vocabulary) -> Result<(), Refusal> {
    let words: Vec<_> = task.split_whitespace().collect();
    if let [first, second, ..] = words[..]
        && first != "code"
        && (vocabulary.is_mode)(second)
        && let Some(harness) = nearly(first, vocabulary.harnesses.iter().copied())
    {
        return Err(Refusal::invalid(format!(
            "Did you mean {harness}? If {first:?} starts the task, put a mode before it."
        )));
    }
    let flags = || VALUE_FLAGS.into_iter().chain([DANGER_FLAG]).chain(SWITCHES.map(|switch| &switch[2..]));
    let misspelt = |word: &&str| nearly(word.strip_prefix("--")?.split('=').next()?, flags());
    match words.first().and_then(misspelt).or(words.last().and_then(misspelt)) {
        Some(flag) => {
            Err(Refusal::invalid(format!("Did you mean --{flag}? If it is part of the task, put it in backticks.")))
        }
        None => Ok(()),
    }
}

/// Apart from [`order`], because a script needs a refusal as JSON too.
pub fn asks_for_json(typed: &TypedCommand, vocabulary: &Vocabulary) -> bool {
    let prose = take_flags(&typed.text, &mut Flags::default()).unwrap_or(typed.text.clone());
    let is_subcommand = subcommand(typed, vocabulary.harnesses) != Ok(None);
    let is_flag = |word: &&str| word.starts_with("--");
    let is_no_task =
        |word: &&str| is_subcommand || is_flag(word) || vocabulary.is_harness(word) || (vocabulary.is_mode)(word);
    let (before, after) =
        (prose.split_whitespace().take_while(is_no_task), prose.split_whitespace().rev().take_while(is_flag));
    before.chain(after).any(|word| word == "--json")
}

pub fn order(typed: &TypedCommand, vocabulary: &Vocabulary) -> Result<Order, Refusal> {
    let mut flags = Flags::default();
    let prose = take_flags(&typed.text, &mut flags)?;
    let mut rest = prose.trim();
    if let Some(pinned) = typed.pinned_harness() {
        if let Some(other) = flags.request.harness.as_ref().filter(|other| !other.eq_ignore_ascii_case(pinned)) {
            return Err(Refusal::invalid(format!("/{pinned} always uses {pinned}. Type /delegate {other} instead.")));
        }
        flags.request.harness = Some(pinned.to_owned());
    }
    let is_resume = flags.request.session_id.is_some() || flags.request.resume_fanout.is_some();
    take_switches(&mut rest, &mut flags);
    if flags.request.harness.is_none() && flags.request.resume_fanout.is_none() {
        flags.request.harness = take_word(&mut rest, &|word| vocabulary.is_harness(word));
    }
    take_switches(&mut rest, &mut flags);
    if flags.request.mode.is_none() {
        flags.request.mode = take_word(&mut rest, vocabulary.is_mode);
    }
    take_switches(&mut rest, &mut flags);
    check_spelling(rest, vocabulary)?;
    // A lone word is far more often a slip than a task, and the default mode edits.
    if flags.request.mode.is_none() && !is_resume && rest.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Err(Refusal::invalid(match rest {
            "" => format!("Say what to do. {SEE_USAGE}"),
            word => format!("{word:?} is not a mode, and too short for a task. {SEE_USAGE}"),
        }));
    }
    Ok(Order { verify: flags.verify, ..Order::new(DelegateRequest { task: rest.to_owned(), ..flags.request }, true) })
}
