//! Whatever the grammar does not know becomes the task of a paid run, which by default edits the project. These are the
//! texts that are far more likely a mistyped command than a task.

use super::flags::{DANGER_FLAG, SWITCHES, VALUE_FLAGS, after_dashes, without_quotations};
use super::vocabulary::{SUBCOMMANDS, Vocabulary, is_command_word};
use crate::delegate::changes;
use crate::plan::RunRequest;
use crate::plan::targets::is_fanout_id;
use crate::run::{ModelSize, Refusal, slips, text};

/// What people try on a run, beside our own subcommands.
const VERBS: [&str; 22] = [
    "merge", "verify", "continue", "tell", "message", "steer", "accept", "approve", "keep", "take", "pick", "use",
    "revert", "retry", "reject", "drop", "delete", "remove", "open", "view", "abort", "pause",
];
const JOINING_WORDS: [&str; 5] = ["and", "or", "vs", "&", "+"];
/// As in "add support for --dry-run".
const WORDS_BEFORE_A_SUBJECT: [&str; 10] = ["a", "an", "the", "for", "of", "like", "about", "add", "support", "called"];
const IF_A_TASK: &str = "If it is part of the task, put it in backticks.";

fn flag_names() -> impl Iterator<Item = &'static str> {
    VALUE_FLAGS.into_iter().chain([DANGER_FLAG]).chain(SWITCHES.map(|switch| &switch[2..]))
}

/// Without the punctuation around it, in lower case.
pub fn bare(word: &str) -> String {
    word.trim_matches([',', ':', ';', '.', '!', '?', '#']).to_lowercase()
}

pub fn names_a_run(word: &str) -> bool {
    let word = bare(word);
    changes::is_id(&word)
        || is_fanout_id(&word)
        || word.starts_with("run_") && word.len() > 12 && !word[4..].contains('_')
        || word.len() == uuid::fmt::Hyphenated::LENGTH && uuid::Uuid::try_parse(&word).is_ok()
}

/// As in `undo the last one` or `apply it`.
pub fn is_vague(word: &str) -> bool {
    const WORDS: &str = "it that this them the my its last latest one both everything change changes run please now";
    WORDS.split(' ').any(|vague| vague == bare(word))
}

/// The one of `names` that `word` misses by a letter.
fn nearly<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A short name is one letter away from many words, so there only swapped letters count.
    let is_slip = |name: &str| name.len() >= 5 || name.len() == word.len() && word.chars().all(|c| name.contains(c));
    names.into_iter().find(|name| is_slip(name) && strsim::damerau_levenshtein(word, name) == 1)
}

/// For what follows a run's id.
pub fn check_message(message: &str, request: &RunRequest, vocabulary: &Vocabulary) -> Result<(), Refusal> {
    let (id, word) = (request.session_id.as_deref().unwrap_or_default(), bare(message));
    let fault = match changes::Action::named(&word).is_some() || ["stop", "watch", "rerun"].contains(&word.as_str()) {
        _ if message.is_empty() => Some(format!("Say what to tell {id}, as in /delegate {id} go on.")),
        true => Some(format!("Did you mean /delegate {word} {id}? If it is a message, say it in more words.")),
        false => stray_flag(&without_quotations(message).split_whitespace().collect::<Vec<_>>(), request, vocabulary),
    };
    fault.map_or(Ok(()), |fault| Err(Refusal::invalid(fault)))
}

/// Whether nothing but the task's own words says what it is about, or what kind of work it is.
pub fn stands_alone(request: &RunRequest) -> bool {
    let RunRequest { session_id, resume_fanout, scope, pr, from, mode, .. } = request;
    [session_id, resume_fanout, scope, pr, from, mode].iter().all(|given| given.is_none())
}

/// `request` has what the command has said so far.
pub fn check(task: &str, request: &RunRequest, vocabulary: &Vocabulary) -> Result<(), Refusal> {
    let task = without_quotations(task);
    let words: Vec<_> = task.split_whitespace().collect();
    let is_resumed = request.session_id.is_some() || request.resume_fanout.is_some();
    let fault = stray_flag(&words, request, vocabulary)
        .or_else(|| run_as_task(&words, request).filter(|_| !is_resumed))
        .or_else(|| misspelt_subcommand(&words).filter(|_| !is_resumed && request.mode.is_none()))
        .or_else(|| verb_without_a_run(&words).filter(|_| stands_alone(request)))
        .or_else(|| misplaced_harness(&words, request, vocabulary))
        .or_else(|| addressed_harness(&words, vocabulary).filter(|_| !is_resumed && request.harness.is_none()))
        .or_else(|| misplaced_model(&words, request, vocabulary).filter(|_| !is_resumed))
        .or_else(|| misspelt_mode(&words, vocabulary).filter(|_| request.mode.is_none()));
    fault.map_or(Ok(()), |fault| Err(Refusal::invalid(fault)))
}

/// In `ask why --mode=general fails`, the flag would overrule the read-only mode that was typed before it.
pub fn check_one_mode(typed: &str, task: &str, mode: Option<&str>, vocabulary: &Vocabulary) -> Result<(), Refusal> {
    let first = task.split_whitespace().next().unwrap_or_default();
    let is_reading = |mode: &str| vocabulary.reading_modes.contains(&mode);
    let flag_follows = || typed.find(first).is_some_and(|at| typed[at..].contains("mode="));
    match mode.filter(|mode| is_reading(first) && !is_reading(mode) && flag_follows()) {
        Some(mode) => Err(Refusal::invalid(format!("That names two modes, {first} and --mode={mode}. {IF_A_TASK}"))),
        None => Ok(()),
    }
}

/// A task may talk about flags, so only those count that look meant for us: by their place, or by their value.
fn stray_flag(words: &[&str], request: &RunRequest, vocabulary: &Vocabulary) -> Option<String> {
    let is_read_only = request.mode.as_deref().is_some_and(|mode| vocabulary.reading_modes.contains(&mode));
    let at_the_end = words.iter().rev().take_while(|word| after_dashes(word).is_some()).count();
    let is_our_value = |value: &str| {
        let value = bare(value);
        text::seconds(value.trim_start_matches('$')).is_some()
            || vocabulary.mode_named(&value).is_some()
            || slips::tier_named(&value).is_some()
    };
    words.iter().enumerate().find_map(|(place, word)| {
        let (is_first, is_last) = (place == 0, place + at_the_end >= words.len());
        let is_setting = word.split_once('=').is_some_and(|(name, value)| {
            is_first || ["mode", "budget"].contains(&name) && is_our_value(value)
        });
        let flag = after_dashes(word).or(is_setting.then_some(*word))?;
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let (name, next) = (bare(name), words.get(place + 1).copied());
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return None;
        }
        let has_our_value = value.or(next).is_some_and(is_our_value);
        let names_a_source = name == "from" && value.or(next).is_some_and(names_a_run);
        let is_common = ["from", "title"].contains(&name.as_str()) || name == "host" && (!vocabulary.has_hosts || value.is_some());
        if is_common && !is_first && !names_a_source {
            return None;
        }
        let names_a_worker = ["reviewer", "harness", "host"].contains(&name.as_str())
            && next.is_some_and(|next| place + 2 == words.len() || vocabulary.is_harness(&bare(next)));
        let has_our_value = has_our_value || names_a_source || names_a_worker;
        if name == "host" && !vocabulary.has_hosts {
            return Some(format!("--host needs an entry in the setting delegate.hosts. {IF_A_TASK}"));
        }
        let known = flag_names().find(|known| slips::plain(known) == slips::plain(&name));
        let meant = known.or_else(|| nearly(&name, flag_names())).or_else(|| slips::meant(&name, ["mode"]).filter(|_| has_our_value));
        if let Some(meant) = meant.filter(|_| is_first || is_last || value.is_some() || has_our_value) {
            let value = if VALUE_FLAGS.contains(&meant) && value.is_none() { "=<value>" } else { "" };
            return Some(format!("Did you mean --{meant}{value}? {IF_A_TASK}"));
        }
        let is_the_subject = place > 0 && WORDS_BEFORE_A_SUBJECT.contains(&bare(words[place - 1]).as_str());
        if known == Some("worktree") && !is_the_subject && !is_read_only {
            return Some(format!("--worktree counts only before the task or after it, so move it there. {IF_A_TASK}"));
        }
        let plain = slips::plain(&name);
        let is_meant_for_us = is_first
            || is_last
            || has_our_value && place + 2 == words.len()
            || ["budget", "readonly"].iter().any(|limit| plain.contains(limit));
        let is_limit = is_meant_for_us && !is_the_subject && slips::may_limit(&name);
        (is_limit || is_first && word.starts_with("--")).then(|| {
            format!("{word:?} is not a flag of /delegate. A mode such as ask or review makes a run read-only, and /delegate help lists the flags. {IF_A_TASK}")
        })
    })
}

fn run_as_task(words: &[&str], request: &RunRequest) -> Option<String> {
    let is_verb = |word: &str| VERBS.contains(&word) || is_command_word(word);
    let id = match words {
        [first, ..] if changes::is_id(&bare(first)) => first,
        // Whoever names a mode wants a new run, and other things have ids too.
        _ if request.mode.is_some() => return None,
        [first, ..] if names_a_run(first) => first,
        [_, id] if names_a_run(id) => id,
        [verb, rest @ ..] if is_verb(&bare(verb)) => rest.iter().take(2).find(|word| names_a_run(word))?,
        _ => return None,
    };
    Some(format!(
        "{id:?} names a run, and this would start a new one. For its worktree there are /delegate diff, apply, update, undo and discard, each with one id. \
         To send it a message, put its id first. {IF_A_TASK}"
    ))
}

/// A new run cannot know what `revert that` refers to, and would guess in the user's files.
fn verb_without_a_run(words: &[&str]) -> Option<String> {
    let (verb, rest) = words.split_first()?;
    let verb = bare(verb);
    let acts_on_a_run =
        VERBS.contains(&verb.as_str()) || ["stop", "cancel", "kill", "rerun", "resume"].contains(&verb.as_str());
    (acts_on_a_run && rest.iter().all(|word| is_vague(word))).then(|| {
        let words = words.join(" ");
        format!(
            "That would start a new run, which knows nothing of earlier ones. To send it to an earlier run, name it: /delegate a1 {words}. \
             /delegate help has the subcommands, such as apply and stop. If it is a new task, put a mode such as general before it."
        )
    })
}

/// As in `ask codex why it fails`, which would go to the default harness.
fn addressed_harness(words: &[&str], vocabulary: &Vocabulary) -> Option<String> {
    const QUESTION_WORDS: [&str; 11] =
        ["why", "what", "how", "where", "which", "who", "when", "whether", "if", "to", "about"];
    // In `please ask codex why`, the word `ask` is still a part of the task.
    let ([_, "ask", name, next, ..] | ["Ask", name, next, ..] | [name, next, ..]) = words else { return None };
    (vocabulary.is_harness(name) && *name != "all" && QUESTION_WORDS.contains(&bare(next).as_str()))
        .then(|| format!("The harness comes before the mode, as in /delegate {name} ask. {IF_A_TASK}"))
}

/// As in `opus review the login`, which would lose both the model and the mode. `max` and `gpt-5` may start a sentence.
fn misplaced_model(words: &[&str], request: &RunRequest, vocabulary: &Vocabulary) -> Option<String> {
    let [model, next, ..] = words else { return None };
    let is_model = ModelSize::named(model).is_some()
        || ["gpt-", "claude-", "gemini-"].iter().any(|start| model.starts_with(start));
    let is_before_a_mode = request.mode.is_none() && vocabulary.modes.contains(&bare(next).as_str());
    let is_a_family = request.model.is_none() && ModelSize::claude_family(model) == Some(model);
    (is_model && is_before_a_mode || is_a_family)
        .then(|| format!("To choose that model, write --model={model} in its place. {IF_A_TASK}"))
}

/// Only if nothing but numbers and flags follows, as in `prun 30d`.
fn misspelt_subcommand(words: &[&str]) -> Option<String> {
    let (first, rest) = words.split_first()?;
    let meant = nearly(&bare(first), SUBCOMMANDS.map(|(name, _)| name))?;
    let is_argument = |word: &&str| word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    let hint = format!("Did you mean /delegate {meant}? If {first:?} starts the task, put a mode before it.");
    rest.iter().all(is_argument).then_some(hint)
}

fn misplaced_harness(words: &[&str], request: &RunRequest, vocabulary: &Vocabulary) -> Option<String> {
    let is_harness = |word: &str| vocabulary.is_harness(&bare(word));
    let is_mode = |place: usize| words.get(place).is_some_and(|word| vocabulary.mode_named(&bare(word)).is_some());
    let first = *words.first()?;
    let listed = words.iter().take_while(|word| is_harness(word) || JOINING_WORDS.contains(word)).count();
    let has_one = words[..listed].iter().any(|word| is_harness(word));
    if has_one && (listed == words.len() && bare(first) != "all" || request.mode.is_none() && is_mode(listed)) {
        return Some(format!(
            "The harness comes first, and several are one word: /delegate claude,codex review. {IF_A_TASK}"
        ));
    }
    if request.mode.is_some() {
        return None;
    }
    let is_joined =
        |marks: &[char]| first.split(',').any(|item| item.split_once(marks).is_some_and(|(name, _)| is_harness(name)));
    if is_joined(&['@']) || is_joined(&['/', '+', '&', '|', ';']) && is_mode(1) {
        return Some(format!(
            "{first:?} is not a harness. Separate several with commas, and name a model as in claude:opus. {IF_A_TASK}"
        ));
    }
    let meant = nearly(&bare(first), vocabulary.harnesses.iter().copied()).filter(|_| first != "code" && is_mode(1))?;
    Some(format!("Did you mean {meant}? If {first:?} starts the task, put a mode before it."))
}

/// Only a read-only mode matters, since the default one can do more.
fn misspelt_mode(words: &[&str], vocabulary: &Vocabulary) -> Option<String> {
    let [first, second, ..] = words else { return None };
    let (word, both) = (bare(first), slips::plain(&format!("{first}{second}")));
    if [slips::plain(&word), both.clone()].contains(&"readonly".to_owned()) {
        return Some("A read-only run takes a read-only mode, as in /delegate ask <task>.".into());
    }
    let others = (vocabulary.other_readers)();
    let reading = || vocabulary.reading_modes.iter().copied().chain(others.iter().map(String::as_str));
    // As in `@agent-sql-expert`, which is how Claude Code mentions one.
    let mentioned = if word == "use" { bare(second) } else { word.clone() };
    let mentioned = slips::plain(mentioned.trim_start_matches("@agent-"));
    if let Some(agent) = others.iter().find(|name| slips::plain(name) == mentioned) {
        return Some(format!("To run the agent {agent}, write just that name before the task. {IF_A_TASK}"));
    }
    let misspelt = nearly(&word, reading().filter(|mode| mode.chars().next() == word.chars().next()));
    let meant = reading().find(|mode| [&both, &slips::plain(&word)].contains(&&slips::plain(mode))).or(misspelt)?;
    Some(format!("Did you mean the mode {meant}? If {first:?} starts the task, put a mode before it."))
}
