//! A model's tool call may have parameters that the tool does not. None is dropped in silence.

use serde_json::{Map, Value};

use crate::run::{Refusal, slips, text};
use crate::{delegate, subagent};

/// Refuses the call, or gives a line to add to its reply if any parameter is ignored.
pub fn check(tool: &str, known: &[String], given: &Map<String, Value>) -> Result<Option<String>, Refusal> {
    let is_set = |value: &Value| !value.is_null() && *value != "";
    let unknown: Vec<_> = given.iter().filter(|(name, value)| !known.contains(name) && is_set(value)).collect();
    let fault = |(name, _): &(&String, &Value)| {
        let remedy = match slips::meant(name, known.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => slips::may_limit(name).then(|| remedy(tool, name, known))?,
        };
        Some(format!("{tool} has no parameter `{}`, so nothing was done. {remedy}", text::one_line(name, 60)))
    };
    if let Some(fault) = unknown.iter().find_map(fault) {
        return Err(Refusal::invalid(fault));
    }
    let names: Vec<_> = unknown.into_iter().map(|(name, _)| format!("`{name}`")).collect();
    let note = format!("Note: {tool} has no parameter {}, which was ignored.", text::listed(&names, names.len()));
    Ok(Some(note).filter(|_| !names.is_empty()))
}

fn remedy(tool: &str, name: &str, known: &[String]) -> String {
    let advice = match (tool, slips::plain(name).as_str()) {
        (_, "verify") => "Only the user can name a verify command, with --verify or in a template. ",
        (subagent::START_TOOL, _) => {
            "A subagent has all your tools. For one that only reads, set `agent` to \"explore\". "
        }
        (delegate::DELEGATE_TOOL | delegate::CLAUDE_TOOL, _) => "Its `mode` decides whether a run may write. ",
        _ => "",
    };
    format!("{advice}Its parameters are: {}.", known.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(given: Value) -> (Option<String>, Option<String>) {
        let checked = super::check("subagent", &["task".into(), "worktree".into()], given.as_object().unwrap());
        (checked.clone().err().map(|refusal| refusal.message), checked.ok().flatten())
    }

    #[test]
    fn what_could_have_limited_the_run_refuses_it_and_the_rest_is_named() {
        for given in [json!({"readOnly": true}), json!({"tools": []}), json!({"agent": "x"}), json!({"write": false})] {
            assert!(check(given).0.unwrap().contains("\"explore\""));
        }
        assert!(check(json!({"work_tree": true})).0.unwrap().ends_with("Did you mean `worktree`?"));
        assert_eq!(check(json!({"task": "x", "agent": "", "tools": null})), (None, None));
        let note = "Note: subagent has no parameter `colour`, which was ignored.";
        assert_eq!(check(json!({"task": "x", "colour": "red"})), (None, Some(note.into())));
    }
}
