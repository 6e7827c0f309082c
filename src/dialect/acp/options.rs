//! A session's mode, model and effort. An agent advertises each in a list of its own, or among `configOptions`.

use serde_json::{Value, json};

use crate::dialect::json::{items, text};

type Request = (&'static str, Value);

fn option<'a>(session: &'a Value, category: &str) -> Option<&'a Value> {
    items(&session["configOptions"]).find(|option| option["category"] == category || option["id"] == category)
}

/// The values that an option offers, which may be nested in groups.
fn values(option: &Value) -> Vec<&str> {
    let entries = items(&option["options"]).flat_map(|entry| items(&entry["options"]).chain([entry]));
    entries.filter_map(|entry| entry["value"].as_str()).collect()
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

/// `None` if the agent offers no choice.
pub fn model(session: &Value, wanted: &str) -> Result<Option<Request>, String> {
    match option(session, "model") {
        Some(option) if values(option).contains(&wanted) => Ok(Some(set(option, wanted))),
        Some(option) => Err(not_offered("model", wanted, &values(option))),
        None => Ok(session["models"].is_object().then(|| ("session/set_model", json!({"modelId": wanted})))),
    }
}

pub fn current_model(session: &Value) -> Option<String> {
    let current =
        option(session, "model").map_or(&session["models"]["currentModelId"], |option| &option["currentValue"]);
    current.as_str().map(String::from)
}

pub fn thinking(session: &Value, level: &str) -> Option<Request> {
    option(session, "thought_level").filter(|option| values(option).contains(&level)).map(|option| set(option, level))
}
