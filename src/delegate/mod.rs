//! The `delegate` front door: a request becomes one harness run, and its outcome a report.
//!
//! Everything that can refuse a request happens here, before anything is paid for.

mod command;
mod modes;
mod prompt;
mod report;
mod request;
mod scope;

use std::sync::Arc;

pub use command::{CommandDefinition, TypedCommand, commands};
pub use report::{MESSAGE_TYPE, report};
pub use request::{DelegateRequest, tool};

use self::request::{Origin, Terms};
use crate::engine::{Call, Caller, Delivery, Engine, Mark, Report, Submission, WorkerOptions};
use crate::run::{Permission, Refusal, RunSpec, WorkerKind, limits};

/// For a model's tool call. The report is the delivery.
pub async fn call_tool(engine: Arc<Engine>, call: Call, caller: Caller, request: DelegateRequest) -> Report {
    delegate(&engine, &call, &caller, request, Origin::Model).await.unwrap_or_else(Report::from)
}

/// For a typed command. The outbox delivers the result; the report is for showing a refusal, or printing.
pub async fn run_command(engine: Arc<Engine>, call: Call, caller: Caller, typed: TypedCommand) -> Report {
    let delegated = async { delegate(&engine, &call, &caller, command::parse(&typed)?, Origin::Person).await };
    delegated.await.unwrap_or_else(Report::from)
}

async fn delegate(
    engine: &Arc<Engine>,
    call: &Call,
    caller: &Caller,
    request: DelegateRequest,
    origin: Origin,
) -> Result<Report, Refusal> {
    let submission = call.unless_cancelled(prepare(engine, caller, request, origin)).await?;
    let submitted = engine.submit(caller, submission)?;
    let key = submitted.key.clone();
    Ok(match engine.wait(call, submitted).await {
        Some(finished) => report(&finished, limits::RESULT_CHARS),
        None => {
            let text = format!("{} goes on in the background. Its result will arrive as a message.", key.id);
            Report::saying(text, Some(Mark::Started { key }))
        }
    })
}

async fn prepare(
    engine: &Engine,
    caller: &Caller,
    request: DelegateRequest,
    origin: Origin,
) -> Result<Submission, Refusal> {
    let settings = engine.settings()?;
    let terms = Terms::settle(request, origin, &settings, &engine.home, caller)?;
    let (harness, permission) = (terms.harness, terms.permission);
    harness.program(&caller.env).map_err(Refusal::unavailable)?;
    let scope = terms.scope.gather(caller, &engine.home).await?;
    if permission == Permission::Danger {
        get_consent(engine, caller, &terms).await?;
    }

    let mut notes = [settings.warnings.clone(), terms.notes.clone()].concat();
    let config = harness.project_config(&caller.cwd, &caller.env);
    let loads_project_config = match permission {
        Permission::Readonly => false,
        _ if config.is_empty() => engine.trust_decision(caller) == Some(true),
        _ => engine.pass_trust_gate(caller, &config).await.map_err(|note| notes.push(note)).is_ok(),
    };

    let mut readable = terms.readable.clone();
    readable.extend(scope.saved_in.clone());
    let prompt = prompt::compose(&terms, scope.section.as_deref());
    let options = WorkerOptions {
        env: caller.env.clone(),
        at_once: settings.harness_runs_at_once(),
        loads_project_config,
        readable,
        shell: terms.shell,
        excluded_extensions: Vec::new(),
    };
    let spec = RunSpec {
        worker: WorkerKind::Harness { name: harness.name.into(), mode: terms.mode.name.clone(), permission },
        task: terms.task,
        cwd: caller.cwd.clone(),
        model: terms.model,
        resume: terms.resume,
        budget_usd: terms.budget_usd,
        timeout_ms: Some(terms.timeout_ms),
    };
    let delivery = if origin == Origin::Model { Delivery::Caller } else { Delivery::Quiet };
    Ok(Submission { spec: spec.into(), prompt: prompt.into(), options, delivery, notes })
}

async fn get_consent(engine: &Engine, caller: &Caller, terms: &Terms) -> Result<(), Refusal> {
    if !engine.host.has_ui() {
        return (caller.allows_danger == Some(true)).then_some(()).ok_or_else(|| {
            Refusal::no_consent(
                "A run without restrictions needs a person's consent, and nobody can be asked. \
                 Leave out allowDangerous, or start pi with --allow-dangerous-delegation.",
            )
        });
    }
    let title = format!("Let {} run without any restriction?", terms.harness.title);
    let body = format!(
        "It can run any command, and change or delete anything that you can.\nFolder: {}\nMode: {} · Model: {} · Budget: {}\n\n{}{}",
        caller.cwd.display(),
        terms.mode.name,
        terms.model.as_deref().unwrap_or("default"),
        terms.budget_usd.map_or("none".to_owned(), |usd| format!("${usd}")),
        terms.task,
        terms.scope.restriction().map(|scope| format!("\n\nScope: {scope}")).unwrap_or_default(),
    );
    let refusal =
        || Refusal::no_consent("The user did not consent to a run without restrictions. Nothing was started.");
    engine.host.confirm(&title, &body).await.then_some(()).ok_or_else(refusal)
}
