//! The `subagent*` front door: background pi sessions that report back as messages.

mod model;
mod texts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
pub use texts::{MESSAGE_TYPE, elsewhere, report, tools};
use ts_rs::TS;

use self::model::ModelChoice;
use crate::engine::{Caller, Delivery, Engine, Mark, Messaged, Report, Stopped, Submission, WorkerOptions};
use crate::run::{Env, Finished, Refusal, RunSpec, Status, WorkerKind, limits};

/// The second is the name in the predecessor's first releases.
const CONCURRENCY_VARIABLES: [&str; 2] = ["PI_SIDEKICKS_CONCURRENCY", "PI_SIDE_AGENTS_CONCURRENCY"];

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum SubagentRequest {
    Start {
        task: String,
        #[serde(flatten)]
        choice: ModelChoice,
    },
    Message {
        id: String,
        message: String,
    },
    List,
}

pub fn handle(engine: &Arc<Engine>, caller: &Caller, request: SubagentRequest) -> Report {
    let handled = match (&caller.session, request) {
        (None, _) => Err(Refusal::unavailable("Subagents need an attached pi session.")),
        (_, SubagentRequest::Start { task, choice }) => start(engine, caller, task, choice),
        (_, SubagentRequest::Message { id, message }) => send(engine, caller, &id, &message),
        (Some(session), SubagentRequest::List) => Ok(Report::saying(texts::list(&engine.runs(session)), None)),
    };
    handled.unwrap_or_else(Report::from)
}

fn start(engine: &Arc<Engine>, caller: &Caller, task: String, choice: ModelChoice) -> Result<Report, Refusal> {
    Refusal::check_prompt("task", &task)?;
    let (model, thinking) = choice.resolve()?;
    let (options, warnings) = options(engine, caller)?;
    let prompt = task.as_str().into();
    let spec = RunSpec {
        worker: WorkerKind::Sidekick { thinking },
        task,
        cwd: caller.cwd.clone(),
        model: Some(model.clone()),
        resume: None,
        budget_usd: None,
        timeout_ms: None,
    };
    let submission = Submission { spec: spec.into(), prompt, options, delivery: Delivery::Wake, notes: Vec::new() };
    let submitted = engine.submit(caller, submission)?;
    let text = texts::started(submitted.key.id, &model, submitted.is_queued, &warnings);
    Ok(Report::saying(text, Some(Mark::Started { key: submitted.key })))
}

fn send(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<Report, Refusal> {
    Refusal::check_prompt("message", message)?;
    let (id, messaged) = engine.message(caller, id, message, options(engine, caller)?.0, can_take_a_message)?;
    Ok(match messaged {
        Messaged::Steered => Report::saying(format!("{id} steered."), None),
        Messaged::Queued => Report::saying(format!("{id} queued."), None),
        Messaged::Continued(key) => Report::saying(format!("{id} continued."), Some(Mark::Started { key })),
    })
}

fn can_take_a_message(spec: &RunSpec, ended: Option<&Finished>) -> Result<(), Refusal> {
    let session = ended.and_then(|finished| finished.outcome.standing.session_id.as_ref().or(spec.resume.as_ref()));
    match (spec.is_sidekick(), session) {
        // pi would silently open an empty session in its place.
        (true, Some(file)) if !std::path::Path::new(file).exists() => {
            Err(Refusal::unavailable(format!("Its history is gone: {file} does not exist. Start a new subagent.")))
        }
        (true, _) => Ok(()),
        (false, Some(id)) => {
            Err(Refusal::invalid(format!("That is a harness run. Continue it with delegate and sessionId {id}.")))
        }
        (false, None) => {
            Err(Refusal::invalid("That is a harness run. Continue it with delegate and the session id in its result."))
        }
    }
}

/// A stop by the tool sends no result message; a stop by the user posts the partial output without starting a turn.
pub async fn stop(engine: Arc<Engine>, session: String, id: String, by_user: bool) -> Report {
    let (cause, delivery) = match by_user {
        true => ("Stopped by the user.", Delivery::Quiet),
        false => ("Stopped by subagent_stop.", Delivery::Caller),
    };
    match engine.stop(&session, &id, cause, delivery).await {
        // It ended by itself before the stop took hold, and no message will bring its result.
        Ok(Stopped::Now { finished, is_ours: true }) if finished.outcome.status() != Status::Stopped => {
            Report { is_error: false, ..report(&finished, limits::RESULT_CHARS) }
        }
        Ok(Stopped::Now { finished, is_ours }) => {
            Report::saying(texts::stopped(&finished), is_ours.then(|| Mark::Result { key: finished.key.clone() }))
        }
        Ok(Stopped::Already(finished)) => {
            Report::saying(format!("{} already {}.", finished.key.id, finished.outcome.status()), None)
        }
        Err(refusal) => refusal.into(),
    }
}

/// With warnings, which are given once per process so that they do not fill the parent's context.
fn options(engine: &Engine, caller: &Caller) -> Result<(WorkerOptions, Vec<String>), Refusal> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let settings = engine.settings()?;
    let mut warnings = settings.warnings;
    let at_once = concurrency(&caller.env).unwrap_or_else(|warning| {
        warnings.push(warning);
        limits::SIDEKICKS_AT_ONCE
    });
    if !warnings.is_empty() && HAS_WARNED.swap(true, Ordering::Relaxed) {
        warnings.clear();
    }
    let options = WorkerOptions {
        at_once: Some(at_once),
        loads_project_config: engine.trust_decision(caller) == Some(true),
        excluded_extensions: settings.excluded_extensions,
        ..WorkerOptions::default()
    };
    Ok((options, warnings))
}

fn concurrency(env: &Env) -> Result<usize, String> {
    let set =
        CONCURRENCY_VARIABLES.iter().find_map(|name| Some((name, env.get(*name).filter(|value| !value.is_empty())?)));
    let Some((name, value)) = set else { return Ok(limits::SIDEKICKS_AT_ONCE) };
    value.trim().parse().ok().filter(|limit| *limit > 0).ok_or_else(|| {
        format!(
            "{name}={value:?} is not a whole number above 0, so {} subagents run at once.",
            limits::SIDEKICKS_AT_ONCE
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_concurrency_warns() {
        let with = |value: &str| concurrency(&Env::from([("PI_SIDEKICKS_CONCURRENCY".into(), value.into())]));
        assert_eq!([with(" 3"), with("")], [Ok(3), Ok(10)]);
        assert!(["0", "-1", "2.5", "many"].iter().all(|value| with(value).unwrap_err().contains("so 10 subagents")));
    }
}
