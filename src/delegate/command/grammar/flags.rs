//! Takes our flags out of a typed text, and leaves the rest as it was.

use crate::delegate::lineup::is_fanout_id;
use crate::delegate::request::DelegateRequest;
use crate::run::Refusal;

pub const VALUE_FLAGS: [&str; 11] =
    ["harness", "mode", "model", "thinking", "scope", "pr", "resume", "budget", "timeout", "verify", "add-dir"];
pub const DANGER_FLAG: &str = "allow-dangerous";
/// These are common in prose too, so they count only before the task or after it.
pub const SWITCHES: [&str; 3] = ["--background", "--worktree", "--json"];

#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    pub request: DelegateRequest,
    pub verify: Option<String>,
}

pub fn take_word(rest: &mut &str, wanted: &dyn Fn(&str) -> bool) -> Option<String> {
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
        Some(value) => {
            split_value(value).map_err(|fault| Refusal::invalid(format!("The quote after --{name}= {fault}.")))?
        }
    };
    if value.is_empty() {
        return Err(Refusal::invalid(format!(
            "Write --{name}=<value>. To use it as part of the task, put it in backticks."
        )));
    }
    Ok(Some((name, value, after)))
}

/// The value that `text` starts with, and what follows it.
fn split_value(text: &str) -> Result<(&str, &str), &'static str> {
    const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let Some((inside, close)) = QUOTES.into_iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))
    else {
        return Ok(text.split_at(text.find(char::is_whitespace).unwrap_or(text.len())));
    };
    match inside.split_once(close) {
        None => Err("is never closed"),
        Some((_, after)) if after.starts_with(|c: char| !c.is_whitespace()) => {
            Err("ends inside a word. There are no escapes, so put the other kind of quote around the value")
        }
        Some(parts) => Ok(parts),
    }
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
