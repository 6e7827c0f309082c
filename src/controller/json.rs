//! JSON as the controller is told it and as the project's files hold it.

use std::io;

use serde_json::Value;

/// The object `facts`, with the fields of `more`.
pub fn with(mut facts: Value, more: Value) -> Value {
    if let (Value::Object(facts), Value::Object(more)) = (&mut facts, more) {
        facts.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
    facts
}

/// Without the fields that are unset. `runs` stays even when empty, since pi-split-work's format requires it.
pub fn without_unset(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|name, field| {
                !field.is_null() && (name == "runs" || field.as_array().is_none_or(|list| !list.is_empty()))
            });
            fields.values_mut().for_each(|field| *field = without_unset(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_unset(item.take())),
        _ => {}
    }
    value
}

pub fn pretty(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(value)? + "\n").into_bytes())
}
