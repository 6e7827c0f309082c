//! Carries out the actions of `split_work`. Each answers the model in compact JSON.

use serde_json::{Value, json};

use super::action::{Action, AgentAction, Change, Query};
use super::agents::{agent, creation as agent_creation, editing};
use super::context::{ControllerContext, Writing};
use super::json::{with, without_unset};
use super::project::{AGENTS, TRACKER};
use super::tasks::creation::NewTask;
use super::tasks::start::Dispatched;
use super::tasks::task::{DispatchRequest, Preparation, Task, TaskStatus};
use super::tasks::task_files::TaskFiles;
use super::tasks::task_sync::Dispatcher;
use super::tasks::team::Mode;
use super::tasks::{acceptance, creation, dispatch, lifecycle, pausing};
use super::{base, project, prompts, views, wording};
use crate::engine::{Mark, Steered};
use crate::render::{Reply, ReplyKind};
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
    let wants_to_end_turn = params["endTurn"] == true;
    let action = Action::read(params, |name| context.team.id_of(name))?;
    let is_a_change = matches!(action, Action::Change(_));
    let Answer { result, marks } = match action {
        Action::Agent(action @ (AgentAction::List | AgentAction::Create(_))) => on_agent(context, action).await?.into(),
        _ if is_creating => {
            return Err(Refusal::invalid("This turn only creates an agent: use `agents` and `create_agent`."));
        }
        Action::Agent(action) => on_agent(context, action).await?.into(),
        Action::Query(query) => answer(context, query)?.into(),
        Action::Change(change) => carry_out(&context.lock_for_writing().await?, change).await?,
    };
    let result = without_unset(result);
    let state = context.team.state();
    // JSON leaves some characters that act on a terminal as they are.
    let mut reply = Reply::saying(text::clean(&result.to_string())).with("shown", wording::for_person(&state, &result));
    if wants_to_end_turn && is_a_change && !state.live.is_empty() && !wording::needs_attention(&result) {
        reply = reply.of_kind(ReplyKind::EndOfTurn);
    }
    let reply = reply.with("result", result);
    Ok(if marks.is_empty() { reply } else { reply.marked(Mark::Several { marks }) })
}

async fn on_agent(context: &ControllerContext<'_>, action: AgentAction) -> Result<Value, Refusal> {
    context.pass_trust_gate().await?;
    if let AgentAction::Create(edit) | AgentAction::Edit { edit, .. } = &action {
        edit.keys.harness.as_deref().map(|harness| context.check_harness(harness)).transpose()?;
    }
    let vouch_for = |name: &str| context.vouch_for(format!("{AGENTS}/{name}.md"));
    let (facts, name) = match action {
        AgentAction::List => {
            let facts = |name: String| match context.read_agent(&name) {
                Ok(agent) => agent.facts(),
                Err(fault) => json!({"name": name, "invalid": agent::invalid(&name, &fault)}),
            };
            return Ok(agent::names(context.project()).into_iter().map(facts).collect());
        }
        AgentAction::Create(mut edit) => {
            let note = agent_creation::drop_models_of_pi(context, &mut edit.keys);
            let facts = editing::create(context.project(), &edit)?;
            vouch_for(&edit.name);
            return Ok(with(facts, json!({"note": note})));
        }
        AgentAction::Inspect { name } => (editing::inspect(context.project(), &name)?, name),
        AgentAction::Edit { edit, expected_revision } => {
            let facts = editing::edit(context.project(), &edit, &expected_revision)?;
            vouch_for(&edit.name);
            (facts, edit.name)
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
    {
        let (mut state, session) = (context.team.state(), context.call.session());
        if matches!(change, Change::CreateTask(_) | Change::CreateTasks(_)) {
            state.begin_backlog_if_idle(session);
        }
        state.join_backlog(session);
    }
    Ok(match change {
        Change::CreateTask(new) => summary(context, &creation::create(context, vec![new]).await?[0].1.id)?.into(),
        Change::CreateTasks(all) => create_and_dispatch(context, all).await?,
        Change::Requirement { id, content } => {
            summary(context, &lifecycle::add_requirement(context, &id, &content)?.id)?.into()
        }
        Change::Dispatch { id, request } => {
            dispatch::dispatch(context, &id, request, Dispatcher::Controller).await?.into()
        }
        Change::Continue { id: Some(id), request } => {
            lift_pause_if_asked(context)?;
            dispatch::resume(context, &id, request).await?.into()
        }
        Change::Continue { id: None, request } => resume_all(context, &request).await?,
        Change::Steer { id, content } => {
            let note = match lifecycle::steer(context, &id, &content).await?.1 {
                Steered::AtOnce => "It arrives after the agent's current step. `status` shows when it is delivered.",
                Steered::AfterTheTurn => "This harness cannot be steered, so it gets the message when its turn ends.",
                Steered::InTheQueue => "The run has not started, so the message joins its prompt.",
                Steered::InTheNextRound => {
                    "Its work is being checked or reviewed, so it gets the message in a further round."
                }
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
        Change::CompleteAll { ids } => complete_all(context, ids).await,
        Change::Archive { id, why } => {
            let facts = lifecycle::archive(context, &id, why.as_deref())?;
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

/// An answer about many tasks stays in the controller's context all night, so it says little of each.
fn in_brief(context: &Writing, id: &str, more: Value) -> Value {
    let state = context.team.state();
    let Ok(task) = state.tracker.get(id) else { return with(json!({"task": id}), more) };
    let awaited: Vec<_> = state.awaited_by(&task).iter().map(|id| state.short_name_of(id)).collect();
    with(json!({"task": task.short_name(), "status": task.status, "waitsFor": awaited}), more)
}

/// What `complete` has started, in brief.
fn started_in_brief(context: &Writing, started: Value) -> Vec<Value> {
    let brief =
        |facts: &Value| in_brief(context, facts["task"].as_str().unwrap_or_default(), json!({"error": facts["error"]}));
    started.as_array().into_iter().flatten().map(brief).collect()
}

async fn create_and_dispatch(context: &Writing<'_>, all: Vec<NewTask>) -> Result<Answer, Refusal> {
    let mut answers = Vec::new();
    for (new, Task { id, .. }) in creation::create(context, all).await? {
        let dispatched = match new.dispatch_request() {
            Some(request) => dispatch::dispatch(context, &id, request, Dispatcher::Controller).await.map(|it| it.key),
            None => Ok(None),
        };
        answers.push(match dispatched {
            Ok(key) => Ok(Dispatched { facts: in_brief(context, &id, Value::Null), key }),
            Err(refusal) => Err(in_brief(context, &id, json!({"error": refusal.message}))),
        });
    }
    Ok(answers.into_iter().collect())
}

async fn complete_all(context: &Writing<'_>, ids: Vec<String>) -> Answer {
    let (mut results, mut all_marks) = (Vec::new(), Vec::new());
    for id in ids.iter().take_while(|_| !context.call.cancellation.token.is_cancelled()) {
        let facts = match acceptance::complete(context, id).await {
            Ok((facts, released)) => {
                let Answer { result, marks } = released.into_iter().collect();
                all_marks.extend(marks);
                with(facts, json!({"started": started_in_brief(context, result)}))
            }
            Err(refusal) => json!({"error": refusal.message}),
        };
        results.push(in_brief(context, id, facts));
    }
    Answer { result: results.into(), marks: all_marks }
}

/// The controller can end a pause of all work only after the user has written to it.
fn lift_pause_if_asked(context: &Writing) -> Result<(), Refusal> {
    pausing::check_controller_may_act(context)?;
    pausing::lift(context)
}

async fn resume_all(context: &Writing<'_>, request: &DispatchRequest) -> Result<Answer, Refusal> {
    let DispatchRequest { guidance, model, think, rounds, reviewer, .. } = request;
    if guidance.is_some() || model.is_some() || think.is_some() {
        return Err(Refusal::invalid("`guidance`, `model` and `think` are for one task. Give its `id`."));
    }
    if rounds.is_some() || reviewer.is_some() {
        return Err(Refusal::invalid("`reviewer` and `rounds` are for one task. Give its `id`."));
    }
    pausing::check_controller_may_act(context)?;
    let resumed = pausing::continue_all(context).await?;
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
    creation::hide_from_git(context).await;
    let dispatched = dispatch::dispatch(context, &id, request, Dispatcher::Controller).await;
    let named = |refusal: Refusal| refusal.reworded(|why| format!("Task {id} was created, and did not start. {why}"));
    let Answer { result, marks } = dispatched.map_err(named)?.into();
    Ok(Answer { result: with(json!({"preparation": summary(context, &id)?}), result), marks })
}
