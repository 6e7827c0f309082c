//! A call of `split_work`, read into the action that it asks for.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agents::editing::AgentEdit;
use super::json::without_unset;
use super::tasks::lifecycle::NewTask;
use super::tasks::task::DispatchRequest;
use super::tool::ACTIONS;
use crate::run::Refusal;

#[derive(Debug)]
pub enum Action {
    /// These pass the trust gate.
    Agent(AgentAction),
    Query(Query),
    /// These need the right to write the tracker.
    Change(Change),
}

#[derive(Debug)]
pub enum AgentAction {
    List,
    Create(AgentEdit),
    Inspect { name: String },
    Edit { edit: AgentEdit, expected_revision: String },
}

#[derive(Debug)]
pub enum Query {
    Tasks,
    Status { id: Option<String> },
    Context { id: String },
    Bases,
}

#[derive(Debug)]
pub enum Change {
    CreateTask(NewTask),
    Requirement { id: String, content: String },
    Dispatch { id: String, request: DispatchRequest },
    Continue { id: Option<String>, request: DispatchRequest },
    Steer { id: String, content: String },
    Pause { id: String },
    Complete { id: String },
    Archive { id: String },
    PrepareBase { base: String, instructions: String, request: DispatchRequest },
    PublishBase { id: String },
}

/// The call's parameters, without those that are empty.
struct Params(Value);

impl Action {
    pub fn read(call: Value) -> Result<Self, Refusal> {
        let params = Params::new(call);
        params.check_limits_apply()?;
        let id = || params.need("id");
        Ok(match params.action() {
            "agents" => Self::Agent(AgentAction::List),
            "create_agent" => {
                Self::Agent(AgentAction::Create(AgentEdit { body: Some(params.need("body")?), ..params.agent_edit()? }))
            }
            "inspect_agent" => Self::Agent(AgentAction::Inspect { name: params.need("name")? }),
            "edit_agent" => Self::Agent(AgentAction::Edit {
                edit: params.agent_edit()?,
                expected_revision: params.need("expectedRevision")?,
            }),
            "tasks" => Self::Query(Query::Tasks),
            "status" => Self::Query(Query::Status { id: params.get("id")? }),
            "context" => Self::Query(Query::Context { id: id()? }),
            "bases" => Self::Query(Query::Bases),
            "create_task" => Self::Change(Change::CreateTask(NewTask {
                title: params.need("title")?,
                instructions: params.need("instructions")?,
                acceptance: params.need("acceptance")?,
                after: params.get("after")?.unwrap_or_default(),
                has_worktree: params.get("worktree")? == Some(true),
            })),
            "requirement" => Self::Change(Change::Requirement { id: id()?, content: params.need("content")? }),
            "dispatch" => Self::Change(Change::Dispatch { request: params.dispatch_request()?, id: id()? }),
            "continue" => Self::Change(Change::Continue { id: params.get("id")?, request: params.all()? }),
            "steer" => {
                let guidance = params.get("guidance")?.filter(|_| !params.has("content"));
                Self::Change(Change::Steer { id: id()?, content: guidance.map_or_else(|| params.need("content"), Ok)? })
            }
            "pause" => Self::Change(Change::Pause { id: id()? }),
            "complete" => Self::Change(Change::Complete { id: id()? }),
            "archive" => Self::Change(Change::Archive { id: id()? }),
            "base_prepare" => Self::Change(Change::PrepareBase {
                base: params.need("base")?,
                request: DispatchRequest { base: None, base_version: None, ..params.dispatch_request()? },
                instructions: params.need("instructions")?,
            }),
            "base_publish" => Self::Change(Change::PublishBase { id: id()? }),
            _ => {
                let known = ACTIONS.map(|(name, _)| name).join(", ");
                return Err(Refusal::invalid(format!("`action` must be one of: {known}.")));
            }
        })
    }
}

impl Params {
    /// Models fill optional parameters with empty strings and lists, which count as absent.
    fn new(mut call: Value) -> Self {
        for field in call.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
            if let Some(text) = field.as_str().map(str::trim) {
                *field = json!(Some(text).filter(|text| !text.is_empty()));
            }
        }
        Self(without_unset(call))
    }

    fn action(&self) -> &str {
        self.0["action"].as_str().unwrap_or_default()
    }

    fn has(&self, name: &str) -> bool {
        !self.0[name].is_null() && self.0[name] != false
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Refusal> {
        serde_json::from_value(self.0[name].clone())
            .map_err(|error| Refusal::invalid(format!("The parameters are not valid: {name}: {error}.")))
    }

    fn need(&self, name: &str) -> Result<String, Refusal> {
        self.get(name)?.ok_or_else(|| Refusal::invalid(format!("`{}` needs `{name}`.", self.action())))
    }

    fn all<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_path_to_error::deserialize(&self.0)
            .map_err(|error| Refusal::invalid(format!("The parameters are not valid: {error}.")))
    }

    fn agent_edit(&self) -> Result<AgentEdit, Refusal> {
        let clears_artifact = self.get("clearArtifact")? == Some(true);
        Ok(AgentEdit { name: self.need("name")?, keys: self.all()?, clears_artifact, body: self.get("body")? })
    }

    fn dispatch_request(&self) -> Result<DispatchRequest, Refusal> {
        Ok(DispatchRequest { agent: self.need("name")?, ..self.all()? })
    }

    /// An action that leads to a run must not drop a parameter that was meant to hold that run back.
    fn check_limits_apply(&self) -> Result<(), Refusal> {
        let misplaced = match self.action() {
            "create_task" | "dispatch" | "continue" | "base_prepare"
                if self.has("permission") || self.has("harness") =>
            {
                "`permission` and `harness` belong to an agent, and are set by `create_agent` or `edit_agent`"
            }
            "dispatch" | "continue" | "base_prepare" | "create_agent" | "edit_agent"
                if self.has("worktree") || self.has("after") =>
            {
                "`worktree` and `after` belong to a task, and are set by `create_task`"
            }
            _ => return Ok(()),
        };
        Err(Refusal::invalid(format!("Nothing was done: {misplaced}, not by `{}`.", self.action())))
    }
}
