//! Takes our flags out of a typed text, and leaves the rest as it was.

use crate::plan::RunRequest;
use crate::plan::targets::is_fanout_id;
use crate::run::{Refusal, RunId, text};

pub const VALUE_FLAGS: [&str; 17] = [
    "harness", "mode", "model", "thinking", "scope", "pr", "resume", "budget", "timeout", "verify", "add-dir", "agent",
    "from", "title", "rounds", "reviewer", "host",
];
pub const DANGER_FLAG: &str = "allow-dangerous";
/// These are common in prose too, so they count only before the task or after it.
pub const SWITCHES: [&str; 3] = ["--background", "--worktree", "--json"];

/// What a script such as `./gradlew` is given, where any other word is more likely the start of the task.
const USUAL_ARGUMENTS: [&str; 12] =
    ["test", "tests", "check", "build", "lint", "verify", "run", "all", "unit", "integration", "ci", "fmt"];

#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    pub request: RunRequest,
    pub verify: Option<String>,
    /// Without any, `--host=` is text, as in a task about a server.
    pub has_hosts: bool,
    /// What follows a `--verify` whose value has no quotes, and so may be meant as part of it.
    after_bare_verify: Option<String>,
}

impl Flags {
    pub fn new(has_hosts: bool) -> Self {
        Self { has_hosts, ..Self::default() }
    }

    /// In `--verify=npm test`, `npm` alone would be the check, and could pass.
    pub fn check_verify(&self, task: &str) -> Result<(), Refusal> {
        let Some((program, after)) = self.verify.as_ref().zip(self.after_bare_verify.as_ref()) else { return Ok(()) };
        let next = after
            .split_whitespace()
            .next()
            .filter(|word| switch_named(word).is_none() && flag(word, self.has_hosts).is_ok_and(|flag| flag.is_none()));
        let is_argument = |word: &str| USUAL_ARGUMENTS.contains(&word) || !word.chars().all(char::is_alphabetic);
        let is_script_before_task = |next: &str| program.contains('/') && after.contains(task) && !is_argument(next);
        match next.filter(|next| !is_script_before_task(next)) {
            Some(next) => Err(Refusal::invalid(format!(
                "It is unclear where the command of --verify ends. Put it in quotes: --verify=\"{program} {next}\", or --verify=\"{program}\"."
            ))),
            None => Ok(()),
        }
    }
}

/// macOS, phones and word processors turn `--` into one of these.
const LONG_DASHES: [char; 4] = ['—', '–', '−', '―'];

/// What follows the dashes of a word that looks like a flag.
pub fn after_dashes(word: &str) -> Option<&str> {
    Some(word.trim_start_matches(|c| c == '-' || LONG_DASHES.contains(&c)))
        .filter(|rest| rest.len() < word.len() && !rest.is_empty())
}

fn after_flag_start(text: &str) -> Option<&str> {
    text.strip_prefix("--").or_else(|| Some(text.strip_prefix(LONG_DASHES)?.trim_start_matches('-')))
}

pub fn with_plain_dashes(word: &str) -> String {
    after_flag_start(word).filter(|name| !name.is_empty()).map_or(word.to_owned(), |name| format!("--{name}"))
}

pub fn switch_named(word: &str) -> Option<&'static str> {
    SWITCHES.into_iter().find(|switch| Some(&switch[2..]) == after_flag_start(word))
}

pub fn take_word(rest: &mut &str, wanted: &dyn Fn(&str) -> bool) -> Option<String> {
    let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    wanted(word).then(|| *rest = after.trim_start()).map(|()| word.to_owned())
}

/// From both ends.
pub fn take_switches(rest: &mut &str, flags: &mut Flags) {
    loop {
        let last = || rest.rsplit_once(char::is_whitespace).filter(|(_, word)| switch_named(word).is_some());
        let switch = match last() {
            Some((before, word)) => {
                *rest = before.trim_end();
                Some(word.to_owned())
            }
            None => take_word(rest, &|word| switch_named(word).is_some()),
        };
        match switch.as_deref().and_then(switch_named) {
            Some("--background") => flags.request.background = Some(true),
            Some("--worktree") => flags.request.worktree = Some(true),
            Some(_) => {}
            None => return,
        }
    }
}

/// Whether [`take_flags`] or [`take_switches`] could take anything out of `text`.
pub fn has_flag(text: &str) -> bool {
    without_quotations(text).split_whitespace().any(|word| switch_named(word).is_some())
        || take_flags(text, &mut Flags::new(true)).map_or(true, |prose| prose != text)
}

/// Returns the text without our flags. Inside backticks or double quotes, a flag is text.
pub fn take_flags(text: &str, flags: &mut Flags) -> Result<String, Refusal> {
    let (mut prose, mut rest, mut open_quote) = (String::new(), text, None);
    while let Some(first) = rest.chars().next() {
        let starts_word = prose.chars().next_back().is_none_or(char::is_whitespace);
        if starts_word && let Some((name, value, after)) = flag(rest, flags.has_hosts)? {
            if let Some(quote) = open_quote {
                return Err(Refusal::invalid(format!(
                    "The {quote} before --{name} is never closed, so that could be a flag or text. Close it, or put the flag first."
                )));
            }
            set(flags, name, value)?;
            if name == "verify" {
                let is_bare = rest[..rest.len() - after.len()].ends_with(&format!("={value}"));
                flags.after_bare_verify = is_bare.then(|| after.to_owned());
            }
            rest = after.trim_start_matches(' ');
            continue;
        }
        let (kept, after) = first_piece(rest);
        // In `a 5" disk --worktree --verify="npm test"`, the first two quotes are no pair.
        let last_word = kept.strip_suffix("=\"").and_then(|inside| inside.rsplit_once(char::is_whitespace));
        if let Some(name) = last_word.and_then(|(_, word)| after_flag_start(word))
            && VALUE_FLAGS.contains(&name)
            && after.starts_with(|c: char| !c.is_whitespace())
        {
            return Err(Refusal::invalid(format!(
                "A \" before --{name} is never closed, so the flags could be text. Put them before the task."
            )));
        }
        if starts_word && matches!(first, '`' | '"') && kept.chars().all(|c| c == first) && kept != "\"\"" {
            open_quote = Some(kept);
        }
        prose.push_str(kept);
        rest = after;
    }
    Ok(prose)
}

/// Splits off a passage in backticks or double quotes, or else one character, or an opening that is never closed.
fn first_piece(text: &str) -> (&str, &str) {
    let Some(first) = text.chars().next() else { return ("", "") };
    let opening = match first {
        '`' => &text[..text.len() - text.trim_start_matches('`').len()],
        _ => &text[..first.len_utf8()],
    };
    let quoted = matches!(first, '`' | '"').then(|| text[opening.len()..].find(opening)).flatten();
    text.split_at(quoted.map_or(opening.len(), |length| length + 2 * opening.len()))
}

/// `text` with an ellipsis for each quoted passage.
pub fn without_quotations(mut text: &str) -> String {
    let mut kept = String::new();
    while !text.is_empty() {
        let (piece, rest) = first_piece(text);
        kept.push_str(if piece.chars().nth(1).is_some() { "…" } else { piece });
        text = rest;
    }
    kept
}

/// If `text` starts with one of our flags: its name, its value and what follows.
fn flag(text: &str, has_hosts: bool) -> Result<Option<(&str, &str, &str)>, Refusal> {
    let is_plain = text.starts_with("--");
    let Some(text) = after_flag_start(text) else { return Ok(None) };
    let (name, after) = text.split_at(text.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(text.len()));
    // A long dash is punctuation too, as in "one thing —scope creep— is left".
    if name != DANGER_FLAG && !(VALUE_FLAGS.contains(&name) && (is_plain || after.starts_with('='))) {
        return Ok(None);
    }
    // These are common in tasks, as in `COPY --from=build`, and older commands have them as text.
    let is_text = match name {
        "from" => !after.strip_prefix('=').is_some_and(names_runs),
        "host" => {
            !after.strip_prefix('=').is_some_and(|value| has_hosts && !value.starts_with(|c: char| c.is_ascii_digit()))
        }
        "title" | "agent" | "rounds" | "reviewer" => !after.starts_with('='),
        _ => false,
    };
    if is_text {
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

fn names_runs(text: &str) -> bool {
    let word = text.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'']);
    word.split(',').all(|id| id.parse::<RunId>().is_ok())
}

/// The value that `text` starts with, and what follows it.
fn split_value(text: &str) -> Result<(&str, &str), &'static str> {
    const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let Some((inside, close)) = QUOTES.into_iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))
    else {
        let is_escaped = |at: usize| !cfg!(windows) && text[..at].ends_with('\\') && text[at..].starts_with(' ');
        let end = text.match_indices(char::is_whitespace).map(|(at, _)| at).find(|at| !is_escaped(*at));
        return Ok(text.split_at(end.unwrap_or(text.len())));
    };
    match inside.split_once(close) {
        None => Err("is never closed"),
        Some((_, after)) if after.starts_with(|c: char| !c.is_whitespace()) => {
            Err("ends inside a word. There are no escapes, so put the other kind of quote around the value")
        }
        Some(parts) => Ok(parts),
    }
}

fn set(Flags { request, verify, .. }: &mut Flags, name: &str, value: &str) -> Result<(), Refusal> {
    let wrong = |expected: &str| Refusal::invalid(format!("--{name} takes {expected}, not {value:?}."));
    let text = Some(value.to_owned());
    let path = || if value.contains(r"\ ") && !cfg!(windows) { text::unescaped(value) } else { value.to_owned() };
    match name {
        "harness" => request.harness = text,
        "mode" | "agent" if request.mode.as_ref().is_some_and(|mode| mode != value) => return Err(wrong("one mode")),
        "mode" | "agent" => request.mode = text,
        "from" => request.from = text,
        "title" => request.title = text,
        "host" => request.host = text,
        "reviewer" => request.reviewer = text,
        "rounds" => {
            let rounds = value.parse().ok().filter(|rounds| *rounds > 0);
            request.rounds = Some(rounds.ok_or_else(|| wrong("a whole number above 0, as in 3"))?)
        }
        "model" => request.model = text,
        "thinking" => request.thinking = text,
        "scope" => request.scope = Some(path()),
        "pr" => request.pr = text,
        "verify" => *verify = text,
        "resume" if is_fanout_id(value) => request.resume_fanout = text,
        "resume" => request.session_id = text,
        "add-dir" => request.add_dirs.get_or_insert_default().push(path()),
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
