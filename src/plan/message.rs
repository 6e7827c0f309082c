//! A message to a run of any kind: it steers a live one, and continues an ended one.

use std::sync::Arc;

use super::build::build;
use super::call::Call;
use super::consent;
use super::handover::Handover;
use super::request::{Origin, RunRequest};
use crate::engine::{RunPlan, Steered};
use crate::run::{Refusal, RunId, RunKey, RunSpec};

pub enum Messaged {
    Steered(RunId, Steered),
    Continued(RunKey),
}

pub enum NextStep {
    Steered(RunId, Steered),
    Start(Vec<RunPlan>),
}

pub async fn message(call: &Call, id: &str, message: &str) -> Result<Messaged, Refusal> {
    Ok(match steer_or_plan(call, id, message).await? {
        NextStep::Steered(id, how) => Messaged::Steered(id, how),
        NextStep::Start(plans) => Messaged::Continued(call.engine.submit(&call.caller, plans).await?.remove(0).key),
    })
}

async fn steer_or_plan(call: &Call, id: &str, message: &str) -> Result<NextStep, Refusal> {
    let (engine, session) = (&call.engine, call.session());
    consent::for_message(call, id, &engine.find(session, id).await?.0, message).await?;
    loop {
        if let Some((id, how)) = engine.steer(session, id, message).await? {
            return Ok(NextStep::Steered(id, how));
        }
        // Another message may have continued it just now.
        let Some(ended) = engine.find(session, id).await?.1 else { continue };
        let request = RunRequest { task: message.to_owned(), ..RunRequest::default() };
        return build(call, request, &Origin::FollowUp(ended)).await.map(NextStep::Start);
    }
}

/// As [`build`], for a request whose `sessionId` may be the id of a live run or of a subagent. To those it is a message.
pub async fn next_step(call: &Call, request: RunRequest, origin: &Origin) -> Result<NextStep, Refusal> {
    let request = request.tidied()?;
    let id = request.session_id.clone().unwrap_or_default();
    let spec = match call.engine.find(call.session(), &id).await {
        Ok((spec, _)) if spec.assignment.is_some() => {
            return Err(Refusal::invalid(format!("{id} works on a controller's task. Send it a message instead.")));
        }
        Ok((spec, ended)) if spec.is_subagent() || ended.is_none() => spec,
        _ => return build(call, request, origin).await.map(NextStep::Start),
    };
    check_only_a_message(&id, &spec, &request, origin)?;
    let message = Handover::of(call, request.from.as_deref()).await?.before(call, &spec, &request.task).await?;
    let mut step = steer_or_plan(call, &id, &message).await?;
    if let NextStep::Start(plans) = &mut step {
        plans[0].delivery = origin.delivery(call, &request);
        Arc::make_mut(&mut plans[0].spec).asked.by_person = origin.is_person();
    }
    Ok(step)
}

/// A limit or a check that came with the message would be dropped.
pub fn check_only_a_message(id: &str, spec: &RunSpec, request: &RunRequest, origin: &Origin) -> Result<(), Refusal> {
    let RunRequest { task, from, title, session_id, background, harness, .. } = request.clone();
    let harness = harness.filter(|name| Some(name.as_str()) == spec.harness());
    let from = from.filter(|_| spec.assignment.is_none());
    if *request != (RunRequest { task, from, title, session_id, background, harness, ..RunRequest::default() })
        || origin.verify().is_some()
    {
        return Err(Refusal::invalid(format!(
            "{id} goes on as it was started, so it takes only a message. Leave out the rest."
        )));
    }
    Refusal::check_prompt("message", &request.task)
}
