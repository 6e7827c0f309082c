//! The prompt that a harness gets: the mode's instructions, the tier's rules, the task and the scope.

use super::request::Terms;
use crate::run::Permission;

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

pub fn compose(terms: &Terms, scope: Option<&str>) -> String {
    let briefing = (!terms.knows_mode).then(|| format!("{UNATTENDED}\n\n{}", terms.mode.instructions));
    // The rules are repeated on a resume, since its tier can differ.
    let parts = [
        briefing,
        Some(rules(terms.permission).to_owned()),
        scope.map(|scope| format!("# Scope\n\n{scope}")),
        Some(format!("# Task\n\n{}", terms.task)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
