//! What comes before and after a worker's work: its worktree, the check that a read-only run changed nothing, and
//! `verify`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::engine::run_plan::RunPlan;
use crate::run::{Assignment, Check, Listed, Permission, limits, text};
use crate::worker::CHILD_MARKER;
use crate::workspace::inventory::Snapshot;
use crate::workspace::verify;
use crate::workspace::worktree::{CopyProgress, Wanted, Worktree, Worktrees};

const PURPOSE_CHARS: usize = 80;
const COPY_PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// A run's time in its worktree.
pub struct WorktreeUse {
    pub worktree: Worktree,
    began: SystemTime,
}

fn worktrees(Attempt { services, plan, .. }: &Attempt) -> Worktrees {
    Worktrees::new(&services.home, plan.spec.origin(), &plan.env)
}

pub async fn enter(attempt: &Attempt) -> Result<Option<WorktreeUse>, String> {
    let (project, key, RunPlan { spec, settings, .. }) = (worktrees(attempt), &attempt.key, &attempt.plan);
    let Some(isolation) = &spec.isolation else { return Ok(None) };
    let purpose = format!("{} {}: {}", key.id, spec.label(), text::one_line(&spec.task, PURPOSE_CHARS));
    let copying = Arc::new(CopyProgress::default());
    let entering = async {
        // A copy of a half-applied project would be neither its old state nor its new one.
        project.settle().await.iter().for_each(|news| attempt.progress().warn(news));
        let wanted = Wanted {
            purpose,
            run: Some(key.id),
            include: settings.worktree_include.clone(),
            progress: copying.clone(),
        };
        let began = SystemTime::now();
        project.enter(isolation, wanted).await.map(|worktree| WorktreeUse { worktree, began })
    };
    tokio::pin!(entering);
    let entered = loop {
        let count = copying.files().map(|(copied, total)| format!(": {copied} of {total} files")).unwrap_or_default();
        attempt.show_step(Some(format!("copying the project{count}")));
        if let Ok(entered) = tokio::time::timeout(COPY_PROGRESS_EVERY, &mut entering).await {
            break entered;
        }
    };
    attempt.show_step(None);
    entered.map(Some).map_err(|cause| format!("Cannot prepare the worktree: {cause}."))
}

/// After a stop during [`enter`].
pub async fn remove_unfinished_copy(attempt: &Attempt) {
    if let Some(isolation) = &attempt.plan.spec.isolation {
        worktrees(attempt).remove_if_unfinished(&isolation.folder).await;
    }
}

/// Runs `verify`, and collects the worktree's changes. A worktree that holds no work is removed.
/// `stopped` ends the check. It is absent for a run that did not finish, which is not checked.
pub async fn leave(attempt: &Attempt, worktree_use: Option<WorktreeUse>, stopped: Option<&CancellationToken>) {
    let Some(worktree_use) = worktree_use else { return check(attempt, stopped).await };
    if let Err(cause) = leave_worktree(attempt, worktree_use, stopped).await {
        let place = attempt.plan.spec.cwd.display();
        attempt.progress().warn(&format!("Cannot take stock of the worktree: {cause}. Its files are in {place}."));
    }
}

async fn leave_worktree(
    attempt: &Attempt,
    WorktreeUse { mut worktree, began }: WorktreeUse,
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
    let check = match stopped {
        _ if spec.permission() == Some(Permission::Readonly) => Check::Skipped { why: "the run is read-only".into() },
        None => Check::Skipped { why: "the run did not finish".into() },
        Some(stopped) => {
            attempt.show_step(Some("verifying".into()));
            // The answer is whole, and must outlast a crash during a long check.
            attempt.checkpoint(limits::RESULT_CHARS).await;
            let mut env = attempt.env();
            env.insert(CHILD_MARKER.into(), attempt.key.id.to_string());
            let stopped = stopped.cancelled().map(|()| "it was stopped".to_owned());
            verify::run(script, &spec.cwd, env, limits::VERIFY_TIMEOUT, stopped).await
        }
    };
    attempt.progress().snapshot.check = Some(check);
}

/// The workspace before a read-only run whose harness has not been shown to keep that promise.
pub struct ReadOnlyCheck(Option<Result<Snapshot, String>>);

impl ReadOnlyCheck {
    pub async fn begin(attempt: &Attempt) -> Self {
        let RunPlan { spec, worker, .. } = &attempt.plan;
        let is_verified = worker.cli().is_none_or(|cli| cli.kind.is_verified) && spec.native_mode().is_none();
        match spec.permission() == Some(Permission::Readonly) && !is_verified {
            true => Self(Some(Snapshot::take(&spec.cwd, &attempt.env()).await)),
            false => Self(None),
        }
    }

    pub async fn end(self, attempt: &Attempt) {
        let Some(before) = self.0 else { return };
        let after = Snapshot::take(&attempt.plan.spec.cwd, &attempt.env()).await;
        let is_news = |name: &String| attempt.plan.spec.assignment.is_none() || !Assignment::is_record(name.as_ref());
        let changed =
            before.and_then(|before| Ok(before.differences(&after?).into_iter().filter(is_news).collect::<Vec<_>>()));
        let warning = match changed {
            Ok(changed) if changed.is_empty() => return,
            Ok(changed) => format!(
                "FILES CHANGED during this read-only run, by it or by something else: {}",
                text::listed(&changed, changed.len())
            ),
            Err(cause) => format!("Whether this read-only run changed files could not be checked: {cause}."),
        };
        attempt.progress().warn(&warning);
    }
}
