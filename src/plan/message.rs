//! A message to a harness run that exists already.

use std::sync::Arc;

use super::preparation::prepare;
use super::request::{Allowances, DelegateRequest, Order};
use super::{PlanContext, consent};
use crate::engine::{Caller, Delivery, Engine, Messaged};
use crate::run::{Permission, Refusal, RunId, RunSpec};

/// A message gives an unrestricted run new work, which needs consent.
pub async fn allow_message(
    engine: &Engine,
    caller: &Caller,
    id: &str,
    spec: &RunSpec,
    message: &str,
) -> Result<(), Refusal> {
    if spec.permission() != Some(Permission::Danger) {
        return Ok(());
    }
    let title = format!("Let {id} ({}) go on without any restriction?", spec.label());
    consent::for_danger(engine, caller, &title, &format!("In {:?}\n\n{message}", spec.cwd), false).await
}

/// For a message to a live harness run that needs nobody's consent, or has it.
pub fn steer(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<(RunId, Messaged), Refusal> {
    engine.message(caller, id, message, |_| {
        Err(Refusal::unavailable(format!("{id} has just ended. Send the message again to continue it.")))
    })
}

/// Steers a live harness run, or resumes an ended one.
pub async fn message(
    engine: &Arc<Engine>,
    caller: &Caller,
    id: &str,
    message: &str,
) -> Result<(RunId, Messaged), Refusal> {
    let session = caller.session.as_deref().unwrap_or_default();
    let (spec, _) = engine.find(session, id)?;
    let is_dangerous = spec.permission() == Some(Permission::Danger);
    allow_message(engine, caller, id, &spec, message).await?;
    let Some(ended) = engine.find(session, id)?.1 else { return steer(engine, caller, id, message) };
    let resume = ended.outcome.snapshot.session_id.clone().or_else(|| spec.resume.clone());
    let resume = resume.ok_or_else(|| {
        Refusal::unavailable(format!("{id} left no session to continue. Start a new run with delegate."))
    })?;
    let request = DelegateRequest {
        task: message.to_owned(),
        harness: spec.harness().map(String::from),
        mode: spec.mode().map(String::from),
        session_id: Some(resume),
        allow_dangerous: Some(is_dangerous),
        ..DelegateRequest::default()
    };
    let order = Order {
        // What the first request set for itself holds again; what came from the settings is read anew.
        typed: Allowances {
            budget_usd: spec.asked.budget_usd.and(spec.budget_usd),
            timeout_sec: spec.asked.timeout_sec.filter(|_| spec.asked.by_person),
            ..Allowances::default()
        },
        verify: spec.verify.clone(),
        widest: spec.permission(),
        has_consent: true,
        ..Order::new(request, false)
    };
    let submissions = prepare(&PlanContext::open(engine, caller).await?, &order, Delivery::Wake).await?;
    let key = engine.submit(caller, submissions)?.remove(0).key;
    Ok((key.id, Messaged::Continued(key)))
}
