//! For a controller's agent that names a harness: its file stands in for a template, and all else is as for `delegate`.

use std::sync::Arc;

use super::PlanContext;
use super::preparation::prepare;
use super::request::{DelegateRequest, Order};
use super::template::Template;
use crate::engine::{Caller, Delivery, Engine, Submission};
use crate::run::{Isolation, Permission, Refusal};

pub struct AgentRun<'a> {
    pub name: &'a str,
    pub role: String,
    pub permission: Permission,
    pub isolation: Option<Isolation>,
    pub request: DelegateRequest,
}

/// Passes the trust gate and gets any consent. Nothing is started.
pub async fn prepare_agent(engine: &Arc<Engine>, caller: &Caller, run: AgentRun<'_>) -> Result<Submission, Refusal> {
    let head = format!("---\nname: {}\npermission: {}\n---\n", run.name, run.permission);
    let template = Template { body: run.role, ..Template::parse(&head).map_err(Refusal::invalid)? };
    let request = DelegateRequest { allow_dangerous: Some(run.permission == Permission::Danger), ..run.request };
    let mut order = Order { template: Some(template), isolation: run.isolation, ..Order::new(request, false) };
    // The file names the tier anew for each run, as a named mode does.
    order.request.mode = Some(run.name.to_owned());
    let context = PlanContext::new(engine, caller, engine.settings()?);
    Ok(prepare(&context, &order, Delivery::Wake).await?.remove(0))
}
