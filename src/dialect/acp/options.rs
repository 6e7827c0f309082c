//! A session's mode, model and effort. An agent advertises each in a list of its own, or among `configOptions`.

use serde_json::{Value, json};

use super::config::Quirks;
use crate::dialect::json::{items, text};

type Request = (&'static str, Value);

fn option<'a>(session: &'a Value, category: &str) -> Option<&'a Value> {
    items(&session["configOptions"]).find(|option| option["category"] == category || option["id"] == category)
}

/// What an option offers, which may be nested in groups.
fn entries(option: &Value) -> impl Iterator<Item = &Value> {
    items(&option["options"]).flat_map(|entry| items(&entry["options"]).chain([entry]))
}

fn values(option: &Value) -> Vec<&str> {
    entries(option).filter_map(|entry| entry["value"].as_str()).collect()
}

fn set(option: &Value, value: &str) -> Request {
    ("session/set_config_option", json!({"configId": option["id"], "value": value}))
}

fn not_offered(noun: &str, wanted: &str, offered: &[&str]) -> String {
    let names: Vec<_> = offered.iter().map(|name| name.to_string()).collect();
    let offered = if names.is_empty() { "none".into() } else { crate::run::text::listed(&names, names.len()) };
    format!("it has no {noun} {wanted:?}. It offers: {offered}.")
}

pub fn mode(session: &Value, wanted: &str) -> Result<Request, String> {
    let modes: Vec<_> = items(&session["modes"]["availableModes"]).map(|mode| text(&mode["id"])).collect();
    match option(session, "mode") {
        _ if modes.contains(&wanted) => Ok(("session/set_mode", json!({"modeId": wanted}))),
        Some(option) if values(option).contains(&wanted) => Ok(set(option, wanted)),
        None if modes.is_empty() => Err("it has no modes. Declare each of its modes as \"none\".".into()),
        option => Err(not_offered("mode", wanted, &option.map_or(modes, values))),
    }
}

/// Each model that an option offers, as its value and its usual name.
fn models<'a>(option: &'a Value, quirks: &Quirks) -> Vec<(&'a str, &'a str)> {
    let named = |entry: &'a Value| {
        let value = entry["value"].as_str()?;
        Some((value, (quirks.model_name)(value, text(&entry["name"]))))
    };
    entries(option).filter_map(named).collect()
}

/// `None` if the agent offers no choice.
pub fn model(session: &Value, wanted: &str, quirks: &Quirks) -> Result<Option<Request>, String> {
    let Some(option) = option(session, "model") else {
        return Ok(session["models"].is_object().then(|| ("session/set_model", json!({"modelId": wanted}))));
    };
    let offered = models(option, quirks);
    match offered.iter().find(|(value, name)| [*value, *name].contains(&wanted)) {
        Some((value, _)) => Ok(Some(set(option, value))),
        None => Err(not_offered("model", wanted, &offered.iter().map(|(_, name)| *name).collect::<Vec<_>>())),
    }
}

pub fn current_model(session: &Value, quirks: &Quirks) -> Option<String> {
    let Some(option) = option(session, "model") else {
        return session["models"]["currentModelId"].as_str().map(String::from);
    };
    let current = option["currentValue"].as_str()?;
    Some(
        models(option, quirks)
            .into_iter()
            .find(|(value, _)| *value == current)
            .map_or(current, |(_, name)| name)
            .into(),
    )
}

pub fn thinking(session: &Value, level: &str) -> Option<Request> {
    option(session, "thought_level").filter(|option| values(option).contains(&level)).map(|option| set(option, level))
}
