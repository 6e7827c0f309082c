//! A controller's agent file, which has YAML front matter. A key that limits the agent is obeyed, or makes the file invalid.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::definition::{Access, AgentDef};
use super::keys::{self, Read};
use super::places::Format;
use crate::run::{PI_HARNESS, Permission, lowest, slips, text};
use crate::store::front_matter::{self, Field};

/// The controller reads these itself.
const CONTROLLER_KEYS: [&str; 3] = ["name", "models", "artifact"];
/// A misspelling of one of these is an error, since ignoring it would lift a limit.
const LIMITING_KEYS: [&str; 9] =
    ["permission", "harness", "sandbox", "tools", "maxBudgetUsd", "timeout", "verify", "rounds", "reviewer"];

pub type Keys = BTreeMap<String, Value>;

/// The error completes "The file is invalid:", here and below.
pub fn read<T: DeserializeOwned>(matter: &str) -> Result<T, String> {
    // The blank line stands for the opening `---`, so that line numbers are the file's.
    let matter = format!("\n{}", with_free_text_quoted(matter));
    // Text from a web page can have no-break spaces, which YAML does not take for spaces.
    serde_saphyr::from_str(&matter).or_else(|_| serde_saphyr::from_str(&matter.replace('\u{a0}', " "))).map_err(
        |error| format!("its front matter is not valid: {}", text::one_line(&error.without_snippet().to_string(), 300)),
    )
}

/// In YAML a `#` or a `: ` would cut such a value short, or spoil the file.
fn with_free_text_quoted(matter: &str) -> String {
    let is_indented = |line: &str| line.starts_with([' ', '\t']);
    let lines: Vec<_> = matter.lines().collect();
    let quoted = |field: &[&str]| {
        let (key, value) = field[0].split_once(':').filter(|(key, _)| ["description", "verify"].contains(key))?;
        let is_plain = !value.trim().is_empty() && !value.trim().starts_with(['"', '\'', '>', '|', '#']);
        let more = field[1..].iter().copied();
        let is_one_text = field[1..].iter().all(|line| front_matter::is_wrapped_text(line));
        let whole = [value].into_iter().chain(more).map(str::trim).collect::<Vec<_>>().join(" ");
        // As many lines as before, so that line numbers stay the file's.
        (is_plain && is_one_text).then(|| format!("{key}: {}{}", Value::from(whole), "\n".repeat(field.len())))
    };
    let fields = lines.chunk_by(|_, next| is_indented(next));
    fields.map(|field| quoted(field).unwrap_or_else(|| field.join("\n") + "\n")).collect()
}

/// The front matter and the body.
pub fn parts(file: &str) -> Result<(&str, &str), String> {
    front_matter::split(file).ok_or_else(|| "it needs front matter between two `---` lines".to_owned())
}

pub fn parse(name: &str, file: &str) -> Result<AgentDef, String> {
    let (matter, role) = parts(file)?;
    let agent = define(name, &read(matter)?, role)?;
    match (agent.description.is_empty(), agent.instructions.is_empty()) {
        (true, _) => Err("it needs a `description`".into()),
        (_, true) => Err("it needs the agent's instructions after the front matter".into()),
        _ => Ok(agent),
    }
}

fn define(name: &str, keys: &Keys, instructions: &str) -> Result<AgentDef, String> {
    let (name, instructions) = (name.into(), instructions.trim().into());
    let mut agent = AgentDef { name, instructions, format: Format::Controller, ..AgentDef::default() };
    // The tier in `permission`, the lowest in `sandbox` or `permissionMode`, and the widest that a tool list allows.
    let (mut written, mut foreign, mut ceiling) = (None, None, None);
    for (key, value) in keys.iter().filter(|(key, _)| !CONTROLLER_KEYS.contains(&key.as_str())) {
        let (key, words) = (text::one_line(key, 60), words(value));
        let word = words.join(" ");
        if let Some(widest) = slips::ceiling(&key, &words) {
            ceiling = lowest([ceiling, Some(widest?)]);
            continue;
        }
        match (key.as_str(), slips::plain(&key).as_str()) {
            ("permission" | "harness", _) if word.is_empty() => return Err(format!("`{key}` needs a value")),
            ("permission", _) => written = Some(slips::own_tier(&word)?),
            ("harness", _) if word.eq_ignore_ascii_case("all") || word.contains(',') => {
                return Err("`harness` must name one harness".into());
            }
            ("harness", _) => agent.harnesses = vec![word.to_lowercase()],
            (_, "sandbox" | "permissionmode") => {
                foreign = lowest([foreign, Some(slips::foreign_tier(&word).unwrap_or(Permission::Readonly))]);
            }
            (_, "editmarkdown") => {}
            (_, "harnesses") => return Err("`harnesses` is no key here; write `harness`".into()),
            _ => match keys::read(&mut agent, &Field::of(&key, value.clone()))? {
                Read::Taken => {}
                Read::Adjusted { fault, .. } => return Err(fault),
                Read::Unknown => {
                    keys::check_unknown(&key, LIMITING_KEYS)?;
                    agent.ignored.push(key);
                }
            },
        }
    }
    let first_choice = |key: &str| Some(keys.get("models")?[0][key].as_str()?.trim().to_lowercase());
    if let Some(model) = keys.get("models").and_then(|models| models[0]["model"].as_str()) {
        (agent.model, agent.thinking) = (Some(model.trim().into()), first_choice("think"));
    }
    let tier = match written.or((!agent.harnesses.is_empty()).then_some(Permission::Readonly)) {
        Some(tier) => lowest([Some(tier), foreign, ceiling]),
        // Without a tier it has pi's own tools, which a list with both a writing tool and the shell allows.
        None => lowest([
            foreign.filter(|tier| *tier != Permission::Danger),
            ceiling.filter(|tier| *tier == Permission::Readonly),
        ]),
    };
    agent.access = tier.map_or(Access::Own, Access::Tier);
    if tier.is_some() && agent.harnesses.is_empty() {
        agent.harnesses.push(PI_HARNESS.into());
    }
    Ok(agent)
}

/// A list, a word, or a map of names to whether each is on.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.trim().to_owned()],
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::Object(switches) => {
            let has_exceptions = switches.values().any(|is_on| *is_on != true);
            let is_listed = |(name, is_on): &(&String, &Value)| **is_on == true && !(*name == "*" && has_exceptions);
            switches.iter().filter(is_listed).map(|(name, _)| name.clone()).collect()
        }
        other => vec![other.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_description_is_whole_and_swallows_no_key() {
        let agent = |matter: &str| parse("a", &format!("---\n{matter}\n---\nWork."));
        let wrapped = agent("description: Reviews changes\n  such as #12, and this: that\npermission: readonly");
        assert_eq!(wrapped.unwrap().description, "Reviews changes such as #12, and this: that");
        assert!(agent("description: Reviews\n  permission: readonly").is_err());
    }
}
