//! A request as it was made, and the terms that it comes to once settings and defaults apply.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use ts_rs::TS;

use super::modes::{self, Mode};
use super::scope::Scope;
use crate::engine::{Caller, ToolDefinition};
use crate::harness::{self, Harness};
use crate::run::{Permission, Refusal, ShellPolicy, limits, text};
use crate::store::Home;
use crate::store::resumable::Resumable;
use crate::store::settings::Settings;

const DEFAULT_MODE: &str = "general";
const MODEL_CHARS: usize = 200;

#[derive(Debug, Default, PartialEq, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct DelegateRequest {
    /// May be empty for a mode that has a default task.
    pub task: String,
    pub harness: Option<String>,
    pub mode: Option<String>,
    /// `diff`, `diff:<ref>`, or any text that narrows the work.
    pub scope: Option<String>,
    pub model: Option<String>,
    pub max_budget_usd: Option<f64>,
    pub allow_dangerous: Option<bool>,
    /// The harness session to continue.
    pub session_id: Option<String>,
}

/// Every word here is paid for in each of the parent's requests.
pub fn tool() -> ToolDefinition {
    let modes = |permission| modes::names(|mode| mode.permission == permission).join("|");
    ToolDefinition {
        name: "delegate",
        description: "Have another coding CLI do a task; waits for its answer. It sees only the task.",
        parameters: json!({
            "type": "object",
            "properties": {
                "task": {"type": "string"},
                "harness": {"type": "string", "description": harness::ALL.map(|harness| harness.name).join("|")},
                "mode": {
                    "type": "string",
                    "description": format!("Read-only: {}. Edits: {}", modes(Permission::Readonly), modes(Permission::Edit)),
                },
                "scope": {"type": "string", "description": "diff (uncommitted), diff:<ref>, or paths"},
                "model": {"type": "string"},
                "maxBudgetUsd": {"type": "number"},
                "allowDangerous": {"type": "boolean", "description": "No sandbox; asks the user"},
                "sessionId": {"type": "string", "description": "Continue this session"},
            },
            "required": ["task"],
        }),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Model,
    Person,
}

pub struct Terms {
    pub harness: &'static Harness,
    pub mode: &'static Mode,
    /// The resumed session has this mode's instructions already.
    pub knows_mode: bool,
    pub permission: Permission,
    pub task: String,
    pub scope: Scope,
    pub model: Option<String>,
    pub resume: Option<String>,
    pub readable: Vec<PathBuf>,
    pub budget_usd: Option<f64>,
    pub timeout_ms: u64,
    pub shell: ShellPolicy,
    pub notes: Vec<String>,
}

/// Models fill optional parameters with empty strings.
fn given(value: Option<String>) -> Option<String> {
    value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Terms {
    pub fn settle(
        request: DelegateRequest,
        origin: Origin,
        settings: &Settings,
        home: &Home,
        caller: &Caller,
    ) -> Result<Self, Refusal> {
        let resume = given(request.session_id).map(|id| id.to_lowercase());
        let earlier = resume.as_ref().and_then(|id| Resumable::load(home, id));
        let named = given(request.harness).or_else(|| Some(earlier.as_ref()?.harness.clone()));
        let harness = choose_harness(named.or_else(|| settings.default_harness.clone()), caller)?;
        if let Some(id) = &resume {
            check_resume(id, earlier.as_ref(), harness, caller)?;
        }

        let asked_mode = given(request.mode).or_else(|| Some(earlier.as_ref()?.mode.clone()));
        let mode = modes::named(asked_mode.as_deref().or(settings.default_mode.as_deref()).unwrap_or(DEFAULT_MODE))?;
        let permission = if request.allow_dangerous == Some(true) { Permission::Danger } else { mode.permission };

        let has_task = !request.task.trim().is_empty();
        let task = mode.default_task.clone().filter(|_| !has_task).unwrap_or(request.task);
        Refusal::check_prompt("task", &task)?;
        let scope = match given(request.scope) {
            Some(scope) => Scope::parse(&scope)?,
            None if mode.looks_at_changes && !has_task => Scope::CurrentChanges,
            None if mode.looks_at_changes && resume.is_none() => Scope::ChangesIfAny,
            None => Scope::Open,
        };

        let configured = settings.for_harness(harness.name);
        let model = given(request.model).or_else(|| earlier.as_ref()?.model.clone()).or(configured.model);
        if let Some(model) =
            model.as_ref().filter(|m| m.starts_with('-') || m.len() > MODEL_CHARS || m.contains(char::is_control))
        {
            return Err(Refusal::invalid(format!("{:?} is not a model name.", text::one_line(model, 60))));
        }
        let unknown = settings.harness_names().filter(|name| harness::named(name).is_none());
        let mut notes: Vec<_> =
            unknown.map(|name| format!("The setting delegate.harnesses.{name} names no harness.")).collect();
        let default_timeout =
            if permission == Permission::Readonly { limits::READ_ONLY_TIMEOUT } else { limits::WRITING_TIMEOUT };
        Ok(Self {
            budget_usd: budget(request.max_budget_usd, configured.max_budget_usd, origin, &mut notes)?,
            timeout_ms: configured.timeout_ms.unwrap_or(default_timeout.as_millis() as u64),
            shell: configured.edit_shell.unwrap_or_default(),
            knows_mode: earlier.as_ref().is_some_and(|earlier| earlier.mode == mode.name),
            readable: earlier.map(|earlier| earlier.readable).unwrap_or_default(),
            harness,
            mode,
            permission,
            task,
            scope,
            model,
            resume,
            notes,
        })
    }
}

fn choose_harness(name: Option<String>, caller: &Caller) -> Result<&'static Harness, Refusal> {
    let Some(name) = name else {
        let missing = || harness::ALL.map(|harness| harness.program(&caller.env).err().unwrap_or_default()).join(" ");
        let installed = harness::ALL.into_iter().find(|harness| harness.program(&caller.env).is_ok());
        return installed
            .ok_or_else(|| Refusal::unavailable(format!("There is no harness to delegate to. {}", missing())));
    };
    harness::named(name.trim_matches(',')).ok_or_else(|| {
        let known = harness::ALL.map(|harness| harness.name).join(", ");
        Refusal::invalid(format!("{:?} is not a harness. Name one of: {known}.", text::one_line(&name, 60)))
    })
}

fn check_resume(id: &str, earlier: Option<&Resumable>, harness: &Harness, caller: &Caller) -> Result<(), Refusal> {
    let problem = match earlier {
        _ if !(harness.is_session_id)(id) => {
            format!(
                "{:?} is not a {} session id. Use the one in the earlier result.",
                text::one_line(id, 60),
                harness.title
            )
        }
        Some(earlier) if earlier.harness != harness.name => {
            format!("Session {id} belongs to {}, not {}. Leave out the harness.", earlier.harness, harness.name)
        }
        Some(earlier) if earlier.cwd != caller.cwd => {
            format!("Session {id} works in {}. Start pi there to continue it.", earlier.cwd.display())
        }
        _ => return Ok(()),
    };
    Err(Refusal::invalid(problem))
}

/// A person's budget replaces the configured one; a model's can only lower it.
fn budget(
    asked: Option<f64>,
    configured: Option<f64>,
    origin: Origin,
    notes: &mut Vec<String>,
) -> Result<Option<f64>, Refusal> {
    match (asked, configured) {
        (Some(usd), _) if !(usd > 0.0 && usd.is_finite()) => Err(Refusal::invalid(format!(
            "The budget must be above 0 dollars, not {usd}. Leave it out for the default."
        ))),
        (Some(usd), Some(cap)) if usd > cap && origin == Origin::Model => {
            notes.push(format!("The budget stayed at ${cap}: a tool call cannot raise delegate.maxBudgetUsd."));
            Ok(configured)
        }
        _ => Ok(asked.or(configured)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_person_can_raise_the_budget() {
        let settle = |asked, origin| budget(asked, Some(1.0), origin, &mut Vec::new());
        assert_eq!(settle(Some(5.0), Origin::Model), Ok(Some(1.0)));
        assert_eq!(settle(Some(0.5), Origin::Model), Ok(Some(0.5)));
        assert_eq!(settle(Some(5.0), Origin::Person), Ok(Some(5.0)));
        assert_eq!(settle(None, Origin::Model), Ok(Some(1.0)));
        assert!([0.0, -1.0, f64::NAN].iter().all(|usd| settle(Some(*usd), Origin::Person).is_err()));
    }
}
