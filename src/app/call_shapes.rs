//! Prompts and skills that were written for Claude Code, Codex or another pi extension name the parameters otherwise. Those
//! names are accepted, and cost nothing, since no schema has them.

use serde_json::{Map, Value};

use crate::{controller, delegate, subagent};

/// Each name of theirs, and ours for it.
type Names = &'static [(&'static str, &'static str)];

const OF_SUBAGENT: Names = &[
    ("prompt", "task"),
    ("message", "task"),
    ("subagent_type", "agent"),
    ("agent_type", "agent"),
    ("mode", "agent"),
    ("description", "title"),
    ("effort", "thinking"),
    ("max_turns", "maxTurns"),
    ("inherit_context", "fork"),
];
const OF_DELEGATE: Names = &[
    ("prompt", "task"),
    ("agent", "mode"),
    ("subagent_type", "mode"),
    ("agent_type", "mode"),
    ("description", "title"),
    ("effort", "thinking"),
    ("max_turns", "maxTurns"),
    ("run_in_background", "background"),
    ("async", "background"),
    ("resume", "sessionId"),
];

/// The parameters that a tool takes although its schema lacks them.
pub fn unlisted(tool: &str) -> &'static [&'static str] {
    match tool {
        subagent::START_TOOL => &["from", "maxTurns"],
        delegate::DELEGATE_TOOL | delegate::CLAUDE_TOOL => &["title", "maxTurns"],
        _ => &[],
    }
}

/// Another's name stays as it is if ours has a different value, so that it is refused or named like any unknown one.
pub fn in_our_words(tool: &str, mut params: Map<String, Value>) -> Map<String, Value> {
    let names = match tool {
        subagent::START_TOOL => OF_SUBAGENT,
        delegate::DELEGATE_TOOL | delegate::CLAUDE_TOOL => OF_DELEGATE,
        controller::TOOL_NAME => &[("agent", "name")],
        subagent::MESSAGE_TOOL | subagent::STOP_TOOL => &[("agent_id", "id")],
        _ => &[],
    };
    for (theirs, ours) in names {
        let is_free = |value: &Value| params.get(*ours).is_none_or(|own| own.is_null() || own == "" || own == value);
        if let Some(value) = params.get(*theirs).filter(|value| !value.is_null() && is_free(value)).cloned() {
            params.shift_remove(*theirs);
            params.insert(ours.to_string(), value);
        }
    }
    if !unlisted(tool).is_empty() && params.get("isolation").is_some_and(|kind| kind == "worktree") {
        params.shift_remove("isolation");
        params.insert("worktree".into(), true.into());
    }
    // A subagent is always in the background.
    params.retain(|name, value| {
        !(tool == subagent::START_TOOL && ["run_in_background", "async"].contains(&name.as_str()) && *value == true)
    });
    params
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_peers_names_become_ours_and_never_overrule_them() {
        let read = |tool, params: Value| Value::from(in_our_words(tool, params.as_object().unwrap().clone()));
        let theirs = json!({"prompt": "p", "subagent_type": "Explore", "description": "d", "isolation": "worktree", "run_in_background": true});
        assert_eq!(
            read("subagent", theirs.clone()),
            json!({"task": "p", "agent": "Explore", "title": "d", "worktree": true})
        );
        assert_eq!(
            read("delegate", theirs),
            json!({"task": "p", "mode": "Explore", "title": "d", "worktree": true, "background": true})
        );
        let both = json!({"task": "t", "mode": "general", "agent": "ask"});
        assert_eq!(read("delegate", both.clone()), both);
    }
}
