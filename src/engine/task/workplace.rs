//! What comes before and after a worker's work: its worktree, `setup` and `verify`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::engine::run_plan::RunPlan;
use crate::run::{Assignment, Changes, Check, Env, Listed, limits};
use crate::store::settings::OnLimit;
use crate::worker::CHILD_MARKER;
use crate::worker::remote::{Host, Purpose, Site};
use crate::workspace::verify;
use crate::workspace::worktree::{self, CopyProgress, Wanted, Worktree, Worktrees};

const COPY_PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub enum Workplace {
    Project,
    /// With the time at which the run entered it, or was last inspected.
    OwnCopy(Box<Worktree>, SystemTime),
    /// Another run's, which stays as it is for as long as this is held.
    BorrowedCopy(Box<Worktree>),
}

impl Workplace {
    /// What has happened since the run's last attempt.
    pub fn news(&self, attempt: &Attempt) -> Vec<String> {
        let worktree = if let Self::OwnCopy(worktree, _) = self { Some(worktree) } else { None };
        let check = worktree.and_then(|worktree| worktree.last_check()).or_else(|| attempt.open_fault.clone());
        let of_copy = worktree.iter().flat_map(|copy| [copy.news_for_run(), copy.record().setup_failure.clone()]);
        check.into_iter().chain(of_copy.flatten()).collect()
    }

    /// Collects the worktree's changes, and runs `verify`. `stopped` ends the check. It is absent for a run that did
    /// not finish, which is not checked.
    pub async fn inspect(&mut self, attempt: &Attempt, stopped: Option<&CancellationToken>) {
        if let Some(site) = attempt.site.get() {
            site.settle().await.inspect(|warning| attempt.progress().warn(warning));
        }
        let Self::OwnCopy(worktree, since) = self else { return check(attempt, stopped, None).await };
        let since = std::mem::replace(since, SystemTime::now());
        if let Err(cause) = inspect_worktree(attempt, worktree, since, stopped).await {
            warn_of_worktree(attempt, cause);
        }
    }

    /// A worktree that holds no work is removed.
    pub async fn leave(self, attempt: &Attempt) {
        let closing = async {
            if let Some(site) = attempt.site.get() {
                site.close().await;
            }
        };
        tokio::join!(closing, self.remove_if_empty(attempt));
    }

    async fn remove_if_empty(self, attempt: &Attempt) {
        let is_empty = attempt.progress().snapshot.changes.as_ref().is_some_and(Changes::is_empty);
        if let Self::OwnCopy(worktree, _) = self
            && is_empty
            && let Err(cause) = worktree.remove().await
        {
            warn_of_worktree(attempt, cause);
        }
    }
}

fn worktrees(Attempt { services, plan, .. }: &Attempt) -> Worktrees {
    Worktrees::new(&services.home, plan.spec.origin(), &plan.env)
}

pub async fn enter(attempt: &Attempt) -> Result<Workplace, String> {
    let RunPlan { spec, settings, env, setup, .. } = &attempt.plan;
    let Some(name) = &spec.host else { return enter_here(attempt).await };
    let (host, began, is_copied) = (Host::named(name, settings, env)?, jiff::Timestamp::now(), AtomicBool::new(false));
    let reaching = async {
        let tell = |why| {
            if is_copied.load(Ordering::Relaxed) {
                attempt.show_step(Some(format!("waiting for {name}: {why}")));
            }
        };
        let mut site = Site::reach(host, longest_stay(&attempt.plan), &tell).await?;
        site.open(&worktrees(attempt), far_folder(attempt)).await.map(|()| site)
    };
    let copying = async {
        let entered = enter_here(attempt).await;
        is_copied.store(true, Ordering::Relaxed);
        attempt.show_step(Some(format!("reaching {name}")));
        entered
    };
    // Not `try_join`: a copy must not be removed while threads still write in it.
    let (site, workplace) = tokio::join!(reaching, copying);
    let (mut site, workplace) = (site?, workplace?);
    let (Workplace::OwnCopy(copy, _) | Workplace::BorrowedCopy(copy)) = &workplace else {
        return Err("A run on a host needs a worktree.".into());
    };
    attempt.show_step(Some(format!("sending the project to {name}")));
    site.fill(copy, copy.record().created >= began).await?;
    if !spec.is_read_only() {
        site.return_files_to(copy).await?;
    }
    if let Some(script) = setup {
        attempt.show_step(Some(format!("setting up on {name}")));
        site.set_up(script, &spec.cwd).await?;
    }
    attempt.show_step(None);
    let _ = attempt.site.set(site);
    Ok(workplace)
}

/// Several runs can read in one copy at the same time, and each needs a folder of its own on the host.
fn far_folder(Attempt { plan, key, .. }: &Attempt) -> String {
    let copy = plan.spec.isolation.as_ref().map(|copy| worktree::name(&copy.folder)).unwrap_or_default();
    if plan.spec.own_copy().is_some() { copy } else { format!("{copy}-{}", key.id) }
}

/// With time for each round's work, check and review, and for waiting out usage limits.
fn longest_stay(RunPlan { spec, settings, .. }: &RunPlan) -> Duration {
    let waits = if settings.on_limit == Some(OnLimit::Wait) { limits::LIMIT_WAIT } else { Duration::ZERO };
    let round =
        Duration::from_millis(spec.timeout_ms.unwrap_or_default()) + limits::VERIFY_TIMEOUT + limits::READ_ONLY_TIMEOUT;
    round
        .saturating_mul(spec.rounds.as_ref().map_or(1, |rounds| rounds.most))
        .saturating_add(limits::SETUP_TIMEOUT + waits)
}

async fn enter_here(attempt: &Attempt) -> Result<Workplace, String> {
    let (project, key, RunPlan { spec, settings, .. }) = (worktrees(attempt), &attempt.key, &attempt.plan);
    let Some(isolation) = &spec.isolation else { return Ok(Workplace::Project) };
    let failed = |cause| format!("Cannot prepare the worktree: {cause}.");
    if isolation.is_borrowed {
        return project.borrow(&isolation.folder).map(|copy| Workplace::BorrowedCopy(copy.into())).map_err(failed);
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
            host: None,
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
    if !spec.is_read_only() {
        if let Some(host) = worktree.record().host.as_ref().filter(|_| spec.host.is_none()) {
            return Err(format!(
                "Its copy holds work from {host}, which is not run on this machine until you apply it. Go on with an agent on {host}."
            ));
        }
        worktree.note_host(spec.host.clone()).map_err(failed)?;
    }
    if spec.host.is_none() {
        set_up(attempt, &mut worktree, std::future::pending()).await.map_err(failed)?;
    }
    attempt.show_step(None);
    Ok(Workplace::OwnCopy(worktree.into(), began))
}

/// Runs the project's `setup` if it is due. Returns the failure of a repeat, as a check.
async fn set_up(
    attempt: &Attempt,
    worktree: &mut Worktree,
    stopped: impl Future<Output = String>,
) -> Result<Option<Check>, String> {
    let Some(script) = attempt.plan.setup.as_ref().filter(|_| !worktree.is_set_up()) else { return Ok(None) };
    attempt.show_step(Some("setting up the copy".into()));
    let cwd = &attempt.plan.spec.cwd;
    worktree.set_up(verify::run(script, cwd, command_env(attempt), limits::SETUP_TIMEOUT, stopped)).await
}

fn stop_of(token: &CancellationToken) -> impl Future<Output = String> {
    token.cancelled().map(|()| "it was stopped".to_owned())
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

async fn inspect_worktree(
    attempt: &Attempt,
    worktree: &mut Worktree,
    since: SystemTime,
    stopped: Option<&CancellationToken>,
) -> Result<(), String> {
    // The run may have resolved the conflicts that held a repeat back, or mended what made it fail.
    let failed_setup = match stopped.filter(|_| attempt.site.get().is_none()) {
        Some(stopped) if attempt.plan.setup.is_some() && !worktree.is_set_up() => {
            // The answer is whole, and must outlast a crash during a long command.
            attempt.checkpoint(limits::RESULT_CHARS).await;
            let ended = set_up(attempt, worktree, stop_of(stopped)).await;
            ended.unwrap_or_else(|why| Some(Check::Unfinished { why, output_tail: String::new() }))
        }
        _ => None,
    };
    if let Some(failed) = failed_setup.as_ref().filter(|_| attempt.plan.spec.verify.is_none()) {
        attempt.progress().warn(&format!("The setup command fails now: {}", failed.gist().join(" ")));
    }
    attempt.show_step(Some("collecting changes".into()));
    // A command on a host cannot reach the project.
    let in_project =
        async { if attempt.site.get().is_some() { Ok(Vec::new()) } else { worktree.project_changes(since).await } };
    let (changes, in_project) = tokio::join!(worktree.changes(), in_project);
    note_project_changes(attempt, in_project, since);
    attempt.progress().snapshot.changes = changes.clone().ok();
    let prepared = match changes {
        Ok(_) if attempt.plan.spec.verify.is_some() && attempt.site.get().is_none() => worktree.begin_check().await,
        changes => changes.map(drop),
    };
    worktree.during_check(check(attempt, stopped, failed_setup)).await;
    prepared?;
    let verdict = attempt.progress().snapshot.check.clone().filter(|check| !matches!(check, Check::Skipped { .. }));
    verdict.iter().try_for_each(|check| worktree.note_verdict(check))?;
    if attempt.progress().snapshot.turns > 0 {
        worktree.forget_news()?;
    }
    worktree.revert_check().await
}

fn warn_of_worktree(attempt: &Attempt, cause: String) {
    let place = attempt.plan.spec.cwd.display();
    attempt.progress().warn(&format!("Cannot take stock of the worktree: {cause}. Its files are in {place}."));
}

fn note_project_changes(attempt: &Attempt, changed: Result<Vec<std::path::PathBuf>, String>, since: SystemTime) {
    let note = match changed {
        Ok(changed) => {
            // A controller accepts other tasks all the time, and knows that it has.
            let is_for_controller = attempt.plan.spec.assignment.is_some() && !changed.is_empty();
            let applied = if is_for_controller { worktrees(attempt).applied_since(since) } else { Default::default() };
            let news = changed.iter().filter(|path| !Assignment::is_record(path) && !applied.contains(*path));
            let news: Listed = news.map(|path| path.display().to_string()).collect();
            news.after(
                "While this run worked in its copy, the project itself changed, by its commands or by something else",
            )
        }
        Err(cause) => Some(format!("Whether the project itself changed meanwhile could not be checked: {cause}.")),
    };
    note.iter().for_each(|note| attempt.progress().note(note));
}

async fn check(attempt: &Attempt, stopped: Option<&CancellationToken>, failed_setup: Option<Check>) {
    let spec = &attempt.plan.spec;
    let Some(script) = &spec.verify else { return };
    let has_earlier_work = spec.rounds.as_ref().is_some_and(|rounds| !rounds.earlier_files.is_empty());
    let is_needless = stopped.is_none() || attempt.progress().snapshot.changed_nothing() && !has_earlier_work;
    let waits_for_an_answer = spec.rounds.is_some() && attempt.progress().has_asked;
    if spec.verify_is_default && is_needless && attempt.open_fault.is_none() || waits_for_an_answer {
        return;
    }
    let check = match (stopped, failed_setup) {
        _ if spec.is_read_only() => Check::Skipped { why: "the run is read-only".into() },
        (None, _) => Check::Skipped { why: "the run did not finish".into() },
        (_, Some(failed)) => failed,
        (Some(stopped), None) => {
            attempt.show_step(Some("verifying".into()));
            // The answer is whole, and must outlast a crash during a long check.
            attempt.checkpoint(limits::RESULT_CHARS).await;
            match attempt.site.get() {
                Some(site) => site.run(script, &spec.cwd, Purpose::Verify, stopped.cancelled()).await,
                None => {
                    verify::run(script, &spec.cwd, command_env(attempt), limits::VERIFY_TIMEOUT, stop_of(stopped)).await
                }
            }
        }
    };
    let mut progress = attempt.progress();
    let advice = spec
        .own_copy()
        .filter(|_| spec.host.is_none())
        .and_then(|copy| verify::advice_on_dependencies(&check, &copy.origin, &spec.cwd));
    advice.iter().for_each(|advice| progress.note(advice));
    progress.snapshot.check = Some(check);
}
