//! Carries out the actions of `split_work`. Each answers in compact JSON.

use serde_json::{Value, json};

use super::action::{Action, AgentAction, Change, Query};
use super::agents::{agent, editing};
use super::context::{ControllerContext, Writing};
use super::json::{with, without_unset};
use super::project::TRACKER;
use super::tasks::start::Dispatched;
use super::tasks::task::{DispatchRequest, Preparation, Task, TaskStatus};
use super::tasks::task_files::TaskFiles;
use super::tasks::task_sync::Dispatcher;
use super::tasks::team::Mode;
use super::tasks::{acceptance, dispatch, lifecycle};
use super::{base, project, prompts, views};
use crate::engine::{Mark, Steered};
use crate::render::Reply;
use crate::run::{Refusal, text};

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

pub async fn work(context: &ControllerContext<'_>, params: Value) -> Result<Reply, Refusal> {
    let is_creating = context.call.caller.is_creating_agent == Some(true);
    if !is_creating && context.team.state().mode == Mode::Off {
        return Err(Refusal::unavailable("Controller mode is off. The user turns it on with /split on."));
    }
    let Answer { result, marks } = match Action::read(params)? {
        Action::Agent(action @ (AgentAction::List | AgentAction::Create(_))) => on_agent(context, action).await?.into(),
        _ if is_creating => {
            return Err(Refusal::invalid("This turn only creates an agent: use `agents` and `create_agent`."));
        }
        Action::Agent(action) => on_agent(context, action).await?.into(),
        Action::Query(query) => answer(context, query)?.into(),
        Action::Change(change) => carry_out(&context.lock_for_writing().await?, change).await?,
    };
    let result = without_unset(result);
    // JSON leaves some characters that act on a terminal as they are.
    let reply = Reply::saying(text::clean(&result.to_string())).with("result", result);
    Ok(if marks.is_empty() { reply } else { reply.marked(Mark::Several { marks }) })
}

async fn on_agent(context: &ControllerContext<'_>, action: AgentAction) -> Result<Value, Refusal> {
    context.pass_trust_gate().await?;
    if let AgentAction::Create(edit) | AgentAction::Edit { edit, .. } = &action {
        edit.keys.harness.as_deref().map(|harness| context.check_harness(harness)).transpose()?;
    }
    let (facts, name) = match action {
        AgentAction::List => {
            let facts = |name: String| match context.read_agent(&name) {
                Ok(agent) => agent.facts(),
                Err(fault) => json!({"name": name, "invalid": agent::invalid(&name, &fault)}),
            };
            return Ok(agent::names(context.project()).into_iter().map(facts).collect());
        }
        AgentAction::Create(edit) => return editing::create(context.project(), &edit),
        AgentAction::Inspect { name } => (editing::inspect(context.project(), &name)?, name),
        AgentAction::Edit { edit, expected_revision } => {
            (editing::edit(context.project(), &edit, &expected_revision)?, edit.name)
        }
    };
    let state = context.team.current_state();
    let is_its =
        |task: &&Task| task.status == TaskStatus::Running && task.runs.last().is_some_and(|run| run.agent == name);
    let running: Vec<_> = state.tracker.tasks().filter(is_its).map(|task| &task.id).collect();
    Ok(with(facts, json!({"runningTasks": running})))
}

fn answer(context: &ControllerContext, query: Query) -> Result<Value, Refusal> {
    match query {
        Query::Bases => Ok(base::list(context.project())),
        Query::Context { id } => {
            let task = context.team.task(&id)?;
            let texts = TaskFiles::of(context.project(), &id).context(task.revision)?;
            Ok(json!({"task": summary(context, &id)?, "latest": task.runs.last(), "context": texts}))
        }
        Query::Status { id: Some(id) } => summary(context, &id),
        Query::Status { id: None } | Query::Tasks => Ok(views::list(&context.team.current_state())),
    }
}

fn summary(context: &ControllerContext, id: &str) -> Result<Value, Refusal> {
    let state = context.team.current_state();
    Ok(views::summary(&state, &state.tracker.get(id)?))
}

async fn carry_out(context: &Writing<'_>, change: Change) -> Result<Answer, Refusal> {
    Ok(match change {
        Change::CreateTask(new) => summary(context, &lifecycle::create_task(context, new)?.id)?.into(),
        Change::Requirement { id, content } => {
            summary(context, &lifecycle::add_requirement(context, &id, &content)?.id)?.into()
        }
        Change::Dispatch { id, request } => {
            dispatch::dispatch(context, &id, request, Dispatcher::Controller).await?.into()
        }
        Change::Continue { id: Some(id), request } => dispatch::resume(context, &id, request).await?.into(),
        Change::Continue { id: None, request } => resume_all(context, &request).await?,
        Change::Steer { id, content } => {
            let note = match lifecycle::steer(context, &id, &content).await?.1 {
                Steered::AtOnce => "It arrives after the agent's current step. `status` shows when it is delivered.",
                Steered::AfterTheTurn => "This harness cannot be steered, so it gets the message when its turn ends.",
                Steered::InTheQueue => "The run has not started, so the message joins its prompt.",
                Steered::BeforeTheReset => "The run was waiting for a usage limit to reset, and tries again now.",
            };
            let run = context.team.task(&id)?.runs.pop().unwrap_or_default();
            let steering = run.last_steering.map(|steering| steering.status);
            json!({"task": id, "agent": run.agent, "session": run.session, "steering": steering, "note": note}).into()
        }
        Change::Pause { id } => {
            let (task, mark) = lifecycle::pause(context, &id).await?;
            // It may have finished just before the stop.
            let overview = task.runs.last().filter(|_| task.status != TaskStatus::Paused).map(|run| &run.overview);
            Answer {
                result: json!({"task": id, "status": task.status, "overview": overview}),
                marks: Vec::from_iter(mark),
            }
        }
        Change::Complete { id } => {
            let (facts, released) = acceptance::complete(context, &id).await?;
            let Answer { result: started, marks } = released.into_iter().collect();
            Answer { result: with(with(summary(context, &id)?, facts), json!({"started": started})), marks }
        }
        Change::Archive { id } => {
            let facts = lifecycle::archive(context, &id)?;
            with(summary(context, &id)?, facts).into()
        }
        Change::PrepareBase { base, instructions, request } => {
            prepare_base(context, base, &instructions, request).await?
        }
        Change::PublishBase { id } => {
            let task = context.team.task(&id)?;
            context.ask_about(vec![format!("{TRACKER}/{id}")]).await?;
            base::publish(context.project(), &context.call.engine.home, &task)?.into()
        }
    })
}

async fn resume_all(context: &Writing<'_>, request: &DispatchRequest) -> Result<Answer, Refusal> {
    if request.guidance.is_some() || request.model.is_some() || request.think.is_some() {
        return Err(Refusal::invalid("`guidance`, `model` and `think` are for one task. Give its `id`."));
    }
    let is_paused = |task: &&Task| task.status == TaskStatus::Paused;
    let paused: Vec<_> = context.team.state().tracker.tasks().filter(is_paused).map(|task| task.id.clone()).collect();
    let mut resumed = Vec::new();
    for id in paused.iter().rev() {
        let dispatched = dispatch::resume(context, id, DispatchRequest::default()).await;
        resumed.push(dispatched.map_err(|refusal| json!({"task": id, "error": refusal.message})));
    }
    Ok(if resumed.is_empty() { json!({"message": "No task is paused."}).into() } else { resumed.into_iter().collect() })
}

async fn prepare_base(
    context: &Writing<'_>,
    name: String,
    instructions: &str,
    request: DispatchRequest,
) -> Result<Answer, Refusal> {
    project::check_name("a base", &name)?;
    let agent = context.agent(&request.agent).await?;
    if agent.tier().is_some() {
        return Err(Refusal::invalid(format!(
            "A base is a pi session, and {} names a harness or a permission. Choose another agent.",
            request.agent
        )));
    }
    agent.choose(agent::Choice { model: request.model.clone(), think: request.think.clone() })?;
    let title = format!("Prepare base {name}");
    let draft = Task { title, base_preparation: Some(Preparation { name, agent: agent.def.name }), ..Task::default() };
    let id = context.team.state().tracker.create(draft, instructions, prompts::STUDY_ACCEPTANCE)?.id;
    let dispatched = dispatch::dispatch(context, &id, request, Dispatcher::Controller).await;
    let named = |refusal: Refusal| refusal.reworded(|why| format!("Task {id} was created, and did not start. {why}"));
    let Answer { result, marks } = dispatched.map_err(named)?.into();
    Ok(Answer { result: with(json!({"preparation": summary(context, &id)?}), result), marks })
}
