//! The actions of `split_work`. Each answers in compact JSON.

use serde_json::{Value, json};

use super::agents::agent;
use super::agents::editing;
use super::context::ControllerContext;
use super::json::{with, without_unset};
use super::params::Params;
use super::project::TRACKER;
use super::tasks::dispatch::Dispatched;
use super::tasks::task::{DispatchRequest, Preparation, Task, TaskStatus};
use super::tasks::task_files::TaskFiles;
use super::views;
use super::{base, project, prompts};
use crate::engine::{Mark, Messaged, Report};
use crate::run::{Refusal, text};

/// All that a `/split-agent` turn may do.
const CREATING_ACTIONS: [&str; 2] = ["agents", "create_agent"];

#[derive(Default)]
struct Answer {
    result: Value,
    marks: Vec<Mark>,
}

impl From<Value> for Answer {
    fn from(result: Value) -> Self {
        Self { result, marks: Vec::new() }
    }
}

impl From<Dispatched> for Answer {
    fn from(Dispatched { facts, key }: Dispatched) -> Self {
        Self { result: facts, marks: key.into_iter().map(|key| Mark::Started { key }).collect() }
    }
}

impl FromIterator<Result<Dispatched, Value>> for Answer {
    fn from_iter<I: IntoIterator<Item = Result<Dispatched, Value>>>(all: I) -> Self {
        let answers = all.into_iter().map(|one| one.map_or_else(Self::from, Self::from));
        let (results, marks): (Vec<_>, Vec<_>) = answers.map(|answer| (answer.result, answer.marks)).unzip();
        Self { result: results.into(), marks: marks.concat() }
    }
}

fn order(params: &Params) -> DispatchRequest {
    let Params { name, guidance, model, think, base, base_version, attach, .. } = params.clone();
    DispatchRequest { agent: name.unwrap_or_default(), guidance, model, think, base, base_version, attach }
}

impl ControllerContext<'_> {
    pub async fn work(&self, call: Value, is_creating: bool) -> Result<Report, Refusal> {
        let params = Params::read(call)?;
        if is_creating && !CREATING_ACTIONS.contains(&params.action.as_str()) {
            return Err(Refusal::invalid("This turn only creates an agent: use `agents` and `create_agent`."));
        }
        if !is_creating && !self.team.state().is_on {
            return Err(Refusal::unavailable("Controller mode is off. The user turns it on with /split on."));
        }
        let Answer { result, marks } = match params.action.as_str() {
            "agents" | "create_agent" | "inspect_agent" | "edit_agent" => self.on_agents(&params).await?.into(),
            "tasks" | "status" | "context" | "bases" => self.look(&params)?.into(),
            _ => self.act(&params).await?,
        };
        let result = without_unset(result);
        // JSON leaves some characters that act on a terminal as they are.
        let text = text::clean(&result.to_string()).into_owned();
        Ok(Report::saying(text, (!marks.is_empty()).then_some(Mark::Several { marks })).with("result", result))
    }

    async fn on_agents(&self, params: &Params) -> Result<Value, Refusal> {
        self.pass_trust_gate().await?;
        let facts = match params.action.as_str() {
            "agents" => return Ok(agent::list(self.project())),
            "create_agent" => return editing::create(self.project(), params),
            "inspect_agent" => editing::inspect(self.project(), params.need("name", &params.name)?)?,
            _ => editing::edit(self.project(), params)?,
        };
        let state = self.team.current_state();
        let is_its = |task: &&Task| {
            task.status == TaskStatus::Running && task.runs.last().map(|run| &run.agent) == params.name.as_ref()
        };
        Ok(with(
            facts,
            json!({"runningTasks": state.tracker.tasks().filter(is_its).map(|task| &task.id).collect::<Vec<_>>()}),
        ))
    }

    fn look(&self, params: &Params) -> Result<Value, Refusal> {
        match (params.action.as_str(), &params.id) {
            ("bases", _) => Ok(base::list(self.project())),
            ("context", _) => {
                let task = self.team.task(params.id()?)?;
                let context = TaskFiles::of(self.project(), &task.id).context(task.revision)?;
                Ok(json!({"task": self.summary(&task), "latest": task.runs.last(), "context": context}))
            }
            ("status", Some(id)) => Ok(self.summary(&self.team.task(id)?)),
            _ => Ok(views::list(&self.team.current_state())),
        }
    }

    fn summary(&self, task: &Task) -> Value {
        views::summary(&self.team.state(), task)
    }

    async fn act(&self, params: &Params) -> Result<Answer, Refusal> {
        let _writing = self.lock_for_writing().await?;
        Ok(match params.action.as_str() {
            "create_task" => self.summary(&self.create_task(params)?).into(),
            "requirement" => {
                self.summary(&self.add_requirement(params.id()?, params.need("content", &params.content)?)?).into()
            }
            "dispatch" => {
                params.need("name", &params.name)?;
                self.dispatch(params.id()?, order(params), false).await?.into()
            }
            "continue" => match &params.id {
                Some(id) => self.resume(id, order(params)).await?.into(),
                None => self.resume_all(params).await?,
            },
            "steer" => {
                let (id, content) = (params.id()?, params.content.clone().or(params.guidance.clone()));
                let note = match self.steer(id, params.need("content", &content)?).await?.1 {
                    Messaged::AfterTheTurn => {
                        "This harness cannot be steered, so it gets the message when its turn ends."
                    }
                    Messaged::Queued => "The run has not started, so the message joins its prompt.",
                    _ => "It arrives after the agent's current step. `status` shows when it is delivered.",
                };
                let run = self.team.task(id)?.runs.pop().unwrap_or_default();
                let steering = run.last_steering.map(|steering| steering.status);
                json!({"task": id, "agent": run.agent, "session": run.session, "steering": steering, "note": note})
                    .into()
            }
            "pause" => {
                let (task, mark) = self.pause(params.id()?).await?;
                // It may have finished just before the stop.
                let overview = task.runs.last().filter(|_| task.status != TaskStatus::Paused).map(|run| &run.overview);
                Answer {
                    result: json!({"task": task.id, "status": task.status, "overview": overview}),
                    marks: mark.into_iter().collect(),
                }
            }
            "complete" => {
                let (facts, released) = self.complete(params.id()?).await?;
                let Answer { result: started, marks } = released.into_iter().collect();
                let summary = self.summary(&self.team.task(params.id()?)?);
                Answer { result: with(with(summary, facts), json!({"started": started})), marks }
            }
            "archive" => {
                let facts = self.archive(params.id()?)?;
                with(self.summary(&self.team.task(params.id()?)?), facts).into()
            }
            "base_prepare" => self.prepare_base(params).await?,
            "base_publish" => {
                let task = self.team.task(params.id()?)?;
                self.ask_about(vec![format!("{TRACKER}/{}", task.id)]).await?;
                base::publish(self.project(), &self.engine.home, &task)?.into()
            }
            _ => return Err(params.unknown_action()),
        })
    }

    async fn resume_all(&self, params: &Params) -> Result<Answer, Refusal> {
        if params.guidance.is_some() || params.model.is_some() || params.think.is_some() {
            return Err(Refusal::invalid("`guidance`, `model` and `think` are for one task. Give its `id`."));
        }
        let is_paused = |task: &&Task| task.status == TaskStatus::Paused;
        let paused: Vec<_> = self.team.state().tracker.tasks().filter(is_paused).map(|task| task.id.clone()).collect();
        let mut resumed = Vec::new();
        for id in paused.iter().rev() {
            resumed.push(
                self.resume(id, DispatchRequest::default())
                    .await
                    .map_err(|refusal| json!({"task": id, "error": refusal.message})),
            );
        }
        Ok(if resumed.is_empty() {
            json!({"message": "No task is paused."}).into()
        } else {
            resumed.into_iter().collect()
        })
    }

    async fn prepare_base(&self, params: &Params) -> Result<Answer, Refusal> {
        let name = params.need("base", &params.base)?;
        project::check_name("a base", name)?;
        let agent = self.agent(params.need("name", &params.name)?).await?;
        if agent.tier.is_some() {
            return Err(Refusal::invalid(format!(
                "A base is a pi session, and {} names a harness or a permission. Choose another agent.",
                agent.name
            )));
        }
        agent.choose(agent::Choice { model: params.model.clone(), think: params.think.clone() })?;
        let base_preparation = Some(Preparation { name: name.to_owned(), agent: agent.name });
        let draft = Task { title: format!("Prepare base {name}"), base_preparation, ..Task::default() };
        let instructions = params.need("instructions", &params.instructions)?;
        let id = self.team.state().tracker.create(draft, instructions, prompts::STUDY_ACCEPTANCE)?.id;
        let dispatched =
            self.dispatch(&id, DispatchRequest { base: None, base_version: None, ..order(params) }, false).await;
        let named = |refusal: Refusal| Refusal {
            message: format!("Task {id} was created, and did not start. {}", refusal.message),
            ..refusal
        };
        let Answer { result, marks } = dispatched.map_err(named)?.into();
        Ok(Answer { result: with(json!({"preparation": self.summary(&self.team.task(&id)?)}), result), marks })
    }
}
