//! What joins the entry points: one offer of tools and commands, one way to reach any run, and one mail of results.

mod mail;
mod name_clashes;
mod parameters;
mod registration;

use std::sync::Arc;

pub use mail::{Mail, collect};
pub use name_clashes::{TakenName, warnings};
pub use parameters::{ParameterCheck, check_parameters};
pub use registration::{Catalog, Offer, catalog, complete, offer};

use crate::delegate;
use crate::engine::{Caller, Engine, Messaged, Report};
use crate::plan::{self, PlanContext};
use crate::run::{Assignment, Finished, Permission, Refusal, RunId};
use crate::{controller, subagent};

pub fn modes(engine: &Arc<Engine>, caller: &Caller, harness: Option<&str>) -> Report {
    delegate::list_modes(&PlanContext::lenient(engine, caller), harness).unwrap_or_else(Report::from)
}

/// How far a message gets without waiting.
enum Routed {
    Sent((RunId, Messaged)),
    ToAgent(Assignment),
    ToHarness,
}

/// Sends a message to any run. What needs no dialog is done before this returns, so messages keep their order.
pub fn message(engine: Arc<Engine>, caller: Caller, id: String, message: String) -> impl Future<Output = Report> {
    let routed = route(&engine, &caller, &id, &message);
    let sending = async move {
        match routed? {
            Routed::Sent(sent) => Ok(sent),
            Routed::ToAgent(assignment) => controller::message(&engine, &caller, &id, &assignment, &message).await,
            Routed::ToHarness => plan::message(&engine, &caller, &id, &message).await,
        }
    };
    async { sending.await.map_or_else(Report::from, subagent::messaged) }
}

fn route(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<Routed, Refusal> {
    Refusal::check_prompt("message", message)?;
    let (spec, ended) = engine.find(caller.session.as_deref().unwrap_or_default(), id)?;
    if let Some(assignment) = &spec.assignment {
        Ok(Routed::ToAgent(assignment.clone()))
    } else if spec.is_subagent() {
        engine
            .message(caller, id, message, |ended| subagent::continued(engine, caller, ended, message))
            .map(Routed::Sent)
    } else if ended.is_none() && spec.permission() != Some(Permission::Danger) {
        plan::steer(engine, caller, id, message).map(Routed::Sent)
    } else {
        Ok(Routed::ToHarness)
    }
}

pub async fn stop(engine: Arc<Engine>, session: String, id: String, by_user: bool) -> Report {
    let report = |finished: &Finished, room| mail::result_message(&[Arc::new(finished.clone())], room).report;
    subagent::stop(&engine, &session, &id, by_user, report).await
}
