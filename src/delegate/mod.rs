//! The `delegate` entry point: a request becomes one harness run or a fan-out, and its outcome a report.

mod command;
mod comparison;
mod hints;
mod report;
mod tools;

use std::sync::Arc;

pub use command::{commands, complete, list_modes, run_command};
pub use hints::hint;
pub use report::MESSAGE_TYPE;
pub use tools::{TOOL_NAMES, tools};

use crate::engine::{Call, Caller, Delivery, Engine, Mark, Report};
use crate::plan::{DelegateRequest, Order, PlanContext, prepare};
use crate::run::{Finished, Refusal, limits};

/// For a model's tool call.
pub async fn call_tool(engine: Arc<Engine>, call: Call, caller: Caller, request: DelegateRequest) -> Report {
    let delegated = async {
        let context = call.unless_cancelled(PlanContext::open(&engine, &caller)).await?;
        carry_out(&context, &call, &Order::new(request, false)).await
    };
    delegated.await.unwrap_or_else(Report::from)
}

/// The one report for a run, or for all members of a fan-out.
pub fn report_of(runs: &[Arc<Finished>], room: usize) -> Report {
    match runs {
        [only] if only.spec.fanout.is_none() => report::report(only, room),
        members => comparison::comparison(members, room),
    }
}

async fn carry_out(context: &PlanContext<'_>, call: &Call, order: &Order) -> Result<Report, Refusal> {
    let engine = context.engine;
    // Without a UI, pi exits as soon as a command returns.
    let is_background = order.request.background == Some(true)
        && context.caller.session.is_some()
        && (!order.by_person || engine.host.has_ui());
    let delivery = match (order.by_person, is_background) {
        (true, _) => Delivery::Quiet,
        (false, true) => Delivery::Wake,
        (false, false) => Delivery::Caller,
    };
    let submissions = call.unless_cancelled(prepare(context, order, delivery)).await?;
    let labels: Vec<_> = submissions.iter().map(|submission| submission.spec.label()).collect();
    let submitted = engine.submit(context.caller, submissions)?;
    let keys: Vec<_> = submitted.iter().map(|one| one.key.clone()).collect();
    if !is_background && let Some(runs) = engine.wait(call, submitted).await {
        return Ok(report_of(&runs, limits::RESULT_CHARS.min(limits::WAKE_UP_CHARS / runs.len())));
    }
    let names: Vec<_> = keys.iter().zip(labels).map(|(key, label)| format!("{} ({label})", key.id)).collect();
    let advice = if order.by_person { "" } else { "; don't poll or wait" };
    let text = format!("Started {} in the background. The result will arrive as a message{advice}.", names.join(", "));
    let ids: Vec<_> = keys.iter().map(|key| key.id).collect();
    let marks = keys.into_iter().map(|key| Mark::Started { key }).collect();
    Ok(Report::saying(text, Some(Mark::Several { marks })).with("id", ids[0]).with("ids", ids))
}

#[cfg(any(fuzzing, test))]
pub use command::parse_command;
