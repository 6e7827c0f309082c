//! Before a task is accepted: runs its check again if the project has moved since the task was checked.

use std::time::{Duration, UNIX_EPOCH};

use super::task::{Task, TaskRun};
use crate::controller::agents::agent::Agent;
use crate::controller::context::Writing;
use crate::plan::{Checker, ProjectCommands};
use crate::run::{Assignment, Check, Isolation, Permission, Refusal, text};
use crate::workspace::worktree::{self, Worktree};
use crate::workspace::{Git, inventory};

const CHECKS_WHILE_HEAD_MOVES: u32 = 3;

pub enum Fit {
    /// It has no check, or the last one still holds.
    AsItWas,
    PassesAgain,
    /// Its copy has the project's changes now, and conflicts with them.
    Conflicts,
    /// Its copy has the project's changes now, and with them the check fails.
    FailsNow,
}

/// The task's runs whose agents could write, the latest first.
pub async fn writers<'a>(context: &Writing<'_>, task: &'a Task) -> Vec<(Agent, &'a TaskRun)> {
    let mut writers = Vec::new();
    for run in task.runs.iter().rev() {
        let agent = context.agent(&run.agent).await.ok().filter(|agent| agent.tier() != Some(Permission::Readonly));
        writers.extend(agent.map(|agent| (agent, run)));
    }
    writers
}

/// The commands come from the agents' files and the project's, and never from the tracker.
async fn commands(context: &Writing<'_>, task: &Task) -> Result<Option<(Option<String>, String)>, Refusal> {
    let own = writers(context, task).await.into_iter().find_map(|(agent, _)| agent.def.verify);
    let ProjectCommands { setup, verify } = ProjectCommands::load(context.call, &mut Vec::new()).await?;
    Ok(own.or(verify).map(|script| (setup, script)))
}

/// Without `must_pass`, a task whose check has failed is for the controller to judge.
pub async fn of_copy(
    context: &Writing<'_>,
    task: &Task,
    (worktree, isolation): (&mut Worktree, &Isolation),
    must_pass: bool,
) -> Result<Fit, Refusal> {
    let head = async || Git::plain(context.project(), &context.call.caller.env).ok()?.head().await;
    // The user may commit while the check runs, and the task's commit would then follow one that it was not checked with.
    for _ in 0..CHECKS_WHILE_HEAD_MOVES {
        let before = head().await;
        let fit = update_and_check(context, task, (worktree, isolation), must_pass).await?;
        if !matches!(fit, Fit::PassesAgain) || head().await == before {
            return Ok(fit);
        }
    }
    Err(stays(task, "The project got a new commit during each of its checks. `complete` it again."))
}

async fn update_and_check(
    context: &Writing<'_>,
    task: &Task,
    (worktree, isolation): (&mut Worktree, &Isolation),
    must_pass: bool,
) -> Result<Fit, Refusal> {
    if !must_pass && !task.is_check_due && task.check_passed != Some(true) {
        return Ok(Fit::AsItWas);
    }
    let Some((setup, script)) = commands(context, task).await? else {
        let why = "Its check has failed, and no agent's file or project file names that check any more. Dispatch an agent to mend it.";
        return if task.check_passed == Some(false) { Err(stays(task, why)) } else { Ok(Fit::AsItWas) };
    };
    let failed = |cause| stays(task, &format!("Its worktree cannot be checked: {cause}."));
    let has_conflicts = !worktree.changes().await.map_err(failed)?.unresolved.is_empty();
    if has_conflicts || !worktree.update().await.map_err(failed)?.conflicts.is_empty() {
        return Ok(Fit::Conflicts);
    }
    let has_moved = worktree.news_for_run().is_some();
    if !has_moved && task.check_passed == Some(true) {
        return Ok(Fit::AsItWas);
    }
    let cwd = worktree::cwd(isolation);
    let checker = Checker { call: context.call, cwd: &cwd, setup: setup.as_deref(), script: &script };
    let check = checker.in_copy(worktree).await.map_err(failed)?;
    record(context, task, &check)?;
    match (check.has_failed(), has_moved) {
        (false, _) => Ok(Fit::PassesAgain),
        (true, true) => Ok(Fit::FailsNow),
        (true, false) => Err(stays(task, &format!("{} Dispatch an agent to mend that.", account(&check)))),
    }
}

/// Other tasks work in the same files, so a failure is nobody's to mend until the controller says whose.
pub async fn in_place(context: &Writing<'_>, task: &Task) -> Result<Fit, Refusal> {
    let cwd = context.project();
    let has_moved = match task.checked_at.filter(|_| task.check_passed == Some(true)) {
        Some(checked_at) => {
            let since = UNIX_EPOCH + Duration::from_millis(checked_at + 1);
            inventory::has_changed(cwd, &context.call.caller.env, since, Assignment::is_record).await
        }
        None if task.is_check_due => Ok(true),
        None => return Ok(Fit::AsItWas),
    };
    let Some((_, script)) = commands(context, task).await?.filter(|_| has_moved != Ok(false)) else {
        return Ok(Fit::AsItWas);
    };
    let check = Checker { call: context.call, cwd, setup: None, script: &script }.in_project().await;
    record(context, task, &check)?;
    let advice = "The project has changed since the task was checked. If the task is the cause, dispatch an agent to mend it. If not, `complete` it again.";
    if check.has_failed() { Err(stays(task, &format!("{} {advice}", account(&check)))) } else { Ok(Fit::PassesAgain) }
}

fn record(context: &Writing, task: &Task, check: &Check) -> Result<(), Refusal> {
    if context.call.cancellation.token.is_cancelled() {
        return Err(Refusal::cancelled()
            .reworded(|_| format!("Task {} stays in review, since its check was stopped.", task.id)));
    }
    let recorded = context.team.change(&task.id, |task| {
        task.note_check(check);
        Ok(())
    });
    recorded.map(drop)
}

fn account(check: &Check) -> String {
    format!("Its check {check}: {}", text::one_line(&check.gist().join(" "), 500))
}

pub fn stays(task: &Task, why: &str) -> Refusal {
    Refusal::unavailable(format!("Task {} stays in review and no file was changed. {why}", task.id))
}
