//! The prompts that workers get.

use super::agents::AgentDef;
use crate::run::limits::USES_OF_A_VARIABLE;
use crate::run::{PI_HARNESS, Permission, Refusal, RunSpec, limits, text};

const UNATTENDED: &str = "You are working unattended for another agent, which will read only your last message. \
    Nobody can answer questions: where something is unclear, choose the most reasonable reading and say which.";

const FORK_NOTICE: &str = "You are a background copy of the agent in the conversation above. Do only the task \
    below, by yourself: you cannot start other agents.";

fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// For the prompt of a run in a worktree, whose task may name the user's own paths.
fn isolation_notice(spec: &RunSpec) -> Option<String> {
    let (copy, original) = (spec.cwd.display(), spec.isolation.as_ref()?.origin.display());
    if spec.own_copy().is_none() {
        return Some(format!(
            "You work in {copy}, the earlier run's copy of {original}. Read the files there, also where the task names a path in the original."
        ));
    }
    Some(format!(
        "You work in {copy}, a private copy of {original}. Make every change in the copy, also where the task names a path in the original."
    ))
}

/// A session that exists has had the notices.
pub fn for_subagent(spec: &RunSpec) -> String {
    let notices = [spec.fork_point().map(|_| FORK_NOTICE.to_owned()), isolation_notice(spec)];
    paragraphs(notices.into_iter().filter(|_| spec.resume.is_none()).chain([Some(spec.task.clone())]))
}

/// Its instructions are in its system prompt. `handed` is what other agents have done on the task.
pub fn for_agent_process(spec: &RunSpec, handed: Option<String>) -> String {
    paragraphs([Some(spec.task.clone()), handed, isolation_notice(spec)])
}

fn rules(permission: Permission) -> &'static str {
    match permission {
        Permission::Readonly => {
            "This run is read-only: read and search, but change nothing. Attempts to write are blocked."
        }
        Permission::Edit => {
            "You may edit files inside the workspace. If a command or a path is denied, do not look for a way around \
             it: do what you can without it, and report what was blocked."
        }
        Permission::Danger => "Nothing restricts this run. Take no destructive step that the task does not call for.",
    }
}

/// The agent's instructions, the tier's rules, the scope and the task. `agent` is absent if the session knows it already.
pub fn compose(
    spec: &RunSpec,
    agent: Option<&AgentDef>,
    scope: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<String, Refusal> {
    let (name, quoted) = (spec.agent().unwrap_or_default(), |value: &str| serde_json::Value::from(value).to_string());
    let values = [
        ("task", spec.task.clone()),
        ("scope", scope.unwrap_or("The work is not restricted to any part of the project.").to_owned()),
        ("cwd", quoted(&spec.cwd.to_string_lossy())),
        ("harness", spec.harness().unwrap_or(PI_HARNESS).to_owned()),
        ("mode", quoted(name)),
    ];
    let filled = match agent {
        None => Filled::default(),
        // Other tools know no variables, so braces in their files are text.
        Some(agent) if agent.format.is_foreign() => Filled { text: agent.instructions.clone(), ..Filled::default() },
        Some(agent) => fill(&agent.instructions, &values)
            .map_err(|fault| Refusal::over_limit(format!("The mode {name:?} {fault}.")))?,
    };
    notes.extend(filled.unknown.iter().map(|unknown| {
        format!("The mode {name:?} has the unknown variable {{{{{unknown}}}}}, which stayed as it is.")
    }));

    // The rules are repeated on a resume, since its tier can differ.
    let parts = [
        spec.fork_point().map(|_| FORK_NOTICE.to_owned()),
        agent.map(|_| format!("{UNATTENDED}\n\n{}", filled.text)),
        spec.permission().map(|tier| rules(tier).to_owned()),
        isolation_notice(spec),
        scope.filter(|_| !filled.used.contains(&"scope")).map(|scope| format!("# Scope\n\n{scope}")),
        (!filled.used.contains(&"task")).then(|| format!("# Task\n\n{}", spec.task)),
        agent.and_then(|agent| agent.skill.as_ref()).map(|skill| format!("Use your skill {} for this.", quoted(skill))),
    ];
    Ok(paragraphs(parts))
}

#[derive(Debug, Default)]
struct Filled<'a> {
    text: String,
    used: Vec<&'a str>,
    unknown: Vec<String>,
}

/// In one pass, so that a value which looks like a variable stays text.
fn fill<'a>(body: &'a str, values: &[(&str, String)]) -> Result<Filled<'a>, String> {
    let mut pieces = body.split("{{");
    let mut filled = Filled { text: pieces.next().unwrap_or_default().to_owned(), ..Filled::default() };
    for piece in pieces {
        let (name, after) = piece.split_once("}}").map_or(("", piece), |(name, after)| (name.trim(), after));
        let Some((_, value)) = values.iter().find(|(known, _)| *known == name) else {
            let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            filled.unknown.extend(is_word.then(|| text::one_line(name, 40)));
            filled.text.extend(["{{", piece]);
            continue;
        };
        filled.used.push(name);
        if filled.used.iter().filter(|used| **used == name).count() > USES_OF_A_VARIABLE {
            return Err(format!("uses {{{{{name}}}}} more than the limit of {USES_OF_A_VARIABLE} times"));
        }
        if filled.text.len() + value.len() > limits::PROMPT_BYTES {
            return Err(format!("makes a prompt over the limit of {} MB", limits::PROMPT_BYTES / 1_000_000));
        }
        filled.text.extend([value, after]);
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_once_and_unknown_ones_stay() {
        let values = [("task", "{{mode}}".to_owned()), ("mode", "m".to_owned())];
        let filled = fill("{{ task }} {{mode}} {{nope}} {{ a.b }} {{", &values).unwrap();
        assert_eq!(
            (filled.text.as_str(), filled.unknown),
            ("{{mode}} m {{nope}} {{ a.b }} {{", vec!["nope".to_owned()])
        );
        assert!(fill(&"{{mode}}".repeat(16), &values).is_ok());
        assert!(fill(&"{{mode}}".repeat(17), &values).unwrap_err().contains("limit of 16"));
        assert!(fill(&"{{task}}".repeat(5), &[("task", "x".repeat(1_000_000))]).unwrap_err().contains("limit of 4 MB"));
    }
}
