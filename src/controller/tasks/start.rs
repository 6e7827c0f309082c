//! Starts a run on a task: finds or makes the agent's session, writes its brief, and records the run in the tracker.

use std::sync::Arc;

use serde_json::{Value, json};

use super::lifecycle::isolation;
use super::task::{BaseVersion, DispatchRequest, Task, TaskRun, TaskStatus};
use super::task_files::TaskFiles;
use super::task_sync::{Dispatcher, TaskSync};
use super::team::LiveRun;
use crate::controller::agents::agent::{Agent, Choice};
use crate::controller::agents::history::History;
use crate::controller::agents::launch;
use crate::controller::base::Base;
use crate::controller::context::Writing;
use crate::controller::project::now_ms;
use crate::controller::prompts::{self, Brief};
use crate::engine::{RunPlan, Submitted};
use crate::plan::agents::AgentDef;
use crate::plan::{self, AgentTask, Diff, Origin, RunRequest};
use crate::run::{Assignment, Isolation, Permission, Refusal, RunKey, random_hex};
use crate::workspace::worktree;

/// What the controller is told, and the run if one has started.
pub struct Dispatched {
    pub facts: Value,
    pub key: Option<RunKey>,
}

/// A request that has been checked against the agent's file.
pub struct CheckedDispatch {
    pub request: DispatchRequest,
    pub agent: Agent,
    /// If that is one of the project's own agents.
    pub reviewer: Option<AgentDef>,
    pub choice: Choice,
    /// To clone for the agent's first run.
    pub base: Option<Base>,
}

/// `attached` has the name of each attachment, and its section of the brief.
pub async fn start(
    context: &Writing<'_>,
    task: Task,
    CheckedDispatch { request, agent, reviewer, choice, base }: CheckedDispatch,
    attached: Vec<(String, String)>,
    dispatcher: Dispatcher,
) -> Result<Dispatched, Refusal> {
    let (attached, attachments): (Vec<_>, Vec<_>) = attached.into_iter().unzip();
    let (home, isolation) = (&context.call.engine.home, isolation(context, &task)?);
    let cwd = isolation.as_ref().map_or(context.project().to_owned(), worktree::cwd);
    let (name, harness) = (agent.def.name.clone(), agent.harness().cloned());
    let earlier = task.last_run_of(&name).filter(|run| run.harness == harness);

    let reopened =
        earlier.filter(|_| harness.is_none()).map(|run| History::reopen(home, run, &cwd)).transpose()?.flatten();
    let pinned = base.as_ref().map(|base| BaseVersion { name: base.name.clone(), version: base.version });
    let pinned = pinned.or_else(|| earlier.filter(|_| reopened.is_some())?.base.clone());
    let history = harness.is_none().then(|| reopened.unwrap_or_else(|| History::new(home)));
    if let Some((base, history)) = base.as_ref().zip(history.as_ref()) {
        history.fill(&base.session_bytes(context.project())?, &cwd)?;
    }
    let resumed = || {
        earlier.map(|run| run.session.clone()).filter(|session| !session.is_empty() && task.seen_by(session).is_some())
    };
    let session = history.as_ref().map(|history| history.id.clone()).or_else(resumed);
    let seen = session.as_deref().and_then(|session| task.seen_by(session));
    let has_lost_history = seen.is_none() && task.runs.iter().any(|run| run.agent == name && run.is_briefed());

    let brief = Brief {
        task: &task,
        agent: &name,
        seen,
        is_a_clone: pinned.is_some(),
        guidance: request.guidance.as_deref(),
        attachments,
    };
    let files = TaskFiles::of(context.project(), &task.id);
    let (whole_brief, brief) = (Brief { seen: None, ..brief.clone() }.compose(&files)?, brief.compose(&files)?);
    let model = choice.model.as_deref().unwrap_or_default();
    let process =
        history.as_ref().map(|history| launch::pi_process(context, &task, &agent, model, history)).transpose()?;
    let publishes_in = agent.written.artifact.clone().filter(|_| harness.is_some());
    let observer = Arc::new(TaskSync {
        team: context.team.clone(),
        task: task.id.clone(),
        history,
        publishes_in,
        dispatcher,
        is_read_only: agent.tier() == Some(Permission::Readonly),
    });
    let run_request = RunRequest {
        task: brief,
        title: Some(task.title.clone()),
        harness: harness.clone(),
        // The file names the tier anew for each run, as a named mode does.
        mode: Some(name.clone()),
        allow_dangerous: Some(agent.tier() == Some(Permission::Danger)),
        model: choice.model.clone(),
        thinking: choice.think.clone(),
        session_id: session.clone(),
        rounds: request.rounds,
        reviewer: request.reviewer.clone(),
        ..RunRequest::default()
    };
    let assignment = Assignment { task: task.id.clone(), name: task.name.clone(), agent: name.clone() };
    let (definition, handed) = (agent.digest(), work_of_others(context, &task, &name, isolation.as_ref()).await?);
    let origin = Origin::Controller(Box::new(AgentTask {
        agent: agent.def,
        assignment,
        whole_brief,
        handed: Vec::from_iter(handed),
        changed_files: task.changed_files.clone().unwrap_or_default(),
        first_commit: task.first_commit.clone(),
        reviewer,
        isolation,
        process,
        observer,
    }));
    let plans = plan::build(context.call, run_request, &origin).await?;

    let note =
        has_lost_history.then_some("The agent's earlier session is gone, so it starts afresh with the whole task.");
    let mut facts = json!({
        "task": task.id, "status": TaskStatus::Running, "session": session, "agent": name, "harness": harness,
        "model": choice.model, "think": choice.think, "base": pinned, "attached": attached, "background": true, "note": note,
    });
    let run = TaskRun {
        id: Some(random_hex(16)),
        session: session.unwrap_or_default(),
        agent: name,
        revision: task.revision,
        harness,
        briefed: Some(false),
        is_read_only: plans.iter().all(|plan| plan.spec.is_read_only()).then_some(true),
        guidance: request.guidance,
        attached,
        model: choice.model,
        think: choice.think,
        rounds: request.rounds,
        reviewer: request.reviewer,
        definition: Some(definition),
        base: pinned,
        started_at: Some(now_ms()),
        updated_at: Some(now_ms()),
        ..TaskRun::default()
    };
    let Submitted { key, is_queued, .. } = submit(context, task, run, plans).await?;
    (facts["run"], facts["queued"]) = (json!(key.id), json!(is_queued.then_some(true)));
    Ok(Dispatched { facts, key: Some(key) })
}

/// For an agent that comes to another's work, as a reviewer does: the other's report, and where the changes are.
async fn work_of_others(
    context: &Writing<'_>,
    task: &Task,
    agent: &str,
    isolation: Option<&Isolation>,
) -> Result<Option<(String, Option<Diff>)>, Refusal> {
    let is_the_first = task.runs.first().is_none_or(|run| run.agent == agent);
    let since_its_last = task.runs.iter().rev().take_while(|run| run.agent != agent || !run.is_briefed());
    let Some(other) = since_its_last.filter(|_| !is_the_first).find(|run| run.agent != agent) else { return Ok(None) };
    let unreadable =
        |cause: String| Refusal::unavailable(format!("Cannot read the changes of task {}: {cause}.", task.id));
    let diff = match isolation {
        Some(copy) => match context.call.worktrees().open(&copy.folder).await.map_err(unreadable)? {
            Some(worktree) => {
                let patch = worktree.changes().await.map_err(unreadable)?.patch;
                Some(Diff::of_patch(&patch).map_err(|error| unreadable(error.to_string()))?)
            }
            None => None,
        },
        None => task.changed_files.clone().map(|files| Diff::InFiles { files, since: None }),
    };
    Ok(Some((prompts::work_so_far(task, other, diff.is_some()), diff)))
}

/// The tracker has the run before the engine does, and loses it again if the engine refuses.
async fn submit(context: &Writing<'_>, before: Task, run: TaskRun, plans: Vec<RunPlan>) -> Result<Submitted, Refusal> {
    let mut task = Task { status: TaskStatus::Running, reason: None, pending: None, ..before.clone() };
    task.runs.push(run);
    {
        let mut state = context.team.state();
        state.tracker.save(&task)?;
        state.add_to_backlog(&task);
        state.live.insert(task.id.clone(), LiveRun::default());
    }
    let submitted = context.call.engine.submit(&context.call.caller, plans).await.map(|mut all| all.remove(0));
    let mut state = context.team.state();
    match &submitted {
        Ok(submitted) => drop(state.live.entry(task.id).and_modify(|live| live.key = Some(submitted.key.clone()))),
        Err(_) => {
            state.live.remove(&task.id);
            state.tracker.save(&before)?;
        }
    }
    submitted
}
