//! Starts the runs of a request, and waits for their results unless they are to work in the background.

use crate::engine::Mark;
use crate::plan::{self, Call, NextStep, Origin, RunRequest};
use crate::render::{self, Reply};
use crate::run::{Refusal, limits};

pub async fn start(call: &Call, request: RunRequest, origin: Origin) -> Result<Reply, Refusal> {
    let is_background = origin.is_background(call, &request);
    let plans = match plan::next_step(call, request, &origin).await? {
        NextStep::Steered(id, how) => return Ok(Reply::steered(id, how)),
        NextStep::Start(plans) => plans,
    };
    let labels: Vec<_> = plans.iter().map(|plan| plan.spec.label()).collect();
    let submitted = call.engine.submit(&call.caller, plans).await?;
    let keys: Vec<_> = submitted.iter().map(|one| one.key.clone()).collect();
    if !is_background && let Some(runs) = call.engine.wait(submitted, &call.cancellation.token).await {
        return Ok(render::results(&runs, limits::RESULT_CHARS.min(limits::WAKE_UP_CHARS / runs.len())));
    }
    let names: Vec<_> = keys.iter().zip(labels).map(|(key, label)| format!("{} ({label})", key.id)).collect();
    let advice = if origin.is_person() { "" } else { "; don't poll or wait" };
    let reply = Reply::saying(format!("Started {} in the background.", names.join(", ")));
    let reply = reply.telling_model(&format!(" The result will arrive as a message{advice}."));
    let ids: Vec<_> = keys.iter().map(|key| key.id).collect();
    let marks = keys.into_iter().map(|key| Mark::Started { key }).collect();
    Ok(reply.marked(Mark::Several { marks }).with("id", ids[0]).with("ids", ids))
}
