//! `complete`: accepts a task, brings its worktree into the project, and commits it if the user wants that. A conflict
//! or a check that no longer passes goes back to the task's agent.

use serde_json::{Value, json};

use super::checking::{self, Fit, stays};
use super::dispatch::{dispatch, release_waiting};
use super::lifecycle::isolation;
use super::pausing;
use super::start::Dispatched;
use super::task::{DispatchRequest, RunStatus, Task, TaskStatus};
use super::task_files::{INSTRUCTIONS, TaskFiles};
use super::task_sync::Dispatcher;
use super::team::Closed;
use crate::controller::context::Writing;
use crate::controller::prompts::{MEND_AFTER_UPDATE, RESOLVE_CONFLICTS};
use crate::run::{Isolation, Refusal, text};
use crate::workspace::worktree::{Applied, ApplyError, Committer, PastApply};

const UNCOMMITTED: &str = "It removed work that no commit holds; /delegate undo brings that back. The files";
/// Ends a refusal that only the user can mend. The report has the second wording.
const ONCE_MENDED: &str = "Tell the user; once they have mended that, `complete` it again.";
const ONCE_MENDED_FOR_USER: &str = "After that, type /split continue.";
const ON_NO_BRANCH: &str =
    "HEAD is detached, so the commit is on no branch. Tell the user to keep it with `git switch -c <name>`.";
const EARLIER_APPLY: &str = "Some of its work was applied before its last run, and is not committed with it.";
const COMMIT_BODY_CHARS: usize = 2_000;

/// What to add to the task's summary, and the runs that have started.
type Completion = (Value, Vec<Result<Dispatched, Value>>);

/// Applies its worktree, archives it, and starts what waited for it.
pub async fn complete(context: &Writing<'_>, id: &str) -> Result<Completion, Refusal> {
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
    pausing::check_controller_may_act(context)?;
    accept(context, &task).await.inspect_err(|refusal| {
        // For the report.
        let _ = context.team.change(id, |task| {
            let why = refusal.message.replace(id, task.short_name()).replace(ONCE_MENDED, ONCE_MENDED_FOR_USER);
            task.reason = (task.status == TaskStatus::Review).then_some(why).or(task.reason.take());
            Ok(())
        });
    })
}

async fn accept(context: &Writing<'_>, task: &Task) -> Result<Completion, Refusal> {
    let (id, project, isolation) = (&task.id, context.call.worktrees(), isolation(context, task)?);
    let (mut warnings, commits) = (project.settle().await, context.call.settings()?.split.commit);
    let mut facts = json!({"completed": true});
    let Some(isolation) = isolation else {
        facts["checkedAgain"] =
            json!(matches!(checking::in_place(context, task).await?, Fit::PassesAgain).then_some(true));
        let is_uncommitted = commits && task.changed_files.is_some();
        warnings.extend(is_uncommitted.then(|| "It is not committed, since it began without a worktree.".to_owned()));
        return close(context, task, facts, warnings).await;
    };
    let worktree = project.open(&isolation.folder).await.map_err(|cause| not_applied(id, cause.into()))?;
    let committer = match commits && (worktree.is_some() || task.has_changes == Some(true)) {
        true => Some(
            project
                .committer(context.call.filters())
                .await
                .map_err(|cause| stays(task, &format!("No commit can be made: {cause}. {ONCE_MENDED}")))?,
        ),
        false => None,
    };
    match worktree {
        Some(mut worktree) => {
            let applied = match checking::of_copy(context, task, (&mut worktree, &isolation), commits).await? {
                Fit::Conflicts => {
                    drop(worktree);
                    return send_back_conflicts(context, task, &isolation).await;
                }
                Fit::FailsNow => {
                    drop(worktree);
                    let why = "its check fails with the project's newer changes";
                    return send_back(context, task, why, MEND_AFTER_UPDATE.into(), json!({"checkFailed": true})).await;
                }
                fit => {
                    // Its check may have taken minutes.
                    pausing::check_controller_may_act(context)?;
                    facts["checkedAgain"] = json!(matches!(fit, Fit::PassesAgain).then_some(true));
                    context.call.engine.before_quitting(worktree.apply_for(committer.as_ref())).await
                }
            };
            let Applied { changes, kept, .. } = match applied {
                Err(ApplyError::Conflicts(_) | ApplyError::Unresolved(_)) => {
                    return send_back_conflicts(context, task, &isolation).await;
                }
                applied => applied.map_err(|error| not_applied(id, error))?,
            };
            facts["applied"] = json!(format!("{changes}: {}", text::listed(&changes.files, changes.file_count)));
            facts["deleted"] = json!(changes.deleted.first);
            facts["ignoredByGitAndDropped"] = json!(changes.ignored);
            warnings.extend(kept.into_iter().chain(changes.uncommitted.after(UNCOMMITTED)));
        }
        None if task.has_changes == Some(true) => check_was_applied(context, task, &isolation)?,
        None => {}
    }
    let has_earlier_apply = applies(context, &isolation).any(|apply| !is_after_last_run(task, &apply));
    warnings.extend((commits && has_earlier_apply && task.commit.is_none()).then(|| EARLIER_APPLY.to_owned()));
    if let Some((committer, apply)) =
        committer.and_then(|committer| Some((committer, its_apply(context, task, &isolation)?)))
    {
        facts["commit"] = json!(context.call.engine.before_quitting(commit(context, task, &committer, &apply)).await?);
        warnings.extend((!committer.is_on_a_branch().await).then(|| ON_NO_BRANCH.to_owned()));
    }
    close(context, task, facts, warnings).await
}

async fn close(
    context: &Writing<'_>,
    task: &Task,
    mut facts: Value,
    warnings: Vec<String>,
) -> Result<Completion, Refusal> {
    facts["warning"] = json!((!warnings.is_empty()).then(|| warnings.join(" ")));
    context.team.change(&task.id, |task| {
        task.commit = facts["commit"].as_str().map(String::from);
        Ok(())
    })?;
    context.team.close(&task.id, Closed::Accepted)?;
    Ok((facts, release_waiting(context).await))
}

async fn commit(
    context: &Writing<'_>,
    task: &Task,
    committer: &Committer,
    apply: &PastApply,
) -> Result<Option<String>, Refusal> {
    // pi may have ended between the commit and the acceptance.
    if let Some(commit) = &task.commit
        && committer.has(commit).await
    {
        return Ok(Some(commit.clone()));
    }
    let instructions = TaskFiles::of(context.project(), &task.id).read(INSTRUCTIONS)?;
    let body = text::head(&instructions, COMMIT_BODY_CHARS);
    let cut = if body.len() < instructions.len() { "…" } else { "" };
    let message = format!("{}\n\n{}{cut}\n\nTask: {}\n", task.title, text::clean(body), task.id);
    let remember = |commit: &str| {
        let saved = context.team.change(&task.id, |task| {
            task.commit = Some(commit.to_owned());
            Ok(())
        });
        saved.map(drop).map_err(|refusal| refusal.message)
    };
    committer.commit(&apply.rewrite(), &message, remember).await.map_err(|cause| {
        Refusal::unavailable(format!(
            "Task {} stays in review. Its changes are in the project's files, and could not be committed: {cause}. {ONCE_MENDED}",
            task.id
        ))
    })
}

/// The apply of its worktree that came after its last run.
fn its_apply(context: &Writing, task: &Task, isolation: &Isolation) -> Option<PastApply> {
    applies(context, isolation).rfind(|apply| is_after_last_run(task, apply))
}

fn applies(context: &Writing, isolation: &Isolation) -> impl DoubleEndedIterator<Item = PastApply> {
    context.call.worktrees().applies().into_iter().filter(|apply| apply.worktree == isolation.folder)
}

fn is_after_last_run(task: &Task, apply: &PastApply) -> bool {
    apply.applied.as_millisecond() as u64 >= task.runs.last().and_then(|run| run.started_at).unwrap_or_default()
}

/// For a task whose worktree had changes and is gone: the user may have applied it, or pi ended just after it did.
fn check_was_applied(context: &Writing, task: &Task, isolation: &Isolation) -> Result<(), Refusal> {
    if its_apply(context, task, isolation).is_some() {
        return Ok(());
    }
    let id = &task.id;
    context.team.change(id, |task| {
        task.has_changes = None;
        Ok(())
    })?;
    Err(Refusal::unavailable(format!(
        "Task {id} stays in review: its worktree had changes and is gone, so nothing can be applied. If the user has applied them, `complete` it again. Otherwise dispatch an agent to redo the work."
    )))
}

/// Updates the task's worktree, which marks the conflicts there.
async fn send_back_conflicts(context: &Writing<'_>, task: &Task, isolation: &Isolation) -> Result<Completion, Refusal> {
    let failed = |cause: String| not_applied(&task.id, cause.into());
    let worktree = context.call.worktrees().open(&isolation.folder).await.map_err(failed)?;
    let mut worktree = worktree.ok_or_else(|| failed("it has just been removed".into()))?;
    let conflicts = match worktree.changes().await.map_err(failed)?.unresolved {
        open if open.is_empty() => worktree.update().await.map_err(failed)?.conflicts,
        open => open,
    };
    drop(worktree);
    if conflicts.is_empty() {
        let why = "Its worktree was out of date, and is now updated without conflicts. `complete` it once more, and tell the user if that is refused too.";
        return Err(stays(task, why));
    }
    let (why, guidance) = (
        format!("it conflicts with the project in {conflicts}"),
        format!("{RESOLVE_CONFLICTS} The files: {conflicts}"),
    );
    send_back(context, task, &why, guidance, json!({"conflicts": conflicts.first})).await
}

/// Has the last agent that could write in the task's worktree mend what its update has brought to light.
async fn send_back(
    context: &Writing<'_>,
    task: &Task,
    why: &str,
    guidance: String,
    mut facts: Value,
) -> Result<Completion, Refusal> {
    let stays = |remedy: &str| stays(task, &format!("Its worktree now has the project's changes, and {why}. {remedy}"));
    context.pass_trust_gate().await?;
    let (_, writer) = checking::writers(context, task)
        .await
        .into_iter()
        .next()
        .ok_or_else(|| stays("Dispatch an agent that can edit, to mend that."))?;
    let request = DispatchRequest {
        agent: writer.agent.clone(),
        guidance: Some(guidance),
        model: writer.model.clone(),
        think: writer.think.clone(),
        ..DispatchRequest::default()
    };
    let dispatched =
        dispatch(context, &task.id, request, Dispatcher::Other).await.map_err(|refusal| stays(&refusal.message))?;
    facts["completed"] = json!(false);
    facts["note"] = json!(format!(
        "No file was changed, since {why}. {} is mending that in the task's worktree. `complete` it again when it is back in review.",
        writer.agent
    ));
    Ok((facts, vec![Ok(dispatched)]))
}

fn not_applied(id: &str, error: ApplyError) -> Refusal {
    let state =
        if matches!(error, ApplyError::HalfDone(_)) { "some files were changed" } else { "no file was changed" };
    Refusal::unavailable(format!(
        "Task {id} stays in review and {state}. Its worktree cannot be applied: {error}. {ONCE_MENDED}"
    ))
}
