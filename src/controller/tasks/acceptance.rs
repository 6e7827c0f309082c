//! `complete`: accepts a task, and brings its worktree into the project. A conflict goes back to the task's agent.

use serde_json::{Value, json};

use super::dispatch::{dispatch, release_waiting};
use super::lifecycle::isolation;
use super::start::Dispatched;
use super::task::{DispatchRequest, RunStatus, Task, TaskStatus};
use super::task_sync::Dispatcher;
use super::team::Closed;
use crate::controller::context::Writing;
use crate::controller::prompts::RESOLVE_CONFLICTS;
use crate::run::{Isolation, Permission, Refusal, text};
use crate::workspace::worktree::{Applied, ApplyError, PastApply};

const UNCOMMITTED: &str = "It removed work that no commit holds; /delegate undo brings that back. The files";

/// Applies its worktree, archives it, and starts what waited for it. Returns what to add to its summary.
pub async fn complete(context: &Writing<'_>, id: &str) -> Result<(Value, Vec<Result<Dispatched, Value>>), Refusal> {
    let task = context.team.task(id)?;
    if task.is_accepted() {
        return Ok((json!({"alreadyCompleted": true}), Vec::new()));
    }
    if task.status != TaskStatus::Review || !task.last_run_is(RunStatus::Done) {
        return Err(Refusal::invalid(format!(
            "Task {id} is {}, and only one in review can be completed. Dispatch an agent to finish it, or drop it with `archive`.",
            task.status
        )));
    }
    let (project, isolation) = (context.call.worktrees(), isolation(context, &task)?);
    let mut warnings = project.settle().await;
    let mut facts = json!({"completed": true});
    let worktree = match &isolation {
        Some(isolation) => project.open(&isolation.folder).await.map_err(|cause| not_applied(id, cause.into()))?,
        None => None,
    };
    match (worktree, isolation) {
        (Some(worktree), Some(isolation)) => match context.call.engine.before_quitting(worktree.apply()).await {
            Ok(Applied { changes, kept, .. }) => {
                facts["applied"] = json!(format!("{changes}: {}", text::listed(&changes.files, changes.file_count)));
                facts["deleted"] = json!(changes.deleted.first);
                facts["ignoredByGitAndDropped"] = json!(changes.ignored);
                warnings.extend(kept.into_iter().chain(changes.uncommitted.after(UNCOMMITTED)));
            }
            Err(ApplyError::Conflicts(_) | ApplyError::Unresolved(_)) => {
                return send_back(context, &task, &isolation).await;
            }
            Err(error) => return Err(not_applied(id, error)),
        },
        (None, Some(isolation)) if task.has_changes == Some(true) => check_was_applied(context, &task, &isolation)?,
        _ => {}
    }
    facts["warning"] = json!((!warnings.is_empty()).then(|| warnings.join(" ")));
    context.team.close(id, Closed::Accepted)?;
    Ok((facts, release_waiting(context).await))
}

/// For a task whose worktree had changes and is gone: the user may have applied it, or pi ended just after it did.
fn check_was_applied(context: &Writing, Task { id, runs, .. }: &Task, isolation: &Isolation) -> Result<(), Refusal> {
    let last_start = runs.last().and_then(|run| run.started_at).unwrap_or_default();
    let is_its =
        |apply: &PastApply| apply.worktree == isolation.folder && apply.applied.as_millisecond() as u64 >= last_start;
    if context.call.worktrees().applies().iter().any(is_its) {
        return Ok(());
    }
    context.team.change(id, |task| {
        task.has_changes = None;
        Ok(())
    })?;
    Err(Refusal::unavailable(format!(
        "Task {id} stays in review: its worktree had changes and is gone, so nothing can be applied. If the user has applied them, `complete` it again. Otherwise dispatch an agent to redo the work."
    )))
}

/// After a conflict: updates the task's worktree, and has the last agent that could write there resolve it.
async fn send_back(
    context: &Writing<'_>,
    task: &Task,
    isolation: &Isolation,
) -> Result<(Value, Vec<Result<Dispatched, Value>>), Refusal> {
    let failed = |cause: String| not_applied(&task.id, cause.into());
    let worktree = context.call.worktrees().open(&isolation.folder).await.map_err(failed)?;
    let mut worktree = worktree.ok_or_else(|| failed("it has just been removed".into()))?;
    let conflicts = match worktree.changes().await.map_err(failed)?.unresolved {
        open if open.is_empty() => worktree.update().await.map_err(failed)?.conflicts,
        open => open,
    };
    drop(worktree);
    if conflicts.is_empty() {
        return Err(Refusal::unavailable(format!(
            "Task {} stays in review and no file was changed. Its worktree was out of date, and is now updated without conflicts. `complete` it once more, and tell the user if that is refused too.",
            task.id
        )));
    }
    let stays = |why: &str| {
        Refusal::unavailable(format!(
            "Task {} stays in review and no file was changed. It conflicts with the project in {conflicts}. Its worktree now has the project's changes, with the conflicts marked. {why}",
            task.id
        ))
    };
    context.pass_trust_gate().await?;
    let mut writer = None;
    for run in &task.runs {
        let can_write = context.agent(&run.agent).await.is_ok_and(|agent| agent.tier() != Some(Permission::Readonly));
        writer = can_write.then_some(run).or(writer);
    }
    let writer = writer.ok_or_else(|| stays("Dispatch an agent that can edit, to resolve them."))?;
    let guidance = Some(format!("{RESOLVE_CONFLICTS} The files: {conflicts}"));
    let request = DispatchRequest {
        agent: writer.agent.clone(),
        guidance,
        model: writer.model.clone(),
        think: writer.think.clone(),
        ..DispatchRequest::default()
    };
    let dispatched =
        dispatch(context, &task.id, request, Dispatcher::Other).await.map_err(|refusal| stays(&refusal.message))?;
    let note = format!(
        "No file was changed, since the task conflicts with the project. {} is resolving that in the task's worktree. `complete` it again when it is back in review.",
        writer.agent
    );
    Ok((json!({"completed": false, "conflicts": conflicts.first, "note": note}), vec![Ok(dispatched)]))
}

fn not_applied(id: &str, error: ApplyError) -> Refusal {
    let state =
        if matches!(error, ApplyError::HalfDone(_)) { "some files were changed" } else { "no file was changed" };
    Refusal::unavailable(format!(
        "Task {id} stays in review and {state}. Its worktree cannot be applied: {error}. Tell the user; once their files allow it, `complete` it again."
    ))
}
