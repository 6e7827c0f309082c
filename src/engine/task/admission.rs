//! The one check that every attempt passes, whatever starts it.

use crate::engine::pool::Place;
use crate::engine::run_plan::RunPlan;
use crate::engine::services::Services;
use crate::engine::session::Session;
use crate::run::Refusal;
use crate::store::resumable::HarnessSession;

/// `resumed` is the id of the worker's session that the attempt continues.
pub fn admit(services: &Services, session: &Session, plan: &RunPlan, resumed: Option<&str>) -> Result<Place, Refusal> {
    if let Some(fault) = &plan.settings.lost_limit {
        return Err(Refusal::invalid(format!("{fault} No run starts without that limit, so correct or remove it.")));
    }
    session.state().runs.check_budget(plan.settings.session_budget_usd)?;
    let resumed = resumed.and_then(|id| HarnessSession::of(&plan.spec, id));
    // Where no lock can be made, the run goes ahead, as it does without a journal.
    let lock = resumed.and_then(|resumed| resumed.lock(&services.home).ok());
    let in_use = || Refusal::unavailable("That session is in use by a run of another pi session. Wait for it to end.");
    let lock = lock.map(|lock| lock.ok_or_else(in_use)).transpose()?;
    let mut place = services.pool.enqueue_if_room(&plan.admission)?;
    place.session_lock = lock;
    Ok(place)
}
