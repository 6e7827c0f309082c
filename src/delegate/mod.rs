//! The `delegate` front door: a request becomes one harness run or a fan-out, and its outcome a report.

mod agent;
mod command;
mod comparison;
mod consent;
mod desk;
mod hints;
mod lineup;
mod message;
mod modes;
mod preparation;
mod prompt;
mod report;
mod request;
mod scope;
mod template;
mod terms;

use std::sync::Arc;

pub use agent::{AgentRun, prepare_agent};
pub use command::{Completion, TypedCommand, commands, complete, list_modes, run_command};
pub use desk::Desk;
pub use hints::hint;
pub use message::{allow_message, message, steer};
pub use report::MESSAGE_TYPE;
pub use request::{DelegateRequest, TOOL_NAMES, tools};

use self::preparation::prepare;
use self::request::Order;
use crate::engine::{Call, Caller, Delivery, Engine, Mark, Report};
use crate::run::{Finished, Refusal, limits};

/// For a model's tool call.
pub async fn call_tool(engine: Arc<Engine>, call: Call, caller: Caller, request: DelegateRequest) -> Report {
    let delegated = async {
        let desk = call.unless_cancelled(Desk::open(&engine, &caller)).await?;
        carry_out(&desk, &call, &Order::new(request, false)).await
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

async fn carry_out(desk: &Desk<'_>, call: &Call, order: &Order) -> Result<Report, Refusal> {
    let engine = desk.engine;
    // Without a UI, pi exits as soon as a command returns.
    let is_background = order.request.background == Some(true)
        && desk.caller.session.is_some()
        && (!order.by_person || engine.host.has_ui());
    let delivery = match (order.by_person, is_background) {
        (true, _) => Delivery::Quiet,
        (false, true) => Delivery::Wake,
        (false, false) => Delivery::Caller,
    };
    let submissions = call.unless_cancelled(prepare(desk, order, delivery)).await?;
    let labels: Vec<_> = submissions.iter().map(|submission| submission.spec.label()).collect();
    let submitted = engine.submit(desk.caller, submissions)?;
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

#[cfg(any(fuzzing, test))]
pub fn parse_template(file: &str) {
    drop((template::Template::parse(file), template::intended_name(file)));
}
