//! The `subagent*` entry point: background pi sessions that report back as messages.

mod texts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
pub use texts::{COMMAND_NAME, MESSAGE_TYPE, command, elsewhere, messaged, report, tools};
use ts_rs::TS;

use crate::engine::{self, Caller, Delivery, Engine, Mark, Report, Stopped, Submission, Worker, WorkerOptions};
use crate::run::{Finished, Refusal, RunSpec, Status, WorkerKind, limits};
use crate::store::settings::Settings;

#[derive(Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct SubagentRequest {
    task: String,
    /// `provider/id`, or a part of an id or a name.
    model: Option<String>,
    thinking: Option<String>,
    worktree: Option<bool>,
    /// The entry of the caller's conversation up to which the subagent gets a copy.
    fork_at: Option<String>,
}

pub fn start(engine: &Arc<Engine>, caller: &Caller, request: SubagentRequest) -> Result<Report, Refusal> {
    let models = caller.models.as_ref().filter(|_| caller.session.is_some());
    let models = models.ok_or_else(|| Refusal::unavailable("Subagents need an attached pi session."))?;
    Refusal::check_prompt("task", &request.task)?;
    let thinking = engine::thinking_level(request.thinking.as_deref())?.or_else(|| models.thinking.clone());
    let model = models.resolve(request.model.as_deref())?;
    let settings = engine.settings()?;
    let isolation = (request.worktree == Some(true)).then(|| engine.new_worktree(caller)).transpose()?;

    let is_fork = request.fork_at.is_some();
    let spec = RunSpec::new(WorkerKind::Subagent { fork: request.fork_at }, request.task, caller.cwd.clone());
    let spec = RunSpec { model: Some(model.clone()), thinking, budget_usd: settings.subagents.max_budget_usd, ..spec };
    let spec = engine::isolated(spec, isolation);
    let parts =
        [is_fork.then(|| texts::FORK_NOTICE.to_owned()), engine::isolation_notice(&spec), Some(spec.task.clone())];
    let submission = Submission {
        prompt: parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n").into(),
        spec: spec.into(),
        options: options(engine, caller, &settings),
        delivery: Delivery::Wake,
        notes: Vec::new(),
    };
    let submitted = engine.submit(caller, vec![submission])?.remove(0);
    let (id, status) = (submitted.key.id, if submitted.is_queued { Status::Queued } else { Status::Running });
    let text = texts::started(id, &model, submitted.is_queued, &new_warnings(caller, settings));
    Ok(Report::saying(text, Some(Mark::Started { key: submitted.key }))
        .with("id", id)
        .with("status", status)
        .with("model", model))
}

pub fn list(engine: &Engine, session: &str) -> Report {
    texts::list(&engine.runs(session))
}

/// The next attempt of an ended subagent.
pub fn continued(engine: &Engine, caller: &Caller, ended: &Finished, message: &str) -> Result<Submission, Refusal> {
    let session = ended.outcome.snapshot.session_id.as_ref().or(ended.spec.resume.as_ref());
    // pi would silently open an empty session in its place.
    if let Some(file) = session.filter(|file| !std::path::Path::new(file).exists()) {
        return Err(Refusal::unavailable(format!("Its history is gone: {file} does not exist. Start a new subagent.")));
    }
    let settings = engine.settings()?;
    let mut submission = Submission::continuing(ended, message, options(engine, caller, &settings));
    if session.is_none() && matches!(ended.spec.worker, WorkerKind::Subagent { fork: Some(_) }) {
        submission.prompt = format!("{}\n\n{}", texts::FORK_NOTICE, submission.prompt).into();
    }
    Arc::make_mut(&mut submission.spec).budget_usd = settings.subagents.max_budget_usd;
    Ok(submission)
}

/// A stop by the tool sends no result message; a stop by the user posts the partial output without starting a turn.
pub async fn stop(
    engine: &Engine,
    session: &str,
    id: &str,
    by_user: bool,
    report: fn(&Finished, usize) -> Report,
) -> Report {
    let (cause, delivery) = match by_user {
        true => ("Stopped by the user.", Delivery::Quiet),
        false => ("Stopped by subagent_stop.", Delivery::Caller),
    };
    match engine.stop(session, id, cause, delivery).await {
        // No message will bring its result: it ended before the stop took hold, or it has more to tell.
        Ok(Stopped::Now { finished, is_ours: true })
            if finished.outcome.status() != Status::Stopped || has_more_to_tell(&finished) =>
        {
            Report { is_error: false, ..report(&finished, limits::RESULT_CHARS) }
        }
        Ok(Stopped::Now { finished, is_ours }) => {
            Report::saying(texts::stopped(&finished), is_ours.then(|| Mark::Result { key: finished.key.clone() }))
                .with("id", finished.key.id)
                .with("status", finished.outcome.status())
        }
        Ok(Stopped::Already(finished)) => {
            Report::saying(format!("{} already {}.", finished.key.id, finished.outcome.status()), None)
                .with("id", finished.key.id)
                .with("status", finished.outcome.status())
        }
        Err(refusal) => refusal.into(),
    }
}

fn has_more_to_tell(Finished { spec, outcome, .. }: &Finished) -> bool {
    !spec.is_subagent() || spec.isolation.is_some() || !outcome.snapshot.warnings.is_empty()
}

fn options(engine: &Engine, caller: &Caller, settings: &Settings) -> WorkerOptions {
    WorkerOptions::new(caller, settings, Worker::Subagent, engine.trust_decision(caller) == Some(true))
}

/// They are given once per process, so that they do not fill the parent's context.
fn new_warnings(caller: &Caller, settings: Settings) -> Vec<String> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let warnings: Vec<_> = settings.warnings.into_iter().chain(engine::pi_runs_at_once(&caller.env).err()).collect();
    if warnings.is_empty() || HAS_WARNED.swap(true, Ordering::Relaxed) { Vec::new() } else { warnings }
}
