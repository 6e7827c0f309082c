//! What a person has to agree to before a request starts. One dialog covers all of it, for a whole fan-out.

use super::call::Call;
use super::request::{Origin, RunRequest};
use super::resolve::ResolvedRun;
use crate::host::{Host, fits_a_dialog};
use crate::run::{Permission, Refusal, RunSpec, text};

const DANGER: &str = "It can run any command, and change or delete anything that you can.";

/// How much of a long task a dialog has to show.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Whole,
    BothEnds,
}

pub async fn for_request(
    call: &Call,
    request: &RunRequest,
    origin: &Origin,
    runs: &[ResolvedRun],
) -> Result<(), Refusal> {
    let (host, body) = (&call.engine.host, details(runs));
    let who = runs.iter().map(|run| run.cli.title.as_str()).collect::<Vec<_>>().join(", ");
    let is_rerun = matches!(origin, Origin::Rerun { .. });
    let knows_task = matches!(origin, Origin::Person { .. } | Origin::Rerun { knows_task: true, .. });
    // A follow-up has had this consent, as a message.
    if runs.iter().any(|run| run.permission == Permission::Danger) && !matches!(origin, Origin::FollowUp(_)) {
        let shown = if knows_task { Shown::BothEnds } else { Shown::Whole };
        return for_danger(call, &format!("Let {who} run without any restriction?"), &body, shown).await;
    }
    let (title, needs_a_person) = if runs.iter().any(|run| !run.unapproved_dirs.is_empty()) {
        (format!("Let {who} use folders outside the workspace?"), Some("A folder outside the workspace"))
    } else if request.resume_fanout.is_some() {
        (format!("Continue the fan-out on {who}?"), (!origin.is_person()).then_some("Continuing a whole fan-out"))
    } else if is_rerun {
        ("Run this again?".to_owned(), None)
    } else {
        return Ok(());
    };
    if host.has_ui() {
        return confirm(host, &title, &body, if is_rerun && !knows_task { Shown::Whole } else { Shown::BothEnds })
            .await;
    }
    match needs_a_person.filter(|_| call.caller.allows_danger != Some(true)) {
        Some(what) => Err(Refusal::no_consent(format!(
            "{what} needs a person's consent, and nobody can be asked. Type it as a /delegate command, or {}.",
            standing_consent(host)
        ))),
        None => Ok(()),
    }
}

/// A message gives an unrestricted run new work, which needs consent.
pub async fn for_message(call: &Call, id: &str, spec: &RunSpec, message: &str) -> Result<(), Refusal> {
    if spec.permission() != Some(Permission::Danger) {
        return Ok(());
    }
    let title = format!("Let {id} ({}) go on without any restriction?", spec.label());
    for_danger(call, &title, &format!("In {:?}\n\n{message}", spec.cwd), Shown::Whole).await
}

async fn for_danger(call: &Call, title: &str, body: &str, shown: Shown) -> Result<(), Refusal> {
    let host = &call.engine.host;
    match (host.has_ui(), call.caller.allows_danger) {
        (true, _) => confirm(host, title, &format!("{DANGER}\n{body}"), shown).await,
        (false, Some(true)) => Ok(()),
        (false, _) => Err(Refusal::no_consent(format!(
            "A run without restrictions needs a person's consent, and nobody can be asked. Leave out allowDangerous, or {}.",
            standing_consent(host)
        ))),
    }
}

fn standing_consent(host: &Host) -> &'static str {
    if host.is_pi() { "start pi with --allow-dangerous-delegation" } else { "set allowsDanger in the context" }
}

async fn confirm(host: &Host, title: &str, body: &str, shown: Shown) -> Result<(), Refusal> {
    if shown == Shown::Whole && !fits_a_dialog(body) {
        return Err(Refusal::over_limit(
            "The task is too long to show whole for consent. Keep it to about 2,000 characters and 15 lines. For a rerun, --long-task shows both ends.",
        ));
    }
    let refusal = || Refusal::no_consent("The user did not consent. Nothing was started.");
    host.confirm(title, body).await.then_some(()).ok_or_else(refusal)
}

fn details(runs: &[ResolvedRun]) -> String {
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
            spec.rounds.as_ref().map(|rounds| format!("up to {}", text::count(rounds.most as usize, "round"))),
            spec.reviewer().map(|name| format!("reviewer {name}")),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    };
    let Some(first) = runs.first() else { return String::new() };
    let added: std::collections::BTreeSet<_> = runs.iter().flat_map(|run| &run.spec.add_dirs).collect();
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
        runs.iter().map(line).collect::<Vec<_>>().join("\n"),
        scope.into_iter().flatten().collect::<String>(),
        first.spec.task
    )
}
