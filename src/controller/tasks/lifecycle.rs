//! What happens to a task between and around its runs: revising, steering, pausing and closing it.

use serde_json::{Value, json};

use super::task::{RunStatus, Steering, SteeringStatus, Task, TaskStatus};
use super::task_files::{TaskFiles, checked_text};
use super::team::Closed;
use crate::controller::context::Writing;
use crate::controller::project::now_ms;
use crate::controller::prompts::steering_mark;
use crate::engine::{Delivery, Mark, Steered, Stopped};
use crate::plan;
use crate::run::{Isolation, Refusal, RunId, RunKey, limits, random_hex, text};
use crate::workspace::worktree;

/// The task's worktree. Only its name is stored, so a tracker from elsewhere cannot point at a folder of its choice.
pub fn isolation(context: &Writing, task: &Task) -> Result<Option<Isolation>, Refusal> {
    let Some(name) = &task.worktree else { return Ok(None) };
    if !worktree::is_name(name) {
        return Err(Refusal::unavailable(format!(
            "Task {} is damaged: {:?} names no worktree.",
            task.id,
            text::one_line(name, 60)
        )));
    }
    Ok(Some(Isolation::own(context.call.worktrees().folder_named(name), context.project().to_owned())))
}

pub fn add_requirement(context: &Writing, id: &str, content: &str) -> Result<Task, Refusal> {
    context.team.change(id, |task| {
        if task.status == TaskStatus::Archived {
            return Err(Refusal::invalid(format!("Task {id} is archived. Create a new task.")));
        }
        task.revise(TaskFiles::of(context.project(), id).add_requirement(content)?);
        Ok(())
    })
}

pub fn live_key(context: &Writing, id: &str) -> Option<RunKey> {
    context.team.state().live.get(id)?.key.clone()
}

fn not_running(context: &Writing, id: &str) -> Refusal {
    let status = |task: Task| {
        Refusal::invalid(format!(
            "Task {id} is {}, with no agent at work. Use `dispatch` or `continue` to reach one.",
            task.status
        ))
    };
    context.team.task(id).map_or_else(|refusal| refusal, status)
}

/// The message carries the requirements that the run has not been sent.
pub async fn steer(context: &Writing<'_>, id: &str, content: &str) -> Result<(RunId, Steered), Refusal> {
    let content = checked_text("content", content)?.trim_end().to_owned();
    let key = live_key(context, id).ok_or_else(|| not_running(context, id))?;
    let run_id = key.id.to_string();
    let (spec, _) = context.call.engine.find(&key.session, &run_id).await?;
    let Task { revision, runs, .. } = context.team.task(id)?;
    let run = runs.last().ok_or_else(|| just_ended(id))?;
    let sent = run.steering().map(|steering| steering.revision).fold(run.revision, u32::max);
    let requirements = TaskFiles::of(context.project(), id).sections(TaskFiles::requirements(sent, revision))?;
    let said = [vec![content.clone()], requirements].concat().join("\n\n");
    plan::consent_to_message(context.call, &run_id, &spec, &said).await?;
    let steering = Steering {
        id: random_hex(16),
        content,
        revision,
        sent_at: now_ms(),
        status: SteeringStatus::Queued,
        delivered_at: None,
    };
    let message = format!("{}\n{said}", steering_mark(&steering));
    context.team.change(id, |task| {
        let run = task.runs.last_mut().filter(|run| run.status == RunStatus::Running).ok_or_else(|| just_ended(id))?;
        run.earlier_steering.extend(run.last_steering.replace(steering));
        Ok(())
    })?;
    // After `/new` the run still belongs to the session that started it.
    context.call.engine.steer(&key.session, &run_id, &message).await?.ok_or_else(|| just_ended(id))
}

/// Returns once the agent's processes are gone. With the mark, the reply stands in for the run's result.
pub async fn pause(context: &Writing<'_>, id: &str) -> Result<(Task, Option<Mark>), Refusal> {
    const CAUSE: &str = "Paused by the controller.";
    if context.team.task(id)?.status == TaskStatus::Waiting {
        let paused = context.team.change(id, |task| {
            task.pause(CAUSE);
            Ok(())
        });
        return Ok((paused?, None));
    }
    let key = live_key(context, id).ok_or_else(|| not_running(context, id))?;
    // After `/new`, this reply cannot stand in for the result that the earlier session is owed.
    let delivery = if context.call.session() == key.session { Delivery::Caller } else { Delivery::Quiet };
    let mark = match context.call.engine.stop(&key.session, &key.id.to_string(), CAUSE, delivery).await?.await? {
        Stopped::ForCaller(finished) => Some(Mark::Result { key: finished.key.clone() }),
        _ => None,
    };
    Ok((context.team.task(id)?, mark))
}

/// Returns what to add to its summary: the tasks that were to come after it, and no longer do.
pub fn archive(context: &Writing, id: &str, why: Option<&str>) -> Result<Value, Refusal> {
    let task = context.team.task(id)?;
    match task.status {
        TaskStatus::Running => return Err(Refusal::invalid(format!("Task {id} is running. `pause` it first."))),
        TaskStatus::Archived => return Ok(json!({})),
        _ => {}
    }
    let is_follower = |other: &&Task| other.after.iter().any(|awaited| awaited == id);
    let followers: Vec<_> =
        context.team.state().tracker.tasks().filter(is_follower).map(|other| other.id.clone()).collect();
    for follower in &followers {
        context.team.change(follower, |other| {
            other.after.retain(|awaited| awaited != id);
            (other.status, other.pending) = (TaskStatus::Open, None);
            other.reason = Some(format!("It was to come after {id}, which was archived unaccepted."));
            Ok(())
        })?;
    }
    context.team.close(id, Closed::Dropped { why: why.map(|why| text::one_line(why, limits::AGENT_REPORT_CHARS)) })?;
    let note = (!followers.is_empty())
        .then_some("These were to come after it, and will not start by themselves. Dispatch or archive each.");
    let kept =
        isolation(context, &task).ok().flatten().filter(|isolation| worktree::record(&isolation.folder).is_some());
    let kept = kept.map(|isolation| {
        format!(
            "Its work is kept. The user decides with /delegate diff, apply or discard {}",
            worktree::name(&isolation.folder)
        )
    });
    Ok(json!({"notStarted": followers, "note": note, "worktree": kept}))
}

fn just_ended(id: &str) -> Refusal {
    Refusal::unavailable(format!("The agent on task {id} has just ended. Dispatch it again with `guidance`."))
}
