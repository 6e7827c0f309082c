//! A call of `split_work`, read into the action that it asks for.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agents::agent::FrontMatter;
use super::agents::editing::AgentEdit;
use super::json::without_unset;
use super::tasks::creation::NewTask;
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
    CreateTasks(Vec<NewTask>),
    Requirement { id: String, content: String },
    Dispatch { id: String, request: DispatchRequest },
    Continue { id: Option<String>, request: DispatchRequest },
    Steer { id: String, content: String },
    Pause { id: String },
    Complete { id: String },
    CompleteAll { ids: Vec<String> },
    Archive { id: String, why: Option<String> },
    PrepareBase { base: String, instructions: String, request: DispatchRequest },
    PublishBase { id: String },
}

/// The call's parameters, without those that are empty.
struct Params(Value);

impl Action {
    /// `id_of` gives the id for a task's short name.
    pub fn read(call: Value, id_of: impl Fn(&str) -> String) -> Result<Self, Refusal> {
        let params = Params::new(call);
        params.check_limits_apply()?;
        let id = || params.need("id").map(|name| id_of(&name));
        let any_id = || params.has("id").then(id).transpose();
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
            "status" => Self::Query(Query::Status { id: any_id()? }),
            "context" => Self::Query(Query::Context { id: id()? }),
            "bases" => Self::Query(Query::Bases),
            "create_task" => Self::Change(Change::CreateTask(NewTask {
                title: params.need("title")?,
                instructions: params.need("instructions")?,
                acceptance: params.need("acceptance")?,
                after: params.get("after")?.unwrap_or_default(),
                worktree: params.get("worktree")? == Some(true),
                id: params.get("id")?,
                ..NewTask::default()
            })),
            "create_tasks" => Self::Change(Change::CreateTasks(params.new_tasks()?)),
            "requirement" => Self::Change(Change::Requirement { id: id()?, content: params.need("content")? }),
            "dispatch" => Self::Change(Change::Dispatch { request: params.dispatch_request()?, id: id()? }),
            "continue" => Self::Change(Change::Continue {
                id: any_id()?,
                request: DispatchRequest { agent: params.get("name")?.unwrap_or_default(), ..params.all()? },
            }),
            "steer" => {
                let guidance = params.get("guidance")?.filter(|_| !params.has("content"));
                Self::Change(Change::Steer { id: id()?, content: guidance.map_or_else(|| params.need("content"), Ok)? })
            }
            "pause" => Self::Change(Change::Pause { id: id()? }),
            "complete" if params.has("ids") => {
                let names: Vec<String> = params.get("ids")?.unwrap_or_default();
                let ids = any_id()?.into_iter().chain(names.iter().map(|name| id_of(name))).collect();
                Self::Change(Change::CompleteAll { ids })
            }
            "complete" => Self::Change(Change::Complete { id: id()? }),
            "archive" => Self::Change(Change::Archive { id: id()?, why: params.get("content")? }),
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

fn trim_texts(object: &mut Value) {
    for (name, field) in object.as_object_mut().into_iter().flatten() {
        if let Some(text) = field.as_str().map(str::trim) {
            *field = json!(Some(text).filter(|text| !text.is_empty()));
        } else if name == "rounds" && *field == 0 {
            *field = Value::Null;
        }
    }
}

impl Params {
    /// Models fill optional parameters with empty strings and lists, which count as absent.
    fn new(mut call: Value) -> Self {
        trim_texts(&mut call);
        call.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten().for_each(trim_texts);
        Self(without_unset(call))
    }

    /// The call's own `name`, `reviewer`, `rounds` and `worktree` hold for each task that has none.
    fn new_tasks(&self) -> Result<Vec<NewTask>, Refusal> {
        let all: Vec<NewTask> = self.get("tasks")?.ok_or_else(|| Refusal::invalid("`create_tasks` needs `tasks`."))?;
        let with_shared = |new: NewTask| {
            Ok(NewTask {
                agent: new.agent.or(self.get("name")?),
                reviewer: new.reviewer.or(self.get("reviewer")?),
                rounds: new.rounds.or(self.get("rounds")?),
                worktree: new.worktree || self.has("worktree"),
                ..new
            })
        };
        all.into_iter().map(with_shared).collect()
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
        Refusal::read_parameters(&self.0)
    }

    fn agent_edit(&self) -> Result<AgentEdit, Refusal> {
        let clears_artifact = self.get("clearArtifact")? == Some(true);
        let keys = FrontMatter { reviewer: self.get("reviewer")?, rounds: self.get("rounds")?, ..self.all()? };
        Ok(AgentEdit { name: self.need("name")?, keys, clears_artifact, body: self.get("body")? })
    }

    fn dispatch_request(&self) -> Result<DispatchRequest, Refusal> {
        Ok(DispatchRequest { agent: self.need("name")?, ..self.all()? })
    }

    /// An action that leads to a run must not drop a parameter that was meant to hold that run back.
    fn check_limits_apply(&self) -> Result<(), Refusal> {
        let misplaced = match self.action() {
            "create_task" | "create_tasks" | "dispatch" | "continue" | "base_prepare"
                if self.has("permission") || self.has("harness") =>
            {
                "`permission` and `harness` belong to an agent, and are set by `create_agent` or `edit_agent`"
            }
            "dispatch" | "continue" | "base_prepare" | "create_agent" | "edit_agent"
                if self.has("worktree") || self.has("after") =>
            {
                "`worktree` and `after` belong to a task, and are set by `create_task`"
            }
            "create_tasks" if self.has("after") => "`after` is set by each entry of `tasks`",
            "create_tasks" if ["model", "think", "guidance", "attach", "base"].iter().any(|name| self.has(name)) => {
                "`model`, `think`, `guidance`, `attach` and `base` belong to one run, and are set by `dispatch`"
            }
            "continue" if self.has("ids") => "one task is named by `id`, and `ids` is taken by `complete`",
            "create_task" if self.has("reviewer") || self.has("rounds") => {
                "`reviewer` and `rounds` belong to a run, and are set by `dispatch` or `create_tasks`"
            }
            _ => return Ok(()),
        };
        Err(Refusal::invalid(format!("Nothing was done: {misplaced}, not by `{}`.", self.action())))
    }
}
