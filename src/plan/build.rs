//! The one way from a request to the plans of its runs.

use super::call::Call;
use super::context::PlanContext;
use super::request::{Origin, RunRequest};
use super::{continuation, on_harness, on_pi};
use crate::engine::RunPlan;
use crate::run::Refusal;

/// One plan, or one for each member of a fan-out. It may ask the user for trust and for consent, and starts nothing.
pub async fn build(call: &Call, request: RunRequest, origin: &Origin) -> Result<Vec<RunPlan>, Refusal> {
    let request = request.without_blanks();
    let building = Box::pin(async {
        match origin {
            Origin::Subagent { fork } => Ok(vec![on_pi::subagent(call, request, fork.clone())?]),
            Origin::FollowUp(ended) if ended.spec.is_subagent() => {
                Ok(vec![on_pi::subagent_again(call, ended, &request.task)?])
            }
            Origin::FollowUp(ended) => {
                let request = continuation::request_again(ended, request.task)?;
                on_harness::plans(&PlanContext::open(call).await?, &request, origin).await
            }
            Origin::Controller(task) => match &task.process {
                Some(process) => Ok(vec![on_pi::agent_process(call, request, task, process.clone())?]),
                // It uses no template, so it asks for no trust in them.
                None => on_harness::plans(&PlanContext::new(call, call.settings()?), &request, origin).await,
            },
            Origin::Model | Origin::Person { .. } | Origin::Rerun { .. } => {
                on_harness::plans(&PlanContext::open(call).await?, &request, origin).await
            }
        }
    });
    match origin {
        // A dispatch may follow from a change to the tracker that has been made already.
        Origin::Controller(_) => building.await,
        _ => call.cancellation.interrupts(building).await,
    }
}
