//! What joins the front doors: one offer of tools and commands, one way to reach any run, and one mail of results.

mod clash;
mod mail;
mod offer;
mod parameters;

use std::sync::Arc;

pub use clash::{Taken, warnings};
pub use mail::{Mail, collect};
pub use offer::{Catalog, Offer, catalog, complete, offer};
pub use parameters::{ParameterCheck, check_parameters};

use crate::delegate::{self, Desk};
use crate::engine::{Caller, Engine, Messaged, Report};
use crate::run::{Assignment, Finished, Permission, Refusal, RunId};
use crate::{sidekick, split};

pub fn modes(engine: &Arc<Engine>, caller: &Caller, harness: Option<&str>) -> Report {
    delegate::list_modes(&Desk::lenient(engine, caller), harness).unwrap_or_else(Report::from)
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
            Routed::ToAgent(assignment) => split::message(&engine, &caller, &id, &assignment, &message).await,
            Routed::ToHarness => delegate::message(&engine, &caller, &id, &message).await,
        }
    };
    async { sending.await.map_or_else(Report::from, sidekick::messaged) }
}

fn route(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<Routed, Refusal> {
    Refusal::check_prompt("message", message)?;
    let (spec, ended) = engine.find(caller.session.as_deref().unwrap_or_default(), id)?;
    if let Some(assignment) = &spec.assignment {
        Ok(Routed::ToAgent(assignment.clone()))
    } else if spec.is_sidekick() {
        engine
            .message(caller, id, message, |ended| sidekick::continued(engine, caller, ended, message))
            .map(Routed::Sent)
    } else if ended.is_none() && spec.permission() != Some(Permission::Danger) {
        delegate::steer(engine, caller, id, message).map(Routed::Sent)
    } else {
        Ok(Routed::ToHarness)
    }
}

pub async fn stop(engine: Arc<Engine>, session: String, id: String, by_user: bool) -> Report {
    let report = |finished: &Finished, room| mail::letter(&[Arc::new(finished.clone())], room).report;
    sidekick::stop(&engine, &session, &id, by_user, report).await
}
