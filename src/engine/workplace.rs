//! What surrounds a worker's work: the worktree that it works in, the watch on an unverified read-only run, and `verify`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Submission;
use super::progress::Progress;
use super::run_task::{Control, RunTask};
use super::worker::CHILD_MARKER;
use crate::run::{Assignment, Check, Ending, Permission, RunId, limits, text};
use crate::workspace::inventory::Snapshot;
use crate::workspace::verify;
use crate::workspace::worktree::Worktree;

const PURPOSE_CHARS: usize = 80;

pub async fn enter(
    id: RunId,
    submission: Submission,
    progress: Arc<Mutex<Progress>>,
) -> Result<Option<Worktree>, String> {
    let Submission { spec, options, .. } = submission;
    let Some(isolation) = &spec.isolation else { return Ok(None) };
    progress.lock().chore = Some("copying the project");
    let purpose = format!("{id} {}: {}", spec.label(), text::one_line(&spec.task, PURPOSE_CHARS));
    let entered = Worktree::enter(isolation, &options.env, &options.worktree_include, purpose).await;
    progress.lock().chore = None;
    entered.map(Some).map_err(|cause| format!("Cannot prepare the worktree: {cause}."))
}

/// After a stop during [`enter`].
pub async fn turn_back(Submission { spec, options, .. }: &Submission) {
    if let Some(isolation) = &spec.isolation {
        Worktree::remove_if_unfinished(isolation, &options.env).await;
    }
}

/// Runs `verify`, and takes stock of the worktree. One that is unchanged is removed.
pub async fn leave(task: &mut RunTask, worktree: Option<Worktree>, ending: &Ending) {
    let script = task.submission.spec.verify.clone();
    let Some(worktree) = worktree else { return check(task, script, ending).await };
    task.progress.lock().chore = Some("collecting changes");
    let changes = match worktree.changes().await {
        Ok(changes) if script.is_some() => worktree.begin_check().await.map(|()| changes),
        changes => changes,
    };
    task.progress.lock().standing.changes = changes.clone().ok();
    check(task, script, ending).await;
    let stock = async {
        match changes? {
            changes if changes.file_count == 0 && changes.ignored.is_empty() => worktree.remove().await,
            _ => worktree.undo_check().await,
        }
    };
    if let Err(cause) = stock.await {
        let place = task.submission.spec.cwd.display();
        task.progress.lock().warn(&format!("Cannot take stock of the worktree: {cause}. Its files are in {place}."));
    }
}

async fn check(task: &mut RunTask, script: Option<String>, ending: &Ending) {
    let Some(script) = script else { return };
    let spec = task.submission.spec.clone();
    let is_stopping = task.progress.lock().is_stopping;
    let check = if spec.permission() == Some(Permission::Readonly) {
        Check::Skipped { why: "the run is read-only".into() }
    } else if *ending != Ending::Completed || is_stopping {
        Check::Skipped { why: "the run did not finish".into() }
    } else {
        task.progress.lock().chore = Some("verifying");
        task.engine.mark_changed(&task.key);
        // The answer is whole, and must outlast a crash during a long check.
        let standing = task.progress.lock().snapshot(limits::RESULT_CHARS);
        task.engine.checkpoint(&task.key, &spec, standing);
        let mut env = task.submission.options.env.clone();
        env.insert(CHILD_MARKER.into(), task.key.id.to_string());
        let stopped = async {
            while let Some(Control::Steer(message)) = task.controls.recv().await {
                task.unread.push(message);
            }
            task.progress.lock().is_stopping = true;
            "it was stopped".to_owned()
        };
        verify::run(&script, &spec.cwd, env, limits::VERIFY_TIMEOUT, stopped).await
    };
    task.progress.lock().standing.check = Some(check);
}

/// The workspace before a read-only run whose harness has not been shown to keep that promise.
pub struct Watch(Option<Result<Snapshot, String>>);

impl Watch {
    pub async fn begin(Submission { spec, options, .. }: &Submission) -> Self {
        let is_verified = options.cli.as_ref().is_none_or(|cli| cli.kind.is_verified) && spec.native_mode().is_none();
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
