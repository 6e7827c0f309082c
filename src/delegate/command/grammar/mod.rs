//! The grammar of `/delegate [harness] [mode] [--flag=value] task`. Whatever is not one of those is the task, as typed.

mod flags;
mod slips;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use flags::{DANGER_FLAG, Flags, SWITCHES, VALUE_FLAGS, take_flags, take_switches};
use flags::{switch_named, take_word, with_plain_dashes};
use vocabulary::is_command_word;
pub use vocabulary::{SUBCOMMANDS, Vocabulary};

use super::worktrees::{self, Action};
use crate::host::TypedCommand;
use crate::plan::{Origin, RunRequest};
use crate::run::Refusal;

pub const COMMAND_NAME: &str = "delegate";
const USAGE: &str = "Usage: /delegate [harness] [mode] [flags] <task>. /delegate help has the rest.";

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

/// The harness of a command such as `/codex`.
pub fn pinned_harness(typed: &TypedCommand) -> Option<&str> {
    Some(typed.name.as_str()).filter(|name| *name != COMMAND_NAME)
}

/// `None` unless all that follows the first word fits it, so that `check the login flow` is a task.
pub fn subcommand(typed: &TypedCommand, harnesses: &[&str]) -> Result<Option<Subcommand>, Refusal> {
    let mut words: Vec<_> =
        typed.text.split_whitespace().map(with_plain_dashes).filter(|word| word != "--json").collect();
    // A phone or a habit may capitalize the first word, and an id.
    for (place, word) in words.iter_mut().enumerate() {
        if place == 0 || worktrees::is_id(&word.to_lowercase()) {
            *word = word.to_lowercase();
        }
    }
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_harness = |word: &str| harnesses.contains(&word.to_lowercase().as_str());
    let harness = |rest: &[&str]| match rest {
        [] => Ok(Some(pinned_harness(typed).map(String::from))),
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
            Some(Subcommand::History(rest.iter().copied().chain(pinned_harness(typed)).map(String::from).collect()))
        }
        ["rerun", ref rest @ ..]
            if rest.first().is_none_or(|word| {
                word.starts_with("--") || word.starts_with("run_") || word.parse::<u32>().is_ok()
            }) =>
        {
            let after = typed.text.to_ascii_lowercase().find("rerun").map(|at| &typed.text[at + "rerun".len()..]);
            after.map(|rest| Subcommand::Rerun(rest.to_owned()))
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
            if is_command_word(word)
                && rest.iter().all(|other| is_argument(other) || is_harness(other) || is_vague(word, other)) =>
        {
            let remedy = match word {
                "stop" | "cancel" | "kill" => "/subagents stops a run.",
                _ if acts_on_work(word) => "It takes one id, and /delegate worktrees lists them.",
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

fn is_argument(word: &str) -> bool {
    word == "all"
        || word.starts_with('-')
        || word.parse::<u32>().is_ok()
        || slips::names_a_run(word)
        || is_command_word(word)
}

fn acts_on_work(word: &str) -> bool {
    word == "undo" || Action::named(word).is_some()
}

/// As in `undo the last one` or `apply it`.
fn is_vague(verb: &str, word: &str) -> bool {
    const WORDS: &str = "it that this them the my its last latest one both everything change changes run please now";
    acts_on_work(verb) && WORDS.split(' ').any(|vague| vague == slips::bare(word))
}

/// Apart from [`request`], because a script needs a refusal as JSON too.
pub fn asks_for_json(typed: &TypedCommand, vocabulary: &Vocabulary) -> bool {
    let prose = take_flags(&typed.text, &mut Flags::default()).unwrap_or(typed.text.clone());
    let is_subcommand = subcommand(typed, vocabulary.harnesses) != Ok(None);
    let is_flag = |word: &&str| with_plain_dashes(word).starts_with("--");
    let is_no_task =
        |word: &&str| is_subcommand || is_flag(word) || vocabulary.is_harness(word) || (vocabulary.is_mode)(word);
    let (before, after) =
        (prose.split_whitespace().take_while(is_no_task), prose.split_whitespace().rev().take_while(is_flag));
    before.chain(after).any(|word| switch_named(word) == Some("--json"))
}

pub fn request(typed: &TypedCommand, vocabulary: &Vocabulary) -> Result<(RunRequest, Origin), Refusal> {
    let mut flags = Flags::default();
    let prose = take_flags(&typed.text, &mut flags)?;
    let mut rest = prose.trim();
    if let Some(pinned) = pinned_harness(typed) {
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
    slips::check_one_mode(&typed.text, rest, flags.request.mode.as_deref(), vocabulary)?;
    if flags.request.mode.is_none() {
        flags.request.mode = take_word(&mut rest, vocabulary.is_mode);
    }
    take_switches(&mut rest, &mut flags);
    // In "Review the auth" the first word names the mode, and still belongs to the sentence.
    let first = match rest.split_whitespace().map(slips::bare).take(2).collect::<Vec<_>>().join(" ") {
        both if both == "code review" => "review".to_owned(),
        both => both.split(' ').next().unwrap_or_default().to_owned(),
    };
    let implied = vocabulary
        .mode_named(&first)
        .filter(|mode| flags.request.mode.is_none() && vocabulary.reading_modes.contains(mode));
    if let Some(mode) = implied {
        flags.request.mode = Some(mode.to_owned());
        rest = if rest.contains(char::is_whitespace) { rest } else { "" };
    }
    flags.check_verify(rest)?;
    slips::check(rest, &flags.request, vocabulary)?;
    // A lone word is far more often a slip than a task, and the default mode edits.
    if flags.request.mode.is_none() && !is_resume && rest.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        let fault = match rest {
            "" => "Say what to do.".to_owned(),
            word => format!("{word:?} is not a mode, and too short for a task."),
        };
        return Err(Refusal::invalid(format!("{fault} {USAGE}\nModes: {}", vocabulary.modes.join(", "))));
    }
    Ok((RunRequest { task: rest.to_owned(), ..flags.request }, Origin::Person { verify: flags.verify }))
}
