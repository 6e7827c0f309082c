//! The grammar of `/delegate [harness] [mode] [--flag=value] task`. Whatever is not one of those is the task, as typed.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::modes;
use super::request::DelegateRequest;
use crate::harness;
use crate::run::Refusal;

const VALUE_FLAGS: [&str; 6] = ["harness", "mode", "model", "scope", "resume", "budget"];
const DANGER_FLAG: &str = "allow-dangerous";

#[derive(Debug, Deserialize, TS)]
pub struct TypedCommand {
    /// `delegate`, or a harness.
    name: String,
    text: String,
}

#[derive(Serialize, TS)]
pub struct CommandDefinition {
    name: &'static str,
    description: String,
}

pub fn commands() -> Vec<CommandDefinition> {
    let aliases =
        harness::ALL.map(|harness| (harness.name, format!("Hand a task to {}: [mode] <task>", harness.title)));
    let general = ("delegate", "Hand a task to another coding CLI: [harness] [mode] <task>".to_owned());
    [general].into_iter().chain(aliases).map(|(name, description)| CommandDefinition { name, description }).collect()
}

fn usage(problem: &str) -> Refusal {
    let modes: String = modes::all()
        .iter()
        .map(|mode| format!("\n  {:<15} {:<9} {}", mode.name, mode.permission.to_string(), mode.description))
        .collect();
    Refusal::invalid(format!(
        "{problem}\nUsage: /delegate [{}] [mode] [flags] <task>\nModes:{modes}\n\
         Flags: --scope=diff|diff:<ref>|<paths> --model=<name> --budget=<usd> --resume=<session> --{DANGER_FLAG}",
        harness::ALL.map(|harness| harness.name).join("|"),
    ))
}

pub fn parse(typed: &TypedCommand) -> Result<DelegateRequest, Refusal> {
    let mut request = DelegateRequest::default();
    let prose = take_flags(&typed.text, &mut request)?;
    let mut rest = prose.trim();
    let mut take_word = |wanted: &dyn Fn(&str) -> bool| {
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        wanted(word).then(|| rest = after.trim_start()).map(|()| word.to_owned())
    };
    if let Some(pinned) = harness::named(&typed.name) {
        if let Some(other) = request.harness.as_ref().filter(|other| !other.eq_ignore_ascii_case(pinned.name)) {
            return Err(Refusal::invalid(format!(
                "/{} always uses {}. Type /delegate {other} instead.",
                pinned.name, pinned.title
            )));
        }
        request.harness = Some(pinned.name.to_owned());
    } else if request.harness.is_none() {
        request.harness =
            take_word(&|word| word == "all" || word.split(',').all(|name| harness::named(name).is_some()));
    }
    if request.mode.is_none() {
        request.mode = take_word(&|word| modes::all().iter().any(|mode| mode.name == word));
    }
    // A lone word is far more often a slip than a task, and the default mode edits.
    if request.mode.is_none()
        && request.session_id.is_none()
        && rest.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-')
    {
        return Err(match rest {
            "" | "help" | "--help" => usage("Say what to do."),
            word => usage(&format!("{word:?} is not a mode, and too short for a task.")),
        });
    }
    Ok(DelegateRequest { task: rest.to_owned(), ..request })
}

/// Returns the text without our flags. Inside backticks or double quotes, a flag is text.
fn take_flags(text: &str, request: &mut DelegateRequest) -> Result<String, Refusal> {
    let (mut prose, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let starts_word = prose.chars().next_back().is_none_or(char::is_whitespace);
        if starts_word && let Some((name, value, after)) = flag(rest)? {
            set(request, name, value)?;
            rest = after.trim_start_matches(' ');
            continue;
        }
        let opening = match first {
            '`' => &rest[..rest.len() - rest.trim_start_matches('`').len()],
            _ => &rest[..first.len_utf8()],
        };
        let quoted = matches!(first, '`' | '"').then(|| rest[opening.len()..].find(opening)).flatten();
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

fn set(request: &mut DelegateRequest, name: &str, value: &str) -> Result<(), Refusal> {
    let wrong = |expected: &str| Refusal::invalid(format!("--{name} takes {expected}, not {value:?}."));
    match name {
        "harness" => request.harness = Some(value.into()),
        "mode" => request.mode = Some(value.into()),
        "model" => request.model = Some(value.into()),
        "scope" => request.scope = Some(value.into()),
        "resume" => request.session_id = Some(value.into()),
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

    fn typed(line: &str) -> Result<DelegateRequest, Refusal> {
        let (name, text) = line.split_once(' ').unwrap_or((line, ""));
        parse(&TypedCommand { name: name.into(), text: text.into() })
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
            ("claude --harness=codex ask why", "/delegate codex"),
        ] {
            assert!(typed(line).unwrap_err().message.contains(remedy), "{line}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn text_without_our_flags_is_never_changed(text in "(--|mode|x|=|\"|'|`|é| |\n){0,20}") {
            let prose = take_flags(&text, &mut DelegateRequest::default());
            assert!(text.contains("--mode") || prose == Ok(text));
        }
    }
}
