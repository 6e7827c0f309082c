//! What happens to a task between and around its runs: creating, revising, steering, pausing and closing it.
//! The caller holds the team's `WriteGuard`.

use serde_json::{Value, json};

use super::task::{RunStatus, Steering, SteeringStatus, Task, TaskStatus};
use super::task_files::{TaskFiles, checked_text};
use crate::controller::context::ControllerContext;
use crate::controller::params::Params;
use crate::controller::project::now_ms;
use crate::controller::prompts::steering_mark;
use crate::engine::{Caller, Delivery, Mark, Messaged, Stopped};
use crate::plan;
use crate::run::{Refusal, RunId, RunKey, random_hex};
use crate::workspace::worktree;

impl ControllerContext<'_> {
    pub fn create_task(&self, params: &Params) -> Result<Task, Refusal> {
        let mut after: Vec<_> = params.after.iter().map(|id| id.trim().to_owned()).collect();
        after.sort_unstable();
        after.dedup();
        for id in &after {
            if self.team.task(id).map(|other| other.status == TaskStatus::Archived && !other.is_accepted())? {
                return Err(Refusal::invalid(format!(
                    "Task {id} was archived without being accepted, so nothing can come after it."
                )));
            }
        }
        let isolation = params.worktree.then(|| self.engine.new_worktree(self.caller)).transpose()?;
        let draft = Task {
            title: params.need("title", &params.title)?.to_owned(),
            after,
            worktree: isolation.map(|isolation| worktree::name(&isolation.folder)),
            ..Task::default()
        };
        let (instructions, acceptance) =
            (params.need("instructions", &params.instructions)?, params.need("acceptance", &params.acceptance)?);
        self.team.state().tracker.create(draft, instructions, acceptance)
    }

    pub fn add_requirement(&self, id: &str, content: &str) -> Result<Task, Refusal> {
        self.team.change(id, |task| {
            if task.status == TaskStatus::Archived {
                return Err(Refusal::invalid(format!("Task {id} is archived. Create a new task.")));
            }
            task.revise(TaskFiles::of(self.project(), id).add_requirement(content)?);
            Ok(())
        })
    }

    pub fn live_key(&self, id: &str) -> Option<RunKey> {
        self.team.state().live.get(id)?.key.clone()
    }

    fn not_running(&self, id: &str) -> Refusal {
        let status = |task: Task| {
            Refusal::invalid(format!(
                "Task {id} is {}, with no agent at work. Use `dispatch` or `continue` to reach one.",
                task.status
            ))
        };
        self.team.task(id).map_or_else(|refusal| refusal, status)
    }

    /// The message carries the requirements that the run has not been sent.
    pub async fn steer(&self, id: &str, content: &str) -> Result<(RunId, Messaged), Refusal> {
        let content = checked_text("content", content)?.trim_end().to_owned();
        let key = self.live_key(id).ok_or_else(|| self.not_running(id))?;
        let run_id = key.id.to_string();
        let (spec, _) = self.engine.find(&key.session, &run_id)?;
        let Task { revision, runs, .. } = self.team.task(id)?;
        let run = runs.last().ok_or_else(|| just_ended(id))?;
        let sent = run.steering().map(|steering| steering.revision).fold(run.revision, u32::max);
        let requirements = TaskFiles::of(self.project(), id).sections(TaskFiles::requirements(sent, revision))?;
        let said = [vec![content.clone()], requirements].concat().join("\n\n");
        plan::allow_message(self.engine, self.caller, &run_id, &spec, &said).await?;
        let steering = Steering {
            id: random_hex(16),
            content,
            revision,
            sent_at: now_ms(),
            status: SteeringStatus::Queued,
            delivered_at: None,
        };
        let message = format!("{}\n{said}", steering_mark(&steering));
        self.team.change(id, |task| {
            let run =
                task.runs.last_mut().filter(|run| run.status == RunStatus::Running).ok_or_else(|| just_ended(id))?;
            run.earlier_steering.extend(run.last_steering.replace(steering));
            Ok(())
        })?;
        // After `/new` the run still belongs to the session that started it.
        let owner = Caller { session: Some(key.session), ..self.caller.clone() };
        self.engine.message(&owner, &run_id, &message, |_| Err(just_ended(id)))
    }

    /// Returns once the agent's processes are gone. With the mark, the reply stands in for the run's result.
    pub async fn pause(&self, id: &str) -> Result<(Task, Option<Mark>), Refusal> {
        const CAUSE: &str = "Paused by the controller.";
        if self.team.task(id)?.status == TaskStatus::Waiting {
            let paused = self.team.change(id, |task| {
                task.pause(CAUSE);
                Ok(())
            });
            return Ok((paused?, None));
        }
        let key = self.live_key(id).ok_or_else(|| self.not_running(id))?;
        // After `/new`, this reply cannot stand in for the result that the earlier session is owed.
        let delivery =
            if self.caller.session.as_ref() == Some(&key.session) { Delivery::Caller } else { Delivery::Quiet };
        let mark = match self.engine.stop(&key.session, &key.id.to_string(), CAUSE, delivery).await? {
            Stopped::Now { finished, is_ours: true } => Some(Mark::Result { key: finished.key.clone() }),
            _ => None,
        };
        Ok((self.team.task(id)?, mark))
    }

    /// Returns what to add to its summary: the tasks that were to come after it, and no longer do.
    pub fn archive(&self, id: &str) -> Result<Value, Refusal> {
        let task = self.team.task(id)?;
        match task.status {
            TaskStatus::Running => return Err(Refusal::invalid(format!("Task {id} is running. `pause` it first."))),
            TaskStatus::Archived => return Ok(json!({})),
            _ => {}
        }
        let is_follower = |other: &&Task| other.after.iter().any(|awaited| awaited == id);
        let followers: Vec<_> =
            self.team.state().tracker.tasks().filter(is_follower).map(|other| other.id.clone()).collect();
        for follower in &followers {
            self.team.change(follower, |other| {
                other.after.retain(|awaited| awaited != id);
                (other.status, other.pending) = (TaskStatus::Open, None);
                other.reason = Some(format!("It was to come after {id}, which was archived unaccepted."));
                Ok(())
            })?;
        }
        self.close(id, false)?;
        let note = (!followers.is_empty())
            .then_some("These were to come after it, and will not start by themselves. Dispatch or archive each.");
        let kept =
            self.isolation(&task).ok().flatten().filter(|isolation| worktree::record(&isolation.folder).is_some());
        let kept = kept.map(|isolation| {
            format!(
                "Its work is kept. The user decides with /delegate diff, apply or discard {}",
                worktree::name(&isolation.folder)
            )
        });
        Ok(json!({"notStarted": followers, "note": note, "worktree": kept}))
    }

    pub fn close(&self, id: &str, is_accepted: bool) -> Result<Task, Refusal> {
        self.team.change(id, |task| {
            (task.status, task.accepted, task.reason, task.pending) =
                (TaskStatus::Archived, Some(is_accepted), None, None);
            Ok(())
        })
    }
}

fn just_ended(id: &str) -> Refusal {
    Refusal::unavailable(format!("The agent on task {id} has just ended. Dispatch it again with `guidance`."))
}
