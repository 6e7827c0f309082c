//! What comes before and after a worker's work: its worktree, `setup` and `verify`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::engine::run_plan::RunPlan;
use crate::run::{Assignment, Check, Env, Listed, limits};
use crate::store::lock::Lock;
use crate::worker::CHILD_MARKER;
use crate::workspace::verify;
use crate::workspace::worktree::{CopyProgress, Wanted, Worktree, Worktrees};

const COPY_PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub enum Workplace {
    Project,
    /// With the time at which the run entered it.
    OwnCopy(Box<Worktree>, SystemTime),
    /// Another run's, which stays as it is for as long as this is held.
    BorrowedCopy {
        _lock: Lock,
    },
}

impl Workplace {
    /// What has happened since the run's last attempt.
    pub fn news(&self, attempt: &Attempt) -> Vec<String> {
        let worktree = if let Self::OwnCopy(worktree, _) = self { Some(worktree) } else { None };
        let check = worktree.and_then(|worktree| worktree.last_check()).or_else(|| attempt.failed_check.clone());
        check.into_iter().chain(worktree.and_then(|worktree| worktree.news_for_run())).collect()
    }
}

fn worktrees(Attempt { services, plan, .. }: &Attempt) -> Worktrees {
    Worktrees::new(&services.home, plan.spec.origin(), &plan.env)
}

pub async fn enter(attempt: &Attempt) -> Result<Workplace, String> {
    let (project, key, RunPlan { spec, settings, .. }) = (worktrees(attempt), &attempt.key, &attempt.plan);
    let Some(isolation) = &spec.isolation else { return Ok(Workplace::Project) };
    let failed = |cause| format!("Cannot prepare the worktree: {cause}.");
    if isolation.is_borrowed {
        return Worktrees::borrow(&isolation.folder).map(|_lock| Workplace::BorrowedCopy { _lock }).map_err(failed);
    }
    let purpose = format!("{} {}: {}", key.id, spec.label(), spec.title());
    let copying = Arc::new(CopyProgress::default());
    let entering = async {
        // A copy of a half-applied project would be neither its old state nor its new one.
        project.settle().await.iter().for_each(|news| attempt.progress().warn(news));
        let wanted = Wanted {
            purpose,
            run: Some(key.id),
            fanout: spec.fanout_id().map(String::from),
            include: settings.worktree_include.clone(),
            progress: copying.clone(),
        };
        let began = SystemTime::now();
        project.enter(isolation, wanted).await.map(|worktree| (worktree, began))
    };
    tokio::pin!(entering);
    let entered = loop {
        let count = copying.files().map(|(copied, total)| format!(": {copied} of {total} files")).unwrap_or_default();
        attempt.show_step(Some(format!("copying the project{count}")));
        if let Ok(entered) = tokio::time::timeout(COPY_PROGRESS_EVERY, &mut entering).await {
            break entered;
        }
    };
    let (mut worktree, began) = entered.map_err(failed)?;
    if let Some(script) = attempt.plan.setup.as_ref().filter(|_| !worktree.is_set_up()) {
        attempt.show_step(Some("setting up the copy".into()));
        let setup = verify::run(script, &spec.cwd, command_env(attempt), limits::SETUP_TIMEOUT, std::future::pending());
        worktree.set_up(setup).await.map_err(failed)?;
    }
    attempt.show_step(None);
    Ok(Workplace::OwnCopy(worktree.into(), began))
}

/// After [`enter`] was stopped or has failed.
pub async fn remove_unused_copy(attempt: &Attempt) {
    let (project, spec) = (worktrees(attempt), &attempt.plan.spec);
    let Some(isolation) = spec.own_copy() else { return };
    project.remove_if_unfinished(&isolation.folder).await;
    let was_made_for_it = attempt.key.attempt == 1 && spec.resume.is_none() && spec.assignment.is_none();
    if was_made_for_it && let Ok(Some(worktree)) = project.open(&isolation.folder).await {
        let _ = worktree.remove().await;
    }
}

fn command_env(attempt: &Attempt) -> Env {
    attempt.env().into_iter().chain([(CHILD_MARKER.into(), attempt.key.id.to_string())]).collect()
}

/// Runs `verify`, and collects the worktree's changes. A worktree that holds no work is removed.
/// `stopped` ends the check. It is absent for a run that did not finish, which is not checked.
pub async fn leave(attempt: &Attempt, workplace: Workplace, stopped: Option<&CancellationToken>) {
    let Workplace::OwnCopy(worktree, began) = workplace else { return check(attempt, stopped).await };
    if let Err(cause) = leave_worktree(attempt, *worktree, began, stopped).await {
        let place = attempt.plan.spec.cwd.display();
        attempt.progress().warn(&format!("Cannot take stock of the worktree: {cause}. Its files are in {place}."));
    }
}

async fn leave_worktree(
    attempt: &Attempt,
    mut worktree: Worktree,
    began: SystemTime,
    stopped: Option<&CancellationToken>,
) -> Result<(), String> {
    attempt.show_step(Some("collecting changes".into()));
    let (changes, in_project) = tokio::join!(worktree.changes(), worktree.project_changes(began));
    note_project_changes(attempt, in_project);
    attempt.progress().snapshot.changes = changes.clone().ok();
    let prepared = match changes {
        Ok(changes) if attempt.plan.spec.verify.is_some() => worktree.begin_check().await.map(|()| changes),
        changes => changes,
    };
    worktree.during_check(check(attempt, stopped)).await;
    let changes = prepared?;
    if attempt.progress().snapshot.turns > 0 {
        worktree.forget_news()?;
    }
    if changes.is_empty() { worktree.remove().await } else { worktree.revert_check().await }
}

fn note_project_changes(attempt: &Attempt, changed: Result<Vec<std::path::PathBuf>, String>) {
    let note = match changed {
        Ok(changed) => {
            let news = changed.iter().filter(|path| !Assignment::is_record(path));
            let news: Listed = news.map(|path| path.display().to_string()).collect();
            news.after(
                "While this run worked in its copy, the project itself changed, by its commands or by something else",
            )
        }
        Err(cause) => Some(format!("Whether the project itself changed meanwhile could not be checked: {cause}.")),
    };
    note.iter().for_each(|note| attempt.progress().note(note));
}

async fn check(attempt: &Attempt, stopped: Option<&CancellationToken>) {
    let spec = &attempt.plan.spec;
    let Some(script) = &spec.verify else { return };
    if spec.verify_is_default
        && (stopped.is_none() || attempt.progress().snapshot.changed_nothing())
        && attempt.failed_check.is_none()
    {
        return;
    }
    let check = match stopped {
        _ if spec.is_read_only() => Check::Skipped { why: "the run is read-only".into() },
        None => Check::Skipped { why: "the run did not finish".into() },
        Some(stopped) => {
            attempt.show_step(Some("verifying".into()));
            // The answer is whole, and must outlast a crash during a long check.
            attempt.checkpoint(limits::RESULT_CHARS).await;
            let stopped = stopped.cancelled().map(|()| "it was stopped".to_owned());
            verify::run(script, &spec.cwd, command_env(attempt), limits::VERIFY_TIMEOUT, stopped).await
        }
    };
    let mut progress = attempt.progress();
    let advice = spec.own_copy().and_then(|copy| verify::advice_on_dependencies(&check, &copy.origin, &spec.cwd));
    advice.iter().for_each(|advice| progress.note(advice));
    progress.snapshot.check = Some(check);
}
