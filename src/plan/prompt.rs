//! The prompt that a harness gets: the mode's instructions, the tier's rules, the task and the scope.

use super::resolve::ResolvedRun;
use crate::engine::isolation_notice;
use crate::run::limits::USES_OF_A_VARIABLE;
use crate::run::{Permission, Refusal, limits, text};

const UNATTENDED: &str = "You are working unattended for another agent, which will read only your last message. \
    Nobody can answer questions: where something is unclear, choose the most reasonable reading and say which.";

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

pub fn compose(resolved: &mut ResolvedRun, scope: Option<&str>) -> Result<String, Refusal> {
    let (spec, template) = (&resolved.spec, &resolved.template);
    let quoted = |value: &str| serde_json::Value::from(value).to_string();
    let values = [
        ("task", spec.task.clone()),
        ("scope", scope.unwrap_or("The work is not restricted to any part of the project.").to_owned()),
        ("cwd", quoted(&spec.cwd.to_string_lossy())),
        ("harness", resolved.cli.name.clone()),
        ("mode", quoted(&template.name)),
    ];
    let filled = fill(if resolved.knows_mode { "" } else { &template.body }, &values)
        .map_err(|fault| Refusal::over_limit(format!("The mode {:?} {fault}.", template.name)))?;
    let unknown = filled.unknown.iter().map(|name| {
        format!("The mode {:?} has the unknown variable {{{{{name}}}}}, which stayed as it is.", template.name)
    });
    resolved.notes.extend(unknown);

    // The rules are repeated on a resume, since its tier can differ.
    let parts = [
        (!resolved.knows_mode).then(|| format!("{UNATTENDED}\n\n{}", filled.text)),
        Some(rules(resolved.permission).to_owned()),
        isolation_notice(spec),
        scope.filter(|_| !filled.used.contains(&"scope")).map(|scope| format!("# Scope\n\n{scope}")),
        (!filled.used.contains(&"task")).then(|| format!("# Task\n\n{}", spec.task)),
        template
            .skill
            .as_ref()
            .filter(|_| !resolved.knows_mode)
            .map(|skill| format!("Use your skill {} for this.", quoted(skill))),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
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
