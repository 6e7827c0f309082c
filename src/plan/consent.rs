//! What a person has to agree to before a request starts. One dialog covers all of it, for a whole fan-out.

use super::context::PlanContext;
use super::request::Order;
use super::resolve::ResolvedRun;
use crate::engine::{Caller, Engine, fits_a_dialog};
use crate::run::{Permission, Refusal, text};

const DANGER: &str = "It can run any command, and change or delete anything that you can.";

pub async fn get(context: &PlanContext<'_>, order: &Order, members: &[ResolvedRun]) -> Result<(), Refusal> {
    let who = members.iter().map(|resolved| resolved.cli.title.as_str()).collect::<Vec<_>>().join(", ");
    let body = details(members);
    if members.iter().any(|resolved| resolved.permission == Permission::Danger) && !order.has_consent {
        return for_danger(
            context.engine,
            context.caller,
            &format!("Let {who} run without any restriction?"),
            &body,
            order.knows_task,
        )
        .await;
    }
    let (title, needs_a_person) = if members.iter().any(|resolved| !resolved.unapproved_dirs.is_empty()) {
        (format!("Let {who} use folders outside the workspace?"), Some("A folder outside the workspace"))
    } else if order.request.resume_fanout.is_some() {
        (format!("Continue the fan-out on {who}?"), (!order.by_person).then_some("Continuing a whole fan-out"))
    } else if let Some(question) = order.question {
        (question.to_owned(), None)
    } else {
        return Ok(());
    };
    match (context.engine.host.has_ui(), needs_a_person) {
        // Only consent to danger requires that the user has seen the whole task.
        (true, _) => confirm(context.engine, &title, &body, order.knows_task || order.question.is_none()).await,
        (false, Some(what)) if context.caller.allows_danger != Some(true) => Err(Refusal::no_consent(format!(
            "{what} needs a person's consent, and nobody can be asked. Type it as a /delegate command, or {}.",
            standing_consent(context.engine)
        ))),
        (false, _) => Ok(()),
    }
}

pub async fn for_danger(
    engine: &Engine,
    caller: &Caller,
    title: &str,
    body: &str,
    knows_task: bool,
) -> Result<(), Refusal> {
    match (engine.host.has_ui(), caller.allows_danger) {
        (true, _) => confirm(engine, title, &format!("{DANGER}\n{body}"), knows_task).await,
        (false, Some(true)) => Ok(()),
        (false, _) => Err(Refusal::no_consent(format!(
            "A run without restrictions needs a person's consent, and nobody can be asked. Leave out allowDangerous, or {}.",
            standing_consent(engine)
        ))),
    }
}

fn standing_consent(engine: &Engine) -> &'static str {
    if engine.host.is_pi() { "start pi with --allow-dangerous-delegation" } else { "set allowsDanger in the context" }
}

async fn confirm(engine: &Engine, title: &str, body: &str, may_be_cut: bool) -> Result<(), Refusal> {
    if !may_be_cut && !fits_a_dialog(body) {
        return Err(Refusal::over_limit(
            "The task is too long to show whole for consent. Keep it to about 2,000 characters and 15 lines. For a rerun, --long-task shows both ends.",
        ));
    }
    let refusal = || Refusal::no_consent("The user did not consent. Nothing was started.");
    engine.host.confirm(title, body).await.then_some(()).ok_or_else(refusal)
}

fn details(members: &[ResolvedRun]) -> String {
    let line = |ResolvedRun { cli, spec, permission, .. }: &ResolvedRun| {
        let facts = [
            Some(format!("{} {}", cli.name, spec.mode().unwrap_or_default())),
            Some(spec.native_mode().map_or(permission.to_string(), |mode| format!("{permission} as {mode}"))),
            Some(format!("model {}", spec.model.as_deref().unwrap_or("default"))),
            Some(spec.budget_usd.map_or("no budget".to_owned(), |usd| format!("budget ${usd}"))),
            spec.timeout_ms.map(text::duration),
            spec.isolation.as_ref().map(|_| "in a worktree".to_owned()),
            spec.resume.as_ref().map(|session| format!("session {session}")),
            spec.verify.as_ref().map(|script| format!("verify: {script}")),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    };
    let Some(first) = members.first() else { return String::new() };
    let added: std::collections::BTreeSet<_> = members.iter().flat_map(|resolved| &resolved.spec.add_dirs).collect();
    let folders: Vec<_> = [first.spec.origin()]
        .into_iter()
        .chain(added.into_iter().map(AsRef::as_ref))
        .map(|folder| format!("{folder:?}"))
        .collect();
    let scope = [
        first.spec.asked.scope.as_ref().map(|scope| format!("\nScope: {scope}")),
        first.spec.asked.pr.as_ref().map(|pr| format!("\nPull request: {pr}")),
    ];
    format!(
        "In {}\n{}{}\n\n{}",
        folders.join(", "),
        members.iter().map(line).collect::<Vec<_>>().join("\n"),
        scope.into_iter().flatten().collect::<String>(),
        first.spec.task
    )
}
