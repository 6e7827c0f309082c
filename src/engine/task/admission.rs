//! The one check that every attempt passes, whatever starts it.

use crate::engine::pool::Place;
use crate::engine::run_plan::RunPlan;
use crate::engine::services::Services;
use crate::engine::session::Session;
use crate::run::Refusal;

pub fn admit(services: &Services, session: &Session, plan: &RunPlan) -> Result<Place, Refusal> {
    if let Some(fault) = &plan.settings.lost_limit {
        return Err(Refusal::invalid(format!("{fault} No run starts without that limit, so correct or remove it.")));
    }
    session.state().runs.check_budget(plan.settings.session_budget_usd)?;
    services.pool.enqueue_if_room(&plan.admission)
}
