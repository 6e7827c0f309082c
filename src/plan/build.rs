//! The one way from a request to the plans of its runs.

use super::call::Call;
use super::context::PlanContext;
use super::request::{Origin, RunRequest};
use super::{continuation, on_harness, on_pi, review};
use crate::engine::RunPlan;
use crate::run::Refusal;

/// One plan, or one for each member of a fan-out. It may ask the user for trust and for consent, and starts nothing.
pub async fn build(call: &Call, request: RunRequest, origin: &Origin) -> Result<Vec<RunPlan>, Refusal> {
    let request = request.tidied()?;
    let building = Box::pin(async {
        let plans = match origin {
            Origin::Subagent { fork } => on_pi::subagent(call, request, fork.clone()).await,
            Origin::FollowUp(ended) if ended.spec.is_subagent() => {
                Ok(vec![on_pi::subagent_again(call, ended, &request.task).await?])
            }
            Origin::FollowUp(ended) => {
                let request = continuation::request_again(ended, request.task)?;
                on_harness::plans(&PlanContext::open(call)?, &request, origin).await
            }
            Origin::Controller(task) if task.process.is_some() => {
                Ok(vec![on_pi::agent_process(call, request, origin, task).await?])
            }
            _ => on_harness::plans(&PlanContext::open(call)?, &request, origin).await,
        };
        let mut whole = Vec::new();
        for plan in plans? {
            whole.push(review::add(call, origin, plan).await?);
        }
        Ok(whole)
    });
    match origin {
        // A dispatch may follow from a change to the tracker that has been made already.
        Origin::Controller(_) => building.await,
        _ => call.cancellation.interrupts(building).await,
    }
}
