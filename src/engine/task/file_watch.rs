//! Which files of its folder changed during a run. A run that can write there says so in its result, and a read-only
//! one is checked if its harness has not been shown to keep that promise.

use std::collections::BTreeSet;
use std::path::Path;

use tokio::sync::Mutex;

use crate::engine::progress::Progress;
use crate::engine::run_plan::RunPlan;
use crate::run::{Assignment, Env, Hold, InPlace, text};
use crate::workspace::inventory::Snapshot;
use crate::workspace::{self, reach};

#[derive(Default)]
pub struct FileWatch(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    /// Taken anew for each round, so that what `verify` writes between two does not count.
    before: Option<Result<Snapshot, String>>,
    changed: BTreeSet<String>,
}

fn is_watched(RunPlan { spec, worker, .. }: &RunPlan) -> bool {
    let is_verified = worker.cli().is_none_or(|cli| cli.kind.is_verified) && spec.native_mode().is_none();
    if spec.is_read_only() { !is_verified && spec.host.is_none() } else { spec.isolation.is_none() }
}

impl FileWatch {
    /// Call before the worker can first write. Further calls in the same round do nothing.
    pub async fn begin(&self, plan: &RunPlan, env: &Env) {
        let mut watched = self.0.lock().await;
        if is_watched(plan) && watched.before.is_none() {
            watched.before = Some(Snapshot::take(&plan.spec.cwd, env).await);
        }
    }

    /// Ends the round, and returns what has changed in any. `None` if the run is not watched.
    pub async fn changed(&self, plan: &RunPlan, env: &Env) -> Option<Result<Vec<String>, String>> {
        let mut watched = self.0.lock().await;
        let in_round = match watched.before.take() {
            None => is_watched(plan).then(|| Ok(Vec::new()))?,
            Some(Err(cause)) => Err(cause),
            Some(Ok(before)) => Snapshot::take(&plan.spec.cwd, env).await.map(|after| before.differences(&after)),
        };
        let is_news = |name: &String| plan.spec.assignment.is_none() || !Assignment::is_record(name.as_ref());
        Some(in_round.map(|names| {
            watched.changed.extend(names.into_iter().filter(is_news));
            watched.changed.iter().cloned().collect()
        }))
    }

    /// Those that have changed in the rounds that are over, relative to the project's root and without git's own.
    pub async fn files(&self) -> Vec<String> {
        self.0.lock().await.changed.iter().filter(|name| !Path::new(name).starts_with(".git")).cloned().collect()
    }
}

pub fn report(RunPlan { spec, .. }: &RunPlan, changed: Result<Vec<String>, String>, progress: &mut Progress) {
    match (changed, spec.is_read_only()) {
        (Ok(changed), true) if changed.is_empty() => {}
        (Ok(changed), true) => progress.warn(&format!(
            "FILES CHANGED during this read-only run, by it or by something else: {}",
            text::listed(&changed, changed.len())
        )),
        (Err(cause), true) => {
            progress.warn(&format!("Whether this read-only run changed files could not be checked: {cause}."))
        }
        (Err(cause), false) => progress.note(&format!("Which files this run changed could not be checked: {cause}.")),
        (Ok(changed), false) => {
            let of_git = [".git/config", ".git/commondir", ".git/hooks"];
            let is_setting = |name: &&String| of_git.iter().any(|setting| Path::new(name).starts_with(setting));
            let settings: Vec<_> = changed.iter().filter(is_setting).cloned().collect();
            if !settings.is_empty() && progress.snapshot.hold.and_then(Hold::sandbox).is_some() {
                let files = text::listed(&settings, settings.len());
                progress.warn(&format!("Files that make git run commands changed during this run: {files}. Look at them before you use git."));
            }
            let root = reach::resolved(workspace::root(&spec.cwd)).unwrap_or_default();
            let shown = |file: &Path| file.strip_prefix(&root).unwrap_or(file).display().to_string();
            let edited: BTreeSet<_> = progress.own_edits.iter().map(|file| shown(file)).collect();
            let other = changed
                .into_iter()
                .filter(|name| !edited.contains(name) && !Path::new(name).starts_with(".git"))
                .collect();
            progress.snapshot.in_place = Some(InPlace { other, edited: edited.into_iter().collect() });
        }
    }
}
