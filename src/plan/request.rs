//! A request as it was made.

use serde::Deserialize;
use ts_rs::TS;

use super::template::Template;
use crate::run::{Isolation, Permission};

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
