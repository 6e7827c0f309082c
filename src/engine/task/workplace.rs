//! What surrounds a worker's work: the worktree that it works in, the watch on an unverified read-only run, and `verify`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::progress::Progress;
use super::{Control, RunTask};
use crate::engine::worker::CHILD_MARKER;
use crate::engine::{Engine, Submission};
use crate::run::{Assignment, Check, Ending, Listed, Permission, Reason, RunKey, limits, text};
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

fn worktrees(engine: &Engine, Submission { spec, options, .. }: &Submission) -> Worktrees {
    Worktrees::new(&engine.home, spec.origin(), &options.env)
}

pub async fn enter(
    engine: Arc<Engine>,
    key: RunKey,
    submission: Submission,
    progress: Arc<Mutex<Progress>>,
) -> Result<Option<WorktreeUse>, String> {
    let (project, Submission { spec, options, .. }) = (worktrees(&engine, &submission), submission);
    let Some(isolation) = &spec.isolation else { return Ok(None) };
    let purpose = format!("{} {}: {}", key.id, spec.label(), text::one_line(&spec.task, PURPOSE_CHARS));
    let copying = Arc::new(CopyProgress::default());
    let entering = async {
        // A copy of a half-applied project would be neither its old state nor its new one.
        project.settle().await.iter().for_each(|news| progress.lock().warn(news));
        let wanted = Wanted { purpose, include: options.worktree_include, progress: copying.clone() };
        let began = SystemTime::now();
        project.enter(isolation, wanted).await.map(|worktree| WorktreeUse { worktree, began })
    };
    tokio::pin!(entering);
    let entered = loop {
        let count = copying.files().map(|(copied, total)| format!(": {copied} of {total} files")).unwrap_or_default();
        progress.lock().step = Some(format!("copying the project{count}"));
        engine.mark_changed(&key);
        if let Ok(entered) = tokio::time::timeout(COPY_PROGRESS_EVERY, &mut entering).await {
            break entered;
        }
    };
    progress.lock().step = None;
    entered.map(Some).map_err(|cause| format!("Cannot prepare the worktree: {cause}."))
}

/// After a stop during [`enter`].
pub async fn turn_back(task: &RunTask) {
    if let Some(isolation) = &task.submission.spec.isolation {
        worktrees(&task.engine, &task.submission).remove_if_unfinished(&isolation.folder).await;
    }
}

/// Runs `verify`, and takes stock of the worktree. One that holds no work is removed.
pub async fn leave(task: &mut RunTask, worktree_use: Option<WorktreeUse>, ending: &Ending) {
    let Some(worktree_use) = worktree_use else { return check(task, ending).await };
    if let Err(cause) = leave_worktree(task, worktree_use, ending).await {
        let place = task.submission.spec.cwd.display();
        task.progress.lock().warn(&format!("Cannot take stock of the worktree: {cause}. Its files are in {place}."));
    }
}

async fn leave_worktree(
    task: &mut RunTask,
    WorktreeUse { mut worktree, began }: WorktreeUse,
    ending: &Ending,
) -> Result<(), String> {
    task.progress.lock().step = Some("collecting changes".into());
    task.engine.mark_changed(&task.key);
    let (changes, in_project) = tokio::join!(worktree.changes(), worktree.project_changes(began));
    note_project_changes(task, in_project);
    task.progress.lock().snapshot.changes = changes.clone().ok();
    let prepared = match changes {
        Ok(changes) if task.submission.spec.verify.is_some() => worktree.begin_check().await.map(|()| changes),
        changes => changes,
    };
    worktree.during_check(check(task, ending)).await;
    let changes = prepared?;
    if task.progress.lock().snapshot.turns > 0 {
        worktree.forget_news()?;
    }
    if changes.is_empty() { worktree.remove().await } else { worktree.revert_check().await }
}

fn note_project_changes(task: &RunTask, changed: Result<Vec<std::path::PathBuf>, String>) {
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
    note.iter().for_each(|note| task.progress.lock().note(note));
}

async fn check(task: &mut RunTask, ending: &Ending) {
    let spec = task.submission.spec.clone();
    let Some(script) = &spec.verify else { return };
    let is_stopping = task.progress.lock().is_stopping;
    let check = if spec.permission() == Some(Permission::Readonly) {
        Check::Skipped { why: "the run is read-only".into() }
    } else if *ending != Ending::Completed || is_stopping {
        Check::Skipped { why: "the run did not finish".into() }
    } else {
        task.progress.lock().step = Some("verifying".into());
        task.engine.mark_changed(&task.key);
        // The answer is whole, and must outlast a crash during a long check.
        let snapshot = task.progress.lock().snapshot(limits::RESULT_CHARS);
        task.engine.checkpoint(&task.key, &spec, snapshot);
        let mut env = task.submission.options.env.clone();
        env.insert(CHILD_MARKER.into(), task.key.id.to_string());
        let stopped = async {
            while let Some(control) = task.controls.recv().await {
                match control {
                    Control::Steer(message) => task.unread.push(message),
                    // A check costs nothing.
                    Control::Stop(Reason::BudgetExceeded, _) => {}
                    Control::Stop(..) => break,
                }
            }
            task.progress.lock().is_stopping = true;
            "it was stopped".to_owned()
        };
        verify::run(script, &spec.cwd, env, limits::VERIFY_TIMEOUT, stopped).await
    };
    task.progress.lock().snapshot.check = Some(check);
}

/// The workspace before a read-only run whose harness has not been shown to keep that promise.
pub struct ReadOnlyCheck(Option<Result<Snapshot, String>>);

impl ReadOnlyCheck {
    pub async fn begin(Submission { spec, options, .. }: &Submission) -> Self {
        let is_verified = options.worker.cli().is_none_or(|cli| cli.kind.is_verified) && spec.native_mode().is_none();
        match spec.permission() == Some(Permission::Readonly) && !is_verified {
            true => Self(Some(Snapshot::take(&spec.cwd, &options.env).await)),
            false => Self(None),
        }
    }

    pub async fn end(self, task: &RunTask) {
        let Some(before) = self.0 else { return };
        let after = Snapshot::take(&task.submission.spec.cwd, &task.submission.options.env).await;
        let is_news =
            |name: &String| task.submission.spec.assignment.is_none() || !Assignment::is_record(name.as_ref());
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
        task.progress.lock().warn(&warning);
    }
}
