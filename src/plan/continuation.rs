//! The next attempt of an ended run. It keeps the run's id, folder, model and tier.

use super::request::RunRequest;
use super::rounds;
use crate::engine::{Delivery, RunPlan};
use crate::run::{Asked, Finished, Permission, Refusal, RunSpec};
use crate::worker::framed;

pub fn next_spec(ended: &Finished, message: &str) -> RunSpec {
    let task = match ended.outcome.snapshot.session_id {
        Some(_) => message.to_owned(),
        // A worker that never began has not seen its last task.
        None => format!("{}\n\n{message}", ended.spec.task),
    };
    let asked =
        Asked { by_person: ended.spec.asked.by_person && !ended.spec.is_subagent(), ..ended.spec.asked.clone() };
    RunSpec {
        task,
        asked,
        title: Some(ended.spec.title()),
        resume: ended.session_id().cloned(),
        fanout: None,
        rounds: ended.spec.rounds.clone().map(|rounds| rounds::after(ended, rounds)),
        ..(*ended.spec).clone()
    }
}

/// For messages that were sent to a live attempt, with any consent that they needed, and that its worker did not read.
pub fn after_unread(plan: &RunPlan, ended: &Finished, messages: &str) -> RunPlan {
    let spec = next_spec(ended, messages);
    let prompt = if spec.is_subagent() { spec.task.clone() } else { framed(&spec.task) };
    let with_messages = |fallback: RunPlan| {
        let is_in_session = fallback.spec.harness() == spec.harness();
        let (task, resume) = (spec.task.clone(), spec.resume.clone().filter(|_| is_in_session));
        RunPlan {
            prompt: if is_in_session { prompt.clone() } else { format!("{}\n\n{prompt}", fallback.prompt) },
            spec: RunSpec { task, resume, fanout: None, ..(*fallback.spec).clone() }.into(),
            ..fallback
        }
    };
    RunPlan {
        fallbacks: plan.fallbacks.iter().cloned().map(|fallback| fallback.map(with_messages)).collect(),
        prompt,
        spec: spec.into(),
        delivery: Delivery::Wake,
        continues: Some(ended.key.id),
        notes: Vec::new(),
        template_notes: Vec::new(),
        ..plan.clone()
    }
}

/// A harness run goes on as a request to resume its session, so that today's settings and template apply.
pub fn request_again(ended: &Finished, message: String) -> Result<RunRequest, Refusal> {
    let session = ended.session_id().ok_or_else(|| {
        Refusal::unavailable(format!("{} left no session to continue. Start a new run with delegate.", ended.key.id))
    })?;
    Ok(RunRequest {
        task: message,
        harness: ended.spec.harness().map(String::from),
        mode: ended.spec.mode().map(String::from),
        title: Some(ended.spec.title()),
        session_id: Some(session.clone()),
        as_subagent: ended.spec.asked.as_subagent,
        allow_dangerous: Some(ended.spec.permission() == Some(Permission::Danger)),
        ..RunRequest::default()
    })
}
