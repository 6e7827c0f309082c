//! The `delegate` front door: a request becomes one harness run or a fan-out, and its outcome a report.
//!
//! Everything that can refuse a request happens here, before anything is paid for.

mod agent;
mod command;
mod comparison;
mod consent;
mod desk;
mod hints;
mod lineup;
mod modes;
mod prompt;
mod report;
mod request;
mod scope;
mod template;
mod terms;

use std::sync::Arc;

pub use agent::{AgentRun, allow_message, prepare_agent};
pub use command::{CommandDefinition, Completion, TypedCommand, commands, complete, list_modes, run_command};
pub use desk::Desk;
pub use hints::hint;
pub use report::MESSAGE_TYPE;
pub use request::{DelegateRequest, TOOL_NAMES, tools};

use self::lineup::Lineup;
use self::request::{Allowances, Order};
use self::scope::{Gathered, Scope};
use self::terms::Terms;
use crate::engine::{Call, Caller, Delivery, Engine, Mark, Messaged, Report, Submission, WorkerOptions};
use crate::run::{Fanout, Finished, Permission, Refusal, RunId, limits, text};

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

/// At least one.
async fn prepare(desk: &Desk<'_>, order: &Order, delivery: Delivery) -> Result<Vec<Submission>, Refusal> {
    let mut lineup = Lineup::of(desk, order).await?;
    let (mut members, mut first_refusal) = (Vec::new(), None);
    for member in std::mem::take(&mut lineup.members) {
        let admitted = async {
            let mut terms = Terms::settle(desk, order, &member, lineup.is_fanout)?;
            let loads_project_config = pass_trust_gate(desk, &mut terms).await?;
            Ok::<_, Refusal>((terms, loads_project_config))
        };
        match admitted.await {
            Ok(admitted) => members.push(admitted),
            Err(refusal) => lineup.leave_out(&member.cli.name, false, first_refusal.insert(refusal).clone()),
        }
    }
    let (mut members, trusted): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    if members.is_empty() {
        let reasons: Vec<_> =
            lineup.absent.iter().map(|absent| format!("{}: {}", absent.harness, absent.why)).collect();
        return Err(first_refusal.unwrap_or_else(|| {
            Refusal::unavailable(format!("No harness can take the task.\n{}", reasons.join("\n")))
        }));
    }

    let mut gathered: Vec<(Scope, Gathered)> = Vec::new();
    let mut prompts = Vec::new();
    for terms in &mut members {
        if gathered.last().is_none_or(|(scope, _)| *scope != terms.scope) {
            gathered.push((terms.scope.clone(), terms.scope.gather(desk.caller, &desk.engine.home).await?));
        }
        let Gathered { section, saved_in } = gathered.last().map(|(_, gathered)| gathered.clone()).unwrap_or_default();
        terms.readable.extend(saved_in);
        prompts.push(prompt::compose(terms, section.as_deref())?);
    }
    consent::get(desk, order, &members).await?;

    let fanout_id = lineup.is_fanout.then(|| format!("fan_{}", text::random_hex(16)));
    let submission = |(place, ((mut terms, prompt), is_trusted)): (usize, ((Terms, String), bool))| {
        terms.spec.fanout = fanout_id.clone().map(|id| Fanout { id, place, absent: lineup.absent.clone() });
        let mut options = WorkerOptions::new(desk.caller, &desk.settings, Some(terms.cli), is_trusted);
        options.readable = terms.readable;
        let notes = terms.notes.into_iter().chain(if place == 0 { desk.warnings() } else { Vec::new() }).collect();
        Submission { spec: terms.spec.into(), prompt: prompt.into(), options, delivery, notes }
    };
    Ok(members.into_iter().zip(prompts).zip(trusted).enumerate().map(submission).collect())
}

/// Whether the run may load the project's executable configuration.
async fn pass_trust_gate(Desk { engine, caller, .. }: &Desk<'_>, terms: &mut Terms) -> Result<bool, Refusal> {
    let (title, unavoidable) = (&terms.cli.title, terms.cli.unavoidable_config(&caller.cwd, &caller.env));
    if !unavoidable.is_empty() {
        let files = text::listed(&unavoidable, unavoidable.len());
        engine.pass_trust_gate(caller, &unavoidable).await.map_err(|_| {
            Refusal::no_consent(format!(
                "{title} cannot be kept from loading {files}, which can run commands, and the project is not trusted. Use another harness, or trust the project with /trust or --approve."
            ))
        })?;
        terms.notes.push(format!("{title} loaded the trusted project's {files}, which no tier holds back."));
        terms.cli.may_load_all = true;
    }
    Ok(match terms.cli.project_config(&caller.cwd, &caller.env) {
        _ if terms.permission == Permission::Readonly => false,
        config if config.is_empty() => engine.trust_decision(caller) == Some(true),
        config => engine.pass_trust_gate(caller, &config).await.map_err(|note| terms.notes.push(note)).is_ok(),
    })
}

/// For a message to a live harness run that needs nobody's consent, or has it.
pub fn steer(engine: &Arc<Engine>, caller: &Caller, id: &str, message: &str) -> Result<(RunId, Messaged), Refusal> {
    engine.message(caller, id, message, |_| {
        Err(Refusal::unavailable(format!("{id} has just ended. Send the message again to continue it.")))
    })
}

/// Steers a live harness run, or resumes an ended one. Either gives an unrestricted run new work, which needs consent.
pub async fn message(
    engine: &Arc<Engine>,
    caller: &Caller,
    id: &str,
    message: &str,
) -> Result<(RunId, Messaged), Refusal> {
    let session = caller.session.as_deref().unwrap_or_default();
    let (spec, _) = engine.find(session, id)?;
    let is_dangerous = spec.permission() == Some(Permission::Danger);
    if is_dangerous {
        let title = format!("Let {id} ({}) go on without any restriction?", spec.label());
        consent::for_danger(engine, caller, &title, &format!("In {:?}\n\n{message}", spec.cwd), false).await?;
    }
    let Some(ended) = engine.find(session, id)?.1 else { return steer(engine, caller, id, message) };
    let resume = ended.outcome.standing.session_id.clone().or_else(|| spec.resume.clone());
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
    let submissions = prepare(&Desk::open(engine, caller).await?, &order, Delivery::Wake).await?;
    let key = engine.submit(caller, submissions)?.remove(0).key;
    Ok((key.id, Messaged::Continued(key)))
}

#[cfg(any(fuzzing, test))]
pub use command::parse_command;

#[cfg(any(fuzzing, test))]
pub fn parse_template(file: &str) {
    drop((template::Template::parse(file), template::intended_name(file)));
}
