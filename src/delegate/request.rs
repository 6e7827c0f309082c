//! A request as it was made, and the tools through which a model makes one.

use serde::Deserialize;
use serde_json::json;
use ts_rs::TS;

use super::desk::Desk;
use super::template::Template;
use crate::engine::ToolDefinition;
use crate::run::{Isolation, Permission};
use crate::store::settings::ExtraTool;

pub const TOOL_NAMES: [&str; 3] = ["delegate", "claude_delegate", "delegate_modes"];
/// The schema names no more than this of the modes, and of the harnesses, so that its cost is bounded.
const LISTED_MODES: usize = 12;
const LISTED_MODE_CHARS: usize = 160;
const LISTED_HARNESS_CHARS: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct DelegateRequest {
    /// May be empty for a mode that has a default task.
    pub task: String,
    /// A name, a comma list, or `all`.
    pub harness: Option<String>,
    pub mode: Option<String>,
    /// `diff`, `diff:<ref>`, `pr`, or any text that narrows the work.
    pub scope: Option<String>,
    /// A number, `owner/repo#number` or a URL.
    pub pr: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub max_budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub add_dirs: Option<Vec<String>>,
    pub allow_dangerous: Option<bool>,
    /// The harness session to continue.
    pub session_id: Option<String>,
    /// The fan-out whose members to continue.
    pub resume_fanout: Option<String>,
    pub background: Option<bool>,
    pub worktree: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowances {
    pub budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub add_dirs: Vec<String>,
}

/// A request, with what follows from who made it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    pub request: DelegateRequest,
    pub by_person: bool,
    /// These replace what is configured.
    pub typed: Allowances,
    /// A model's or a stored record's. They can only lower what is configured, and a folder outside needs approval.
    pub suggested: Allowances,
    /// Only a person sets it.
    pub verify: Option<String>,
    /// For a repeat of earlier work: the tier that it had.
    pub widest: Option<Permission>,
    /// Asked before anything starts, where there is a UI.
    pub question: Option<&'static str>,
    /// A dialog may leave out the middle of the task, because the person knows it.
    pub knows_task: bool,
    pub has_consent: bool,
    /// For a controller's agent: in place of the mode's, and the worktree of its task.
    pub template: Option<Template>,
    pub isolation: Option<Isolation>,
}

impl Order {
    pub fn new(mut request: DelegateRequest, by_person: bool) -> Self {
        // Models fill optional parameters with empty strings and zeros.
        let DelegateRequest { harness, mode, scope, pr, model, thinking, session_id, resume_fanout, .. } = &mut request;
        for value in [harness, mode, scope, pr, model, thinking, session_id, resume_fanout] {
            *value = value.as_deref().map(str::trim).filter(|value| !value.is_empty()).map(String::from);
        }
        for limit in [&mut request.max_budget_usd, &mut request.timeout_sec].into_iter().filter(|_| !by_person) {
            limit.take_if(|limit| *limit == 0.0);
        }
        let add_dirs = request.add_dirs.iter().flatten().filter(|folder| !folder.trim().is_empty()).cloned().collect();
        let asked = Allowances { budget_usd: request.max_budget_usd, timeout_sec: request.timeout_sec, add_dirs };
        let (typed, suggested) =
            if by_person { (asked, Allowances::default()) } else { (Allowances::default(), asked) };
        Self { request, by_person, typed, suggested, knows_task: by_person, ..Self::default() }
    }
}

/// As many of the first as fit.
fn within<'a>(names: impl Iterator<Item = &'a str>, mut chars: usize) -> Vec<&'a str> {
    let is_word = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    names.filter(is_word).filter(|name| chars.checked_sub(name.len() + 1).map(|left| chars = left).is_some()).collect()
}

/// Every word of the first is paid for in each of the parent's requests.
pub fn tools(desk: &Desk) -> [ToolDefinition; 3] {
    let reading_names = desk.modes.reading_names();
    let listed = within(desk.modes.names().into_iter().take(LISTED_MODES), LISTED_MODE_CHARS);
    let (reading, writing): (Vec<_>, Vec<_>) = listed.into_iter().partition(|name| reading_names.contains(name));
    let installed = desk.installed();
    let harnesses = within(["pi"].into_iter().chain(installed.iter().map(String::as_str)), LISTED_HARNESS_CHARS);
    let [string, number, flag] = ["string", "number", "boolean"].map(|kind| json!({"type": kind}));
    let mut properties = json!({
        "task": string,
        "harness": {"type": "string", "description": format!("{}; a,b or all compares", harnesses.join("|"))},
        "mode": {"type": "string", "description": format!("Read-only: {}. Edits: {}", reading.join("|"), writing.join("|"))},
        "scope": {"type": "string", "description": "diff, diff:<ref> or paths"},
        "pr": string,
        "model": string,
        "thinking": string,
        "maxBudgetUsd": number,
        "timeoutSec": number,
        "addDirs": {"type": "array", "items": string},
        "allowDangerous": flag,
        "sessionId": {"type": "string", "description": "To continue"},
        "resumeFanout": string,
        "background": flag,
        "worktree": {"type": "boolean", "description": "Edit a copy"},
    });
    let [delegate, claude, modes] = TOOL_NAMES;
    let delegate = ToolDefinition::new(
        delegate,
        "Have another coding agent do a task. It sees only the task.",
        properties.clone(),
        &["task"],
    );
    properties["harness"] = json!({"type": "string", "description": "Ignored"});
    let claude =
        ToolDefinition::new(claude, "Have Claude Code do a task. It sees only the task.", properties, &["task"]);
    let modes = ToolDefinition::new(
        modes,
        "List the modes of delegate, and the installed harnesses.",
        json!({"harness": string}),
        &[],
    );
    let wanted = |tool, extra| ToolDefinition { is_active: desk.settings.extra_tools.contains(&extra), ..tool };
    [delegate, wanted(claude, ExtraTool::ClaudeDelegate), wanted(modes, ExtraTool::DelegateModes)]
}
