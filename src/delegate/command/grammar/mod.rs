//! The grammar of `/delegate [harness] [mode] [--flag=value] task`. Whatever is not one of those is the task, as typed.

mod flags;
mod slips;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use flags::{DANGER_FLAG, Flags, SWITCHES, VALUE_FLAGS, has_flag, take_flags, take_switches};
use flags::{switch_named, take_word, with_plain_dashes};
use vocabulary::is_command_word;
pub use vocabulary::{SUBCOMMANDS, Vocabulary};

use super::prune::PruneRequest;
use crate::delegate::changes::{self, Action};
use crate::host::TypedCommand;
use crate::plan::{Origin, RunRequest};
use crate::run::{Refusal, RunId};

pub const COMMAND_NAME: &str = "delegate";
const NAME_WORDS: usize = 4;
const USAGE: &str = "Usage: /delegate [harness] [mode] [flags] <task>. /delegate help has the rest.";

#[derive(Debug, PartialEq)]
pub enum Subcommand {
    Help,
    Status(Option<String>),
    List {
        harness: Option<String>,
        find: Option<String>,
    },
    Watch(Option<RunId>),
    Stop(String),
    Config,
    ConfigInit,
    History(Vec<String>),
    Rerun(String),
    Prune(PruneRequest),
    Worktrees,
    /// `id` is empty for `undo` of the last apply. `script` is a command for `verify`.
    Changes {
        action: Action,
        id: String,
        script: Option<String>,
    },
}

/// The harness of a command such as `/codex`.
pub fn pinned_harness(typed: &TypedCommand) -> Option<&str> {
    Some(typed.name.as_str()).filter(|name| *name != COMMAND_NAME)
}

/// The name in `status <name>`.
pub fn status_of(typed: &TypedCommand) -> Option<&str> {
    match typed.text.split_whitespace().filter(|word| switch_named(word) != Some("--json")).collect::<Vec<_>>()[..] {
        [word, name] if ["status", "health", "doctor"].contains(&word.to_lowercase().as_str()) => Some(name),
        _ => None,
    }
}

/// `None` unless all that follows the first word fits it, so that `check the login flow` is a task.
pub fn subcommand(typed: &TypedCommand, harnesses: &[&str]) -> Result<Option<Subcommand>, Refusal> {
    let mut words: Vec<_> =
        typed.text.split_whitespace().map(with_plain_dashes).filter(|word| word != "--json").collect();
    // A phone or a habit may capitalize the first word, and an id.
    for (place, word) in words.iter_mut().enumerate() {
        if place == 0 || changes::is_id(&word.to_lowercase()) {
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
    let found = match words[..] {
        ["help" | "--help" | "-h"] => Some(Subcommand::Help),
        ["status" | "health" | "doctor" | "check", ref rest @ ..] => harness(rest)?.map(Subcommand::Status),
        ["list", ref rest @ ..]
            if rest.iter().any(|word| word.starts_with("--find")) || matches!(rest, [only] if !is_harness(only)) =>
        {
            let (named, sought) = rest.split_at(usize::from(is_harness(rest[0])));
            let find = Some(sought.join(" ").replace("--find", "").trim_matches(['=', ' ', '"']).to_owned());
            Some(Subcommand::List { harness: harness(named)?.flatten(), find })
        }
        ["list", ref rest @ ..] => harness(rest)?.map(|harness| Subcommand::List { harness, find: None }),
        ["watch" | "show"] => Some(Subcommand::Watch(None)),
        ["watch" | "show", id] if is_run(id) => Some(Subcommand::Watch(id.parse().ok())),
        ["stop" | "cancel" | "kill", id] if is_run(id) => Some(Subcommand::Stop(id.to_owned())),
        ["config"] => Some(Subcommand::Config),
        ["config", "init"] => Some(Subcommand::ConfigInit),
        ["prune", ref rest @ ..] => PruneRequest::read(rest).transpose()?.map(Subcommand::Prune),
        ["worktrees"] => Some(Subcommand::Worktrees),
        ["history" | "logs", ref rest @ ..] if rest.iter().all(|word| word.starts_with("--") || is_harness(word)) => {
            Some(Subcommand::History(rest.iter().copied().chain(pinned_harness(typed)).map(String::from).collect()))
        }
        ["rerun", ref rest @ ..]
            if rest.first().is_none_or(|word| {
                word.starts_with("--") || word.starts_with("run_") || is_run(word) || word.parse::<u32>().is_ok()
            }) =>
        {
            let after = typed.text.to_ascii_lowercase().find("rerun").map(|at| &typed.text[at + "rerun".len()..]);
            after.map(|rest| Subcommand::Rerun(rest.to_owned()))
        }
        ["undo"] => Some(Subcommand::Changes { action: Action::Undo, id: String::new(), script: None }),
        ["verify", id, flag, ..] if changes::is_id(id) && flag.starts_with("--verify=") => {
            let mut flags = Flags::default();
            let rest = take_flags(&typed.text, &mut flags)?;
            flags.check_verify(&rest)?;
            Some(Subcommand::Changes { action: Action::Verify, id: id.to_owned(), script: flags.verify })
        }
        [word] if Action::named(word).is_some() => {
            return Err(Refusal::invalid(format!(
                "Name the run: /delegate {word} <id>. /delegate worktrees lists them."
            )));
        }
        [word, id] if changes::is_id(id) && Action::named(word).is_some() => {
            Action::named(word).map(|action| Subcommand::Changes { action, id: id.to_owned(), script: None })
        }
        _ => None,
    };
    if found.is_none() {
        check_near_miss(&words, is_harness)?;
    }
    Ok(found)
}

/// As a task, `discard all` would be given to an agent that edits.
fn check_near_miss(words: &[&str], is_harness: impl Fn(&str) -> bool) -> Result<(), Refusal> {
    let Some((&word, rest)) = words.split_first().filter(|(word, _)| is_command_word(word)) else { return Ok(()) };
    let fits = |other: &&str| is_argument(other) || is_harness(other) || acts_on_work(word) && slips::is_vague(other);
    // As in `help flags` or `history --since 2d`.
    let has_one_more = ["help", "history"].contains(&word)
        && rest.iter().filter(|other| !fits(other) && **other != "runs").count() == 1;
    let remedy = match word {
        _ if !has_one_more && !rest.iter().all(fits) => return Ok(()),
        "stop" | "cancel" | "kill" => "It takes the id of one run, and /subagents lists them.",
        "undo" => "/delegate undo by itself takes back the last apply, and it can take one id.",
        "history" => "Its filters are written as in --failed, --since=2d or --limit=5.",
        _ if acts_on_work(word) => "It takes one id, and /delegate worktrees lists them.",
        _ => "/delegate help lists them.",
    };
    Err(Refusal::invalid(format!(
        "{:?} is no subcommand as it stands. {remedy} If it is a task, put a mode such as general before it.",
        words.join(" ")
    )))
}

/// Whether `text` by itself would be something else than a new task.
pub fn reads_as_command(text: &str) -> bool {
    let typed = TypedCommand { name: COMMAND_NAME.into(), text: text.into() };
    addressee(text).is_some() || subcommand(&typed, &[]) != Ok(None)
}

fn is_argument(word: &str) -> bool {
    word == "all"
        || word.starts_with('-')
        || word.parse::<u32>().is_ok()
        || slips::names_a_run(word)
        || is_command_word(word)
}

fn is_run(word: &str) -> bool {
    word.parse::<RunId>().is_ok()
}

/// For a text such as `a1 why so?`: the run's id, and the message.
pub fn addressee(text: &str) -> Option<(RunId, &str)> {
    let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    Some((first.trim_end_matches([',', ':']).parse().ok()?, rest.trim_start()))
}

fn acts_on_work(word: &str) -> bool {
    Action::named(word).is_some()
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

/// An agent's name may be several words. One of another tool's that is a plain word, such as `debug`, may be the verb of
/// the task too, and so stays in it.
fn take_mode(rest: &mut &str, vocabulary: &Vocabulary) -> Option<String> {
    let text = Some(*rest).filter(|text| !text.starts_with("code review") && flags::after_dashes(text).is_none())?;
    let ends = text.match_indices(char::is_whitespace).map(|(at, _)| at).chain([text.len()]);
    let (name, after) =
        ends.take(NAME_WORDS).map(|end| text.split_at(end)).find(|(name, _)| (vocabulary.is_mode)(name))?;
    let may_be_a_verb = !vocabulary.modes.contains(&name) && name.chars().all(char::is_alphabetic);
    if !may_be_a_verb || after.trim().is_empty() {
        *rest = after.trim_start();
    }
    Some(name.to_owned())
}

pub fn request(typed: &TypedCommand, vocabulary: &Vocabulary) -> Result<(RunRequest, Origin), Refusal> {
    let mut flags = Flags::new(vocabulary.has_hosts);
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
    if let Some((id, mut message)) = addressee(rest).filter(|_| !is_resume) {
        flags.request.session_id = Some(id.to_string());
        take_switches(&mut message, &mut flags);
        flags.check_verify(message)?;
        slips::check_message(message, &flags.request, vocabulary)?;
        return Ok((RunRequest { task: message.to_owned(), ..flags.request }, Origin::Person { verify: flags.verify }));
    }
    if flags.request.harness.is_none() && flags.request.resume_fanout.is_none() {
        flags.request.harness = take_word(&mut rest, &|word| vocabulary.is_harness(word));
    }
    take_switches(&mut rest, &mut flags);
    slips::check_one_mode(&typed.text, rest, flags.request.mode.as_deref(), vocabulary)?;
    if flags.request.mode.is_none() {
        flags.request.mode = take_mode(&mut rest, vocabulary);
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
    // In `claude discard all`, the harness has kept the rest from being read as a subcommand.
    let words: Vec<_> = rest.split_whitespace().collect();
    if slips::stands_alone(&flags.request) && check_near_miss(&words, |word| vocabulary.is_harness(word)).is_err() {
        return Err(Refusal::invalid(
            "A subcommand comes first, as in /delegate history codex. If it is a task, put a mode before it.",
        ));
    }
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
