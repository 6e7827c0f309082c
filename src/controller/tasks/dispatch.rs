//! Starting a task's runs: `dispatch`, `continue`, and those that waited for other tasks.
//! The caller holds the team's `WriteGuard`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::task::{BaseVersion, DispatchRequest, RunStatus, Task, TaskRun, TaskStatus};
use super::task_files::{TaskFiles, checked_text};
use super::task_sync::TaskSync;
use super::team::LiveRun;
use crate::controller::agents::agent::{Agent, Choice};
use crate::controller::agents::history::{self, History};
use crate::controller::agents::launch::AgentLaunch;
use crate::controller::base::Base;
use crate::controller::context::ControllerContext;
use crate::controller::project::now_ms;
use crate::controller::prompts::Brief;
use crate::engine::Submission;
use crate::run::{Assignment, Isolation, Refusal, RunKey, limits, random_hex, text};
use crate::workspace::worktree;

/// What the controller is told, and the run if one has started.
pub struct Dispatched {
    pub facts: Value,
    pub key: Option<RunKey>,
}

/// An order that has been checked against the agent's file.
struct Plan {
    order: DispatchRequest,
    agent: Agent,
    choice: Choice,
    /// To clone for the agent's first run.
    base: Option<Base>,
}

impl ControllerContext<'_> {
    /// `always_wakes` for a run that was not asked for by a controller.
    pub async fn dispatch(&self, id: &str, order: DispatchRequest, always_wakes: bool) -> Result<Dispatched, Refusal> {
        let task = self.team.task(id)?;
        self.check_free(&task)?;
        let plan = self.plan(&task, order).await?;
        let awaited = self.team.state().awaited_by(&task);
        if !awaited.is_empty() {
            return self.hold_back(id, plan.order, awaited);
        }
        let attached = self.attachments(&task, &plan.order.attach)?;
        let names: Vec<_> = attached.iter().map(|(name, _)| name.clone()).collect();
        let is_a_repeat = |run: &&TaskRun| {
            (task.status, run.status, run.revision) == (TaskStatus::Review, RunStatus::Done, task.revision)
                && (&run.agent, &run.guidance, &run.attached) == (&plan.order.agent, &plan.order.guidance, &names)
                && (&run.model, &run.think) == (&plan.choice.model, &plan.choice.think)
        };
        if let Some(run) = task.runs.last().filter(is_a_repeat).filter(|_| !always_wakes) {
            let facts = json!({"task": id, "overview": run.overview, "alreadyCompleted": true, "tokens": 0});
            return Ok(Dispatched { facts, key: None });
        }
        // pi would invent a model for an id that it does not know, and read that back.
        if let Some(model) =
            plan.choice.model.as_ref().filter(|model| plan.agent.tier.is_none() && !self.can_call(model))
        {
            let reason = format!("The model {model} is not available: pi does not know it, or has no key for it.");
            self.team.change(id, |task| {
                let is_resumed = task.status == TaskStatus::Paused
                    && task.pending.is_none()
                    && plan.order.guidance.is_none()
                    && plan.order.attach.is_empty()
                    && task.runs.last().is_some_and(|run| run.agent == plan.order.agent);
                task.pending = Some(plan.order.clone()).filter(|_| !is_resumed);
                task.pause(&reason);
                Ok(())
            })?;
            return Err(Refusal::unavailable(format!(
                "{reason} The task is paused; `continue` it once that is mended, or on another listed model."
            )));
        }
        self.start(task, plan, attached, always_wakes).await
    }

    /// Only `guidance`, `model` and `think` of `asked` count.
    pub async fn resume(&self, id: &str, asked: DispatchRequest) -> Result<Dispatched, Refusal> {
        let task = self.team.task(id)?;
        let again = |run: &TaskRun| match run.harness {
            Some(_) => task.order_again(run, !run.session.is_empty()),
            None => task.order_again(run, history::file_of(&self.engine.home, run).is_some()),
        };
        let earlier = task.pending.clone().or_else(|| task.runs.last().map(again));
        let Some(mut order) = earlier.filter(|_| matches!(task.status, TaskStatus::Paused | TaskStatus::Failed)) else {
            return Err(Refusal::invalid(format!(
                "Task {id} is {}, and `continue` is for one that is paused or has failed.",
                task.status
            )));
        };
        if asked.model.is_some() || asked.think.is_some() {
            (order.model, order.think) = (asked.model, asked.think);
        }
        let earlier = order.guidance.take().filter(|earlier| Some(earlier) != asked.guidance.as_ref());
        order.guidance = earlier.into_iter().chain(asked.guidance).reduce(|earlier, new| format!("{earlier}\n\n{new}"));
        self.dispatch(id, order, false).await
    }

    /// Starts the waiting tasks that wait for nothing any more. One that cannot start is paused with the reason.
    pub async fn release_waiting(&self) -> Vec<Result<Dispatched, Value>> {
        let mut due: Vec<_> = {
            let state = self.team.state();
            let is_due = |task: &&Task| task.status == TaskStatus::Waiting && state.awaited_by(task).is_empty();
            state.tracker.tasks().filter(is_due).map(|task| (task.id.clone(), task.pending.clone())).collect()
        };
        due.reverse();
        let mut released = Vec::new();
        for (id, order) in due {
            released.push(self.dispatch(&id, order.unwrap_or_default(), false).await.map_err(|refusal| {
                let _ = self.team.change(&id, |task| {
                    task.pause(&refusal.message);
                    Ok(())
                });
                json!({"task": id, "status": TaskStatus::Paused, "error": refusal.message})
            }));
        }
        released
    }

    fn check_free(&self, Task { id, status, .. }: &Task) -> Result<(), Refusal> {
        Err(match status {
            TaskStatus::Running => Refusal::invalid(format!("Task {id} is running. Use `steer`, or `pause` it first.")),
            TaskStatus::Archived => Refusal::invalid(format!("Task {id} is archived. Create a new task.")),
            _ if self.team.state().is_held(id) => Refusal::over_limit(format!(
                "Task {id} has failed {} times in a row, and stays paused until the user speaks. Tell the user what went wrong.",
                limits::FAILURES_IN_A_ROW
            )),
            _ => return Ok(()),
        })
    }

    async fn plan(&self, task: &Task, order: DispatchRequest) -> Result<Plan, Refusal> {
        let agent = self.agent(&order.agent).await?;
        let choice = agent.choose(Choice { model: order.model.clone(), think: order.think.clone() })?;
        order.guidance.as_deref().map(|guidance| checked_text("guidance", guidance)).transpose()?;
        let earlier = task.last_run_of(&agent.name);
        let published = task
            .base_preparation
            .as_ref()
            .zip(earlier)
            .and_then(|(study, run)| Base::of_session(self.project(), &study.name, &run.session));
        if let Some(Base { name, version, .. }) = published {
            return Err(Refusal::invalid(format!(
                "This session is published as version {version} of {name}. Use `base_prepare` for a new version."
            )));
        }
        let is_pinned = |pinned: &BaseVersion| {
            Some(&pinned.name) == order.base.as_ref()
                && order.base_version.is_none_or(|version| version == pinned.version)
        };
        let base = match (&order.base, earlier) {
            (None, _) if order.base_version.is_some() => return Err(Refusal::invalid("`baseVersion` needs `base`.")),
            (None, _) => None,
            (_, Some(run)) if run.base.as_ref().is_some_and(is_pinned) => None,
            (_, Some(_)) => {
                return Err(Refusal::invalid(format!(
                    "{} has a session on this task already, so it cannot start from a base. Leave out `base`.",
                    agent.name
                )));
            }
            (Some(name), None) => Some(Base::find(self.project(), name, order.base_version)?),
        };
        if let Some(base) = base.as_ref().filter(|base| base.agent != agent.name || agent.tier.is_some()) {
            return Err(Refusal::invalid(format!(
                "The base {} is a pi session of {}, and only that agent, on pi, can start from it.",
                base.name, base.agent
            )));
        }
        Ok(Plan { order, agent, choice, base })
    }

    fn hold_back(&self, id: &str, order: DispatchRequest, awaited: Vec<String>) -> Result<Dispatched, Refusal> {
        for other in &awaited {
            if let Err(refusal) = self.team.task(other) {
                return Err(Refusal::unavailable(format!("Task {id} would wait for ever. {}", refusal.message)));
            }
        }
        let note = "It starts by itself once `complete` has accepted those.";
        let facts =
            json!({"task": id, "status": TaskStatus::Waiting, "agent": order.agent, "waitsFor": awaited, "note": note});
        self.team.change(id, |task| {
            (task.status, task.reason, task.pending) = (TaskStatus::Waiting, None, Some(order));
            Ok(())
        })?;
        Ok(Dispatched { facts, key: None })
    }

    /// The full name of each, and its section of the brief.
    fn attachments(&self, task: &Task, names: &[String]) -> Result<Vec<(String, String)>, Refusal> {
        let attach = |asked: &String| {
            let asked = asked.trim();
            let other = asked.split_once('/').filter(|(id, _)| self.team.state().tracker.get(id).is_ok());
            let (id, name) = other.unwrap_or((&task.id, asked));
            let task_files = TaskFiles::of(self.project(), id);
            let name = task_files.artifact_named(name)?;
            let shown = if id == task.id { name.clone() } else { format!("{id}/{name}") };
            Ok((shown.clone(), format!("# Attached: {shown}\n\n{}", task_files.read(&name)?)))
        };
        names.iter().map(attach).collect()
    }

    /// Only its name is stored, so a tracker from elsewhere cannot point at a folder of its choice.
    pub fn isolation(&self, task: &Task) -> Result<Option<Isolation>, Refusal> {
        let Some(name) = &task.worktree else { return Ok(None) };
        if !worktree::is_name(name) {
            return Err(Refusal::unavailable(format!(
                "Task {} is damaged: {:?} names no worktree.",
                task.id,
                text::one_line(name, 60)
            )));
        }
        Ok(Some(Isolation {
            folder: self.engine.worktrees(self.caller).folder_named(name),
            origin: self.project().to_owned(),
        }))
    }

    async fn start(
        &self,
        task: Task,
        plan: Plan,
        attached: Vec<(String, String)>,
        always_wakes: bool,
    ) -> Result<Dispatched, Refusal> {
        let Plan { order, agent, choice, base } = plan;
        let (attached, attachments): (Vec<_>, Vec<_>) = attached.into_iter().unzip();
        let (home, isolation) = (&self.engine.home, self.isolation(&task)?);
        let cwd = isolation.as_ref().map_or(self.project().to_owned(), worktree::cwd);
        let harness = agent.tier.as_ref().map(|(harness, _)| harness.clone());
        let earlier = task.last_run_of(&agent.name).filter(|run| run.harness == harness);

        let reopened =
            earlier.filter(|_| harness.is_none()).map(|run| History::reopen(home, run, &cwd)).transpose()?.flatten();
        let pinned = base.as_ref().map(|base| BaseVersion { name: base.name.clone(), version: base.version });
        let pinned = pinned.or_else(|| earlier.filter(|_| reopened.is_some())?.base.clone());
        let history = harness.is_none().then(|| reopened.unwrap_or_else(|| History::new(home)));
        if let Some((base, history)) = base.as_ref().zip(history.as_ref()) {
            history.fill(&base.session_bytes(self.project())?, &cwd)?;
        }
        let resumed = || {
            earlier
                .map(|run| run.session.clone())
                .filter(|session| !session.is_empty() && task.seen_by(session).is_some())
        };
        let session = history.as_ref().map(|history| history.id.clone()).or_else(resumed);
        let seen = session.as_deref().and_then(|session| task.seen_by(session));
        let has_lost_history =
            seen.is_none() && task.runs.iter().any(|run| run.agent == agent.name && run.is_briefed());

        let brief = Brief {
            task: &task,
            agent: &agent.name,
            seen,
            is_a_clone: pinned.is_some(),
            guidance: order.guidance.as_deref(),
            attachments,
        };
        let brief = brief.compose(&TaskFiles::of(self.project(), &task.id))?;
        let launch =
            AgentLaunch { context: self, task: &task, agent: &agent, choice: choice.clone(), isolation, brief };
        let mut submission = match (agent.tier.clone(), &history) {
            (Some(tier), _) => launch.on_harness(tier, session.clone()).await?,
            (None, history) => launch.on_pi(history.as_ref().ok_or_else(Refusal::cancelled)?)?,
        };
        let spec = Arc::make_mut(&mut submission.spec);
        spec.assignment = Some(Assignment { task: task.id.clone(), agent: agent.name.clone() });
        agent.other_keys.limit(spec);
        let publishes_in = agent.written.artifact.clone().filter(|_| harness.is_some());
        submission.options.observer = Some(Arc::new(TaskSync {
            team: self.team.clone(),
            task: task.id.clone(),
            history,
            publishes_in,
            always_wakes,
        }));

        let note =
            has_lost_history.then_some("The agent's earlier session is gone, so it starts afresh with the whole task.");
        let mut facts = json!({
            "task": task.id, "status": TaskStatus::Running, "session": session, "agent": agent.name, "harness": harness,
            "model": choice.model, "think": choice.think, "base": pinned, "attached": attached, "background": true, "note": note,
        });
        let run = TaskRun {
            id: Some(random_hex(16)),
            session: session.unwrap_or_default(),
            agent: agent.name,
            revision: task.revision,
            harness,
            briefed: Some(false),
            guidance: order.guidance,
            attached,
            model: choice.model,
            think: choice.think,
            base: pinned,
            started_at: Some(now_ms()),
            updated_at: Some(now_ms()),
            ..TaskRun::default()
        };
        let (key, is_queued) = self.submit(task, run, submission)?;
        (facts["run"], facts["queued"]) = (json!(key.id), json!(is_queued.then_some(true)));
        Ok(Dispatched { facts, key: Some(key) })
    }

    /// The tracker has the run before the engine does, and loses it again if the engine refuses.
    fn submit(&self, before: Task, run: TaskRun, submission: Submission) -> Result<(RunKey, bool), Refusal> {
        let mut task = Task { status: TaskStatus::Running, reason: None, pending: None, ..before.clone() };
        task.runs.push(run);
        {
            let mut state = self.team.state();
            state.tracker.save(&task)?;
            state.live.insert(task.id.clone(), LiveRun::default());
        }
        let submitted = self.engine.submit(self.caller, vec![submission]).map(|mut all| all.remove(0));
        let mut state = self.team.state();
        match submitted {
            Ok(submitted) => {
                state.live.entry(task.id).and_modify(|live| live.key = Some(submitted.key.clone()));
                Ok((submitted.key, submitted.is_queued))
            }
            Err(refusal) => {
                state.live.remove(&task.id);
                state.tracker.save(&before).and(Err(refusal))
            }
        }
    }
}
