//! An agent file with YAML front matter. A key that limits the agent is obeyed, or makes the file invalid.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::definition::{Access, AgentDef, check_unknown_key, dollars};
use crate::run::{PI_HARNESS, Permission, limits, lowest, slips, text};

/// The controller reads these itself.
const CONTROLLER_KEYS: [&str; 6] = ["name", "description", "model", "think", "models", "artifact"];
/// A misspelling of one of these is an error, since ignoring it would lift a limit.
const LIMITING_KEYS: [&str; 7] = ["permission", "harness", "sandbox", "tools", "maxBudgetUsd", "timeout", "verify"];

pub type Keys = BTreeMap<String, Value>;

/// The error completes "The file is invalid:", here and below.
pub fn read<T: DeserializeOwned>(matter: &str) -> Result<T, String> {
    // The blank line stands for the opening `---`, so that line numbers are the file's.
    let matter = format!("\n{matter}");
    // Text from a web page can have no-break spaces, which YAML does not take for spaces.
    serde_saphyr::from_str(&matter).or_else(|_| serde_saphyr::from_str(&matter.replace('\u{a0}', " "))).map_err(
        |error| format!("its front matter is not valid: {}", text::one_line(&error.without_snippet().to_string(), 300)),
    )
}

/// Its warnings are the keys that were ignored.
pub fn define(name: &str, keys: &Keys, instructions: &str) -> Result<AgentDef, String> {
    let mut agent = AgentDef { name: name.into(), instructions: instructions.trim().into(), ..AgentDef::default() };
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
            (_, "verify") => agent.verify = Some(word).filter(|script| !script.is_empty()),
            (_, "maxbudgetusd") => agent.max_budget_usd = Some(dollars(&key, &word)?),
            (_, "timeout") => {
                let seconds = text::seconds(&word).filter(|seconds| limits::TIMEOUT_SECONDS.contains(seconds));
                agent.timeout_sec = Some(seconds.ok_or("`timeout` must be 10 to 7200 seconds")?);
            }
            _ => {
                check_unknown_key(&key, LIMITING_KEYS)?;
                agent.warnings.push(key);
            }
        }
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
