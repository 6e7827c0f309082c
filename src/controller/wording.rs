//! An answer of `split_work` as the person sees it: a line for each task or agent, where the model gets JSON.

use serde_json::{Map, Value};

use super::tasks::team::TeamState;
use crate::run::text;

const VALUE_CHARS: usize = 300;
const COMMIT_CHARS: usize = 7;
/// The fields that are shown, in this order, each after these words. For a field that is true, they are all there is.
const SHOWN: [(&str, &str); 29] = [
    ("created", "created the agent "),
    ("completed", "accepted"),
    ("alreadyCompleted", "done before, so nothing ran"),
    ("status", ""),
    ("queued", "queued"),
    ("agent", ""),
    ("description", ""),
    ("harness", "on "),
    ("model", ""),
    ("permission", ""),
    ("reviewer", "reviewed by "),
    ("version", "version "),
    ("waitsFor", "after "),
    ("activity", ""),
    ("steering", "message "),
    ("changed", "changed "),
    ("checkedAgain", "checked again"),
    ("applied", ""),
    ("deleted", "deleted "),
    ("commit", "commit "),
    ("checkFailed", "its check fails now, so it went back to its agent"),
    ("conflicts", "back with its agent, for conflicts in "),
    ("notStarted", "not started: "),
    ("question", "asks: "),
    ("reason", ""),
    ("warning", ""),
    ("invalid", ""),
    ("error", ""),
    ("message", ""),
];
/// These hold tasks of their own.
const NESTED: [&str; 3] = ["task", "preparation", "started"];

pub fn for_person(state: &TeamState, answer: &Value) -> String {
    let lines = match answer {
        Value::Array(items) => items.iter().map(|item| for_person(state, item)).collect(),
        Value::Object(facts) => {
            let nested = NESTED.iter().filter_map(|name| facts.get(*name)).filter(|value| !value.is_string());
            [line(state, facts)].into_iter().chain(nested.map(|value| for_person(state, value))).collect()
        }
        _ => Vec::new(),
    };
    let shown: Vec<_> = lines.into_iter().filter(|line| !line.is_empty()).collect();
    if shown.is_empty() { "None.".into() } else { shown.join("\n") }
}

fn line(state: &TeamState, facts: &Map<String, Value>) -> String {
    let text_of = |name: &str| facts.get(name)?.as_str();
    let subject = match text_of("id").or(text_of("task").filter(|_| !facts.contains_key("version"))) {
        Some(id) => Some(task_label(state, id)),
        None => text_of("name").map(String::from),
    };
    let field = |(name, words): &(&str, &str)| {
        let value = match (*name, facts.get(*name)?) {
            ("status", _) if facts.get("completed").is_some_and(|is_completed| is_completed == true) => return None,
            (_, Value::Bool(is_so)) => return is_so.then(|| words.to_string()),
            ("commit", Value::String(commit)) => text::head(commit, COMMIT_CHARS).to_owned(),
            (_, Value::Array(items)) => {
                let names = items.iter().filter_map(Value::as_str).map(|item| state.short_name_of(item));
                names.collect::<Vec<_>>().join(", ")
            }
            (_, Value::String(text)) => text.clone(),
            (_, other) => other.to_string(),
        };
        Some(format!("{words}{value}"))
    };
    let parts = subject.into_iter().chain(SHOWN.iter().filter_map(field));
    parts.map(|part| text::one_line(&part, VALUE_CHARS)).collect::<Vec<_>>().join(" · ")
}

fn task_label(state: &TeamState, id: &str) -> String {
    let task = state.tracker.get(&state.id_of(id));
    task.map_or(id.to_owned(), |task| task.label())
}

/// Whether the controller has to read the answer before it waits.
pub fn needs_attention(answer: &Value) -> bool {
    let is_news = |name: &str| ["error", "warning", "alreadyCompleted", "notStarted"].contains(&name);
    match answer {
        Value::Array(items) => items.iter().any(needs_attention),
        Value::Object(facts) => facts.iter().any(|(name, value)| is_news(name) || needs_attention(value)),
        _ => false,
    }
}
