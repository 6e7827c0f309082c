//! The rules for starting a task's runs: `dispatch`, `continue`, and those that waited for other tasks.

use serde_json::{Value, json};

use super::start::{CheckedDispatch, Dispatched, start};
use super::task::{BaseVersion, DispatchRequest, RunStatus, Task, TaskRun, TaskStatus};
use super::task_files::{TaskFiles, checked_text};
use super::task_sync::Dispatcher;
use crate::controller::agents::agent::Choice;
use crate::controller::agents::history;
use crate::controller::base::Base;
use crate::controller::context::Writing;
use crate::plan;
use crate::run::{Refusal, limits};
use crate::workspace::worktree;

pub async fn dispatch(
    context: &Writing<'_>,
    id: &str,
    request: DispatchRequest,
    dispatcher: Dispatcher,
) -> Result<Dispatched, Refusal> {
    let mut task = context.team.task(id)?;
    check_free(context, &task)?;
    let is_new = task.runs.is_empty() && task.worktree.is_none() && task.base_preparation.is_none();
    if is_new && needs_copy(context, &request.agent).await? {
        task.worktree = Some(worktree::name(&context.call.new_worktree()?.folder));
    }
    let checked = check(context, &task, request).await?;
    let awaited = context.team.state().awaited_by(&task);
    if !awaited.is_empty() {
        return hold_back(context, id, checked.request, awaited);
    }
    let attached = attachments(context, &task, &checked.request.attach)?;
    let names: Vec<_> = attached.iter().map(|(name, _)| name.clone()).collect();
    let is_a_repeat = |run: &&TaskRun| {
        (task.status, run.status, run.revision) == (TaskStatus::Review, RunStatus::Done, task.revision)
            // Its acceptance was refused, and the work has to be done again.
            && task.reason.is_none()
            && (&run.agent, &run.guidance, &run.attached) == (&checked.request.agent, &checked.request.guidance, &names)
            && (&run.model, &run.think) == (&checked.choice.model, &checked.choice.think)
            && (run.rounds, &run.reviewer) == (checked.request.rounds, &checked.request.reviewer)
            && run.definition.as_ref().is_none_or(|digest| *digest == checked.agent.digest())
    };
    if let Some(run) = task.runs.last().filter(is_a_repeat).filter(|_| dispatcher == Dispatcher::Controller) {
        let facts = json!({"task": id, "overview": run.overview, "alreadyCompleted": true, "tokens": 0});
        return Ok(Dispatched { facts, key: None });
    }
    let pause = context.team.state().backlog.pause;
    if let Some(pause) = pause {
        set_aside(context, id, &checked.request, pause.cause())?;
        return Err(Refusal::over_limit(format!("{} The task starts then.", pause.cause())));
    }
    // pi would invent a model for an id that it does not know, and read that back.
    if let Some(model) =
        checked.choice.model.as_ref().filter(|model| checked.agent.tier().is_none() && !context.can_call(model))
    {
        let reason = format!("The model {model} is not available: pi does not know it, or has no key for it.");
        set_aside(context, id, &checked.request, &reason)?;
        return Err(Refusal::unavailable(format!(
            "{reason} The task is paused; `continue` it once that is mended, or on another listed model."
        )));
    }
    start(context, task, checked, attached, dispatcher).await
}

/// Pauses the task, so that `continue` makes this request.
fn set_aside(context: &Writing, id: &str, request: &DispatchRequest, reason: &str) -> Result<(), Refusal> {
    let paused = context.team.change(id, |task| {
        let is_resumed = task.status == TaskStatus::Paused
            && task.pending.is_none()
            && request.guidance.is_none()
            && request.attach.is_empty()
            && task.runs.last().is_some_and(|run| run.agent == request.agent);
        task.pending = Some(request.clone()).filter(|_| !is_resumed);
        task.pause(reason);
        Ok(())
    });
    paused.map(drop)
}

/// Of `asked`, the attachments and the base do not count, and the agent can only be the same.
pub async fn resume(context: &Writing<'_>, id: &str, asked: DispatchRequest) -> Result<Dispatched, Refusal> {
    let task = context.team.task(id)?;
    let again = |run: &TaskRun| {
        let is_there = run.harness.is_some() || history::file_of(&context.call.engine.home, run).is_some();
        task.request_again(run, Some(run.session.as_str()).filter(|session| is_there && !session.is_empty()))
    };
    let earlier = task.pending.clone().or_else(|| task.runs.last().map(again));
    let Some(mut request) = earlier.filter(|_| matches!(task.status, TaskStatus::Paused | TaskStatus::Failed)) else {
        return Err(Refusal::invalid(format!(
            "Task {id} is {}, and `continue` is for one that is paused or has failed.",
            task.status
        )));
    };
    if !asked.agent.is_empty() && context.agent(&asked.agent).await?.def.name != request.agent {
        return Err(Refusal::invalid(format!(
            "Nothing was done: `continue` goes on with {}. For another agent, use `dispatch`.",
            request.agent
        )));
    }
    if asked.model.is_some() || asked.think.is_some() {
        (request.model, request.think) = (asked.model, asked.think);
    }
    (request.rounds, request.reviewer) = (asked.rounds.or(request.rounds), asked.reviewer.or(request.reviewer));
    let earlier = request.guidance.take().filter(|earlier| Some(earlier) != asked.guidance.as_ref());
    request.guidance = earlier.into_iter().chain(asked.guidance).reduce(|earlier, new| format!("{earlier}\n\n{new}"));
    dispatch(context, id, request, Dispatcher::Controller).await
}

/// Starts the waiting tasks that wait for nothing any more. One that cannot start is paused with the reason.
pub async fn release_waiting(context: &Writing<'_>) -> Vec<Result<Dispatched, Value>> {
    let mut due: Vec<_> = {
        let state = context.team.state();
        let is_due = |task: &&Task| task.status == TaskStatus::Waiting && state.awaited_by(task).is_empty();
        state.tracker.tasks().filter(is_due).map(|task| (task.id.clone(), task.pending.clone())).collect()
    };
    due.reverse();
    let mut released = Vec::new();
    for (id, request) in due {
        released.push(dispatch(context, &id, request.unwrap_or_default(), Dispatcher::Controller).await.map_err(
            |refusal| {
                let _ = context.team.change(&id, |task| {
                    task.pause(&refusal.message);
                    Ok(())
                });
                json!({"task": id, "status": TaskStatus::Paused, "error": refusal.message})
            },
        ));
    }
    released
}

fn check_free(context: &Writing, Task { id, status, .. }: &Task) -> Result<(), Refusal> {
    Err(match status {
        TaskStatus::Running => Refusal::invalid(format!("Task {id} is running. Use `steer`, or `pause` it first.")),
        TaskStatus::Archived => Refusal::invalid(format!("Task {id} is archived. Create a new task.")),
        _ if context.team.state().is_held(id) => Refusal::over_limit(format!(
            "Task {id} has failed {} times in a row, and stays paused until the user speaks. Tell the user what went wrong.",
            limits::FAILURES_IN_A_ROW
        )),
        _ => return Ok(()),
    })
}

/// Only a copy tells a task's own changes from all others, as its commit needs.
pub async fn needs_copy(context: &Writing<'_>, agent: &str) -> Result<bool, Refusal> {
    Ok(context.call.settings()?.split.commit || context.agent(agent).await?.def.needs_worktree)
}

pub async fn check(context: &Writing<'_>, task: &Task, request: DispatchRequest) -> Result<CheckedDispatch, Refusal> {
    let agent = context.agent(&request.agent).await?;
    let earlier = task.last_run_of(&agent.def.name);
    let request = DispatchRequest {
        agent: agent.def.name.clone(),
        rounds: request.rounds.filter(|rounds| *rounds > 0).or_else(|| earlier?.rounds),
        reviewer: request.reviewer.or_else(|| earlier?.reviewer.clone()),
        ..request
    };
    let reviewer = match plan::reviewer_of(request.reviewer.as_deref(), &agent.def) {
        Some(name) => context.reviewer(name).await?,
        None => None,
    };
    let mut choice = agent.choose(Choice { model: request.model.clone(), think: request.think.clone() })?;
    if agent.tier().is_none() {
        choice.model = Some(context.exact_model(choice.model.as_deref(), &agent.def)?);
    }
    if agent.def.needs_worktree && task.worktree.is_none() {
        return Err(Refusal::invalid(format!(
            "{} works only in a copy, so create its task with `worktree`.",
            agent.def.name
        )));
    }
    request.guidance.as_deref().map(|guidance| checked_text("guidance", guidance)).transpose()?;
    let published = task
        .base_preparation
        .as_ref()
        .zip(earlier)
        .and_then(|(study, run)| Base::of_session(context.project(), &study.name, &run.session));
    if let Some(Base { name, version, .. }) = published {
        return Err(Refusal::invalid(format!(
            "This session is published as version {version} of {name}. Use `base_prepare` for a new version."
        )));
    }
    let is_pinned = |pinned: &BaseVersion| {
        Some(&pinned.name) == request.base.as_ref()
            && request.base_version.is_none_or(|version| version == pinned.version)
    };
    let base = match (&request.base, earlier) {
        (None, _) if request.base_version.is_some() => return Err(Refusal::invalid("`baseVersion` needs `base`.")),
        (None, _) => None,
        (_, Some(run)) if run.base.as_ref().is_some_and(is_pinned) => None,
        (_, Some(_)) => {
            return Err(Refusal::invalid(format!(
                "{} has a session on this task already, so it cannot start from a base. Leave out `base`.",
                agent.def.name
            )));
        }
        (Some(name), None) => Some(Base::find(context.project(), name, request.base_version)?),
    };
    if let Some(base) = base.as_ref().filter(|base| base.agent != agent.def.name || agent.tier().is_some()) {
        return Err(Refusal::invalid(format!(
            "The base {} is a pi session of {}, and only that agent, on pi, can start from it.",
            base.name, base.agent
        )));
    }
    Ok(CheckedDispatch { request, agent, reviewer, choice, base })
}

fn hold_back(
    context: &Writing,
    id: &str,
    request: DispatchRequest,
    awaited: Vec<String>,
) -> Result<Dispatched, Refusal> {
    for other in &awaited {
        if let Err(refusal) = context.team.task(other) {
            return Err(Refusal::unavailable(format!("Task {id} would wait for ever. {}", refusal.message)));
        }
    }
    let note = "It starts by itself once `complete` has accepted those.";
    let facts =
        json!({"task": id, "status": TaskStatus::Waiting, "agent": request.agent, "waitsFor": awaited, "note": note});
    context.team.change(id, |task| {
        (task.status, task.reason, task.pending) = (TaskStatus::Waiting, None, Some(request));
        Ok(())
    })?;
    Ok(Dispatched { facts, key: None })
}

/// The full name of each, and its section of the brief.
fn attachments(context: &Writing, task: &Task, names: &[String]) -> Result<Vec<(String, String)>, Refusal> {
    let attach = |asked: &String| {
        let asked = asked.trim();
        let own = TaskFiles::of(context.project(), &task.id);
        let other = asked.split_once('/').filter(|_| own.artifact_named(asked).is_err());
        let other = other.map(|(id, name)| (context.team.id_of(id), name));
        let other = other.filter(|(id, _)| context.team.state().tracker.get(id).is_ok());
        let (id, name) = other.as_ref().map_or((task.id.as_str(), asked), |(id, name)| (id, name));
        let task_files = TaskFiles::of(context.project(), id);
        let name = task_files.artifact_named(name)?;
        let shown = if id == task.id { name.clone() } else { format!("{id}/{name}") };
        Ok((shown.clone(), format!("# Attached: {shown}\n\n{}", task_files.read(&name)?)))
    };
    names.iter().map(attach).collect()
}

/// Resumes the paused tasks, oldest first.
pub async fn resume_all(context: &Writing<'_>) -> Vec<Result<Dispatched, Value>> {
    let is_paused = |task: &&Task| task.status == TaskStatus::Paused;
    let paused: Vec<_> = context.team.state().tracker.tasks().filter(is_paused).map(|task| task.id.clone()).collect();
    let mut resumed = Vec::new();
    for id in paused.iter().rev() {
        let dispatched = resume(context, id, DispatchRequest::default()).await;
        resumed.push(dispatched.map_err(|refusal| json!({"task": id, "error": refusal.message})));
    }
    resumed
}
