//! The grammar of `/delegate [harness] [mode] [--flag=value] task`. Whatever is not one of those is the task, as typed.

use super::TypedCommand;
use super::worktrees::{self, Action};
use crate::delegate::lineup::{harness_list, is_fanout_id};
use crate::delegate::request::{DelegateRequest, Order};
use crate::run::Refusal;

pub const VALUE_FLAGS: [&str; 11] =
    ["harness", "mode", "model", "thinking", "scope", "pr", "resume", "budget", "timeout", "verify", "add-dir"];
pub const DANGER_FLAG: &str = "allow-dangerous";
/// These are common in prose too, so they count only before the task or after it.
pub const SWITCHES: [&str; 3] = ["--background", "--worktree", "--json"];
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

#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    pub request: DelegateRequest,
    pub verify: Option<String>,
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
        [word] if Action::named(word).is_some() => {
            return Err(Refusal::invalid(format!(
                "Name the run: /delegate {word} <id>. /delegate worktrees lists them."
            )));
        }
        [word, id] if worktrees::is_id(id) => {
            Action::named(word).map(|action| Subcommand::Worktree(action, id.to_owned()))
        }
        _ => None,
    })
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
    // A lone word is far more often a slip than a task, and the default mode edits.
    if flags.request.mode.is_none() && !is_resume && rest.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Err(Refusal::invalid(match rest {
            "" => format!("Say what to do. {SEE_USAGE}"),
            word => format!("{word:?} is not a mode, and too short for a task. {SEE_USAGE}"),
        }));
    }
    Ok(Order { verify: flags.verify, ..Order::new(DelegateRequest { task: rest.to_owned(), ..flags.request }, true) })
}

fn take_word(rest: &mut &str, wanted: &dyn Fn(&str) -> bool) -> Option<String> {
    let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    wanted(word).then(|| *rest = after.trim_start()).map(|()| word.to_owned())
}

/// From both ends.
pub fn take_switches(rest: &mut &str, flags: &mut Flags) {
    loop {
        let last = || rest.rsplit_once(char::is_whitespace).filter(|(_, word)| SWITCHES.contains(word));
        let switch = match last() {
            Some((before, word)) => {
                *rest = before.trim_end();
                Some(word.to_owned())
            }
            None => take_word(rest, &|word| SWITCHES.contains(&word)),
        };
        match switch.as_deref() {
            Some("--background") => flags.request.background = Some(true),
            Some("--worktree") => flags.request.worktree = Some(true),
            Some(_) => {}
            None => return,
        }
    }
}

/// Returns the text without our flags. Inside backticks or double quotes, a flag is text.
pub fn take_flags(text: &str, flags: &mut Flags) -> Result<String, Refusal> {
    let (mut prose, mut rest, mut open_quote) = (String::new(), text, None);
    while let Some(first) = rest.chars().next() {
        let starts_word = prose.chars().next_back().is_none_or(char::is_whitespace);
        if starts_word && let Some((name, value, after)) = flag(rest)? {
            if let Some(quote) = open_quote {
                return Err(Refusal::invalid(format!(
                    "The {quote} before --{name} is never closed, so that could be a flag or text. Close it, or put the flag first."
                )));
            }
            set(flags, name, value)?;
            rest = after.trim_start_matches(' ');
            continue;
        }
        let opening = match first {
            '`' => &rest[..rest.len() - rest.trim_start_matches('`').len()],
            _ => &rest[..first.len_utf8()],
        };
        let quoted = matches!(first, '`' | '"').then(|| rest[opening.len()..].find(opening)).flatten();
        if starts_word && matches!(first, '`' | '"') && quoted.is_none() {
            open_quote = Some(opening);
        }
        let (kept, after) = rest.split_at(quoted.map_or(opening.len(), |length| length + 2 * opening.len()));
        prose.push_str(kept);
        rest = after;
    }
    Ok(prose)
}

/// If `text` starts with one of our flags: its name, its value and what follows.
fn flag(text: &str) -> Result<Option<(&str, &str, &str)>, Refusal> {
    let Some(text) = text.strip_prefix("--") else { return Ok(None) };
    let (name, after) = text.split_at(text.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(text.len()));
    if name != DANGER_FLAG && !VALUE_FLAGS.contains(&name) {
        return Ok(None);
    }
    let (value, after) = match after.strip_prefix('=') {
        None if name == DANGER_FLAG => ("true", after),
        None => ("", after),
        Some(value) if value.starts_with(['"', '\'']) => value[1..]
            .split_once(&value[..1])
            .ok_or_else(|| Refusal::invalid(format!("The quote after --{name}= is never closed.")))?,
        Some(value) => value.split_at(value.find(char::is_whitespace).unwrap_or(value.len())),
    };
    if value.is_empty() {
        return Err(Refusal::invalid(format!(
            "Write --{name}=<value>. To use it as part of the task, put it in backticks."
        )));
    }
    Ok(Some((name, value, after)))
}

fn set(Flags { request, verify }: &mut Flags, name: &str, value: &str) -> Result<(), Refusal> {
    let wrong = |expected: &str| Refusal::invalid(format!("--{name} takes {expected}, not {value:?}."));
    let text = Some(value.to_owned());
    match name {
        "harness" => request.harness = text,
        "mode" => request.mode = text,
        "model" => request.model = text,
        "thinking" => request.thinking = text,
        "scope" => request.scope = text,
        "pr" => request.pr = text,
        "verify" => *verify = text,
        "resume" if is_fanout_id(value) => request.resume_fanout = text,
        "resume" => request.session_id = text,
        "add-dir" => request.add_dirs.get_or_insert_default().extend(text),
        "timeout" => {
            request.timeout_sec = Some(value.trim_end_matches('s').parse().map_err(|_| wrong("seconds, as in 600"))?)
        }
        "budget" => {
            request.max_budget_usd =
                Some(value.trim_start_matches('$').parse().map_err(|_| wrong("dollars, as in 0.50"))?)
        }
        _ => request.allow_dangerous = Some(value.parse().map_err(|_| wrong("true or false"))?),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARNESSES: [&str; 2] = ["claude", "codex"];

    fn command(line: &str) -> TypedCommand {
        let (name, text) = line.split_once(' ').unwrap_or((line, ""));
        TypedCommand { name: name.into(), text: text.into() }
    }

    fn typed(line: &str) -> Result<DelegateRequest, Refusal> {
        assert_eq!(subcommand(&command(line), &HARNESSES), Ok(None), "{line}");
        let vocabulary = Vocabulary { harnesses: &HARNESSES, is_mode: &|word| ["review", "ask"].contains(&word) };
        order(&command(line), &vocabulary).map(|order| order.request)
    }

    #[test]
    fn a_subcommand_is_one_only_if_the_rest_fits_it() {
        let read = |line| subcommand(&command(line), &HARNESSES).unwrap().unwrap();
        assert_eq!(read("delegate check Codex --json"), Subcommand::Status(Some("codex".into())));
        assert_eq!(read("claude list"), Subcommand::List(Some("claude".into())));
        assert_eq!(read("codex logs --failed"), Subcommand::History(vec!["--failed".into(), "codex".into()]));
        assert_eq!(read("delegate apply a12"), Subcommand::Worktree(Action::Apply, "a12".into()));
    }

    #[test]
    fn switches_count_around_the_task() {
        for line in [
            "delegate --background claude,x review --worktree a --json b",
            "delegate claude,x review a --json b --worktree --background",
        ] {
            let DelegateRequest { task, harness, background, worktree, .. } = typed(line).unwrap();
            assert_eq!(
                (task.as_str(), harness.as_deref(), background, worktree),
                ("a --json b", Some("claude,x"), Some(true), Some(true))
            );
        }
    }

    #[test]
    fn json_is_asked_for_only_outside_the_task() {
        let vocabulary = Vocabulary { harnesses: &HARNESSES, is_mode: &|word| word == "ask" };
        for (line, expected) in [
            ("delegate codex ask --verify='npm test' --json why", true),
            ("delegate ask why --json --worktree", true),
            ("delegate ask --budget=lots why --json", true),
            ("delegate status --json codex", true),
            ("delegate explain the --json flag", false),
            ("delegate ask about `x --json`", false),
        ] {
            assert_eq!(asks_for_json(&command(line), &vocabulary), expected, "{line}");
        }
    }

    #[test]
    fn words_and_flags_are_taken_wherever_they_stand() {
        let expected = DelegateRequest {
            task: "the auth flow".into(),
            harness: Some("codex".into()),
            mode: Some("review".into()),
            scope: Some("src/a b".into()),
            max_budget_usd: Some(0.5),
            allow_dangerous: Some(true),
            ..DelegateRequest::default()
        };
        for line in [
            "delegate codex review the auth flow --scope='src/a b' --budget=0.5 --allow-dangerous",
            "codex --allow-dangerous=true review the --budget=$0.50 auth --scope=\"src/a b\" flow",
            "delegate --harness=codex --mode=review --scope='src/a b' --budget=.5 --allow-dangerous the auth flow",
        ] {
            assert_eq!(typed(line).as_ref(), Ok(&expected), "{line}");
        }
    }

    #[test]
    fn prose_survives_as_typed() {
        for task in [
            "don't touch #12,  or C:\\dir\n\n  - keep this",
            "why does `pi --model=x` fail, and \"--budget=3\"?",
            "```\nrun --resume\n``` what is --force=yes for, in a--mode=b? 5\" disks",
            "check the login flow",
            "list the routes",
            "rerun the failing tests",
            "apply the patch",
            "history of the --background flag, please",
            "All tests fail",
            "Review what codex did",
            "修复登录",
        ] {
            assert_eq!(
                typed(&format!("delegate {task}")),
                Ok(DelegateRequest { task: task.into(), ..Default::default() })
            );
        }
    }

    #[test]
    fn slips_are_refused_with_the_remedy() {
        for (line, remedy) in [
            ("delegate", "Usage:"),
            ("claude reveiw", "\"reveiw\" is not a mode"),
            ("delegate ask --budget 5 why", "--budget=<value>"),
            ("delegate ask --budget=lots why", "as in 0.50"),
            ("delegate ask --scope='src why", "never closed"),
            ("delegate ask what is \"x --verify=make", "\" before --verify is never closed"),
            ("claude --harness=codex ask why", "/delegate codex"),
        ] {
            assert!(typed(line).unwrap_err().message.contains(remedy), "{line}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn text_without_our_flags_is_never_changed(text in "(--|mode|x|=|\"|'|`|é| |\n){0,20}") {
            let prose = take_flags(&text, &mut Flags::default());
            assert!(text.contains("--mode") || prose == Ok(text));
        }
    }
}
