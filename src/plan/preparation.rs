//! Turns an order into runs that are ready to start. Everything that can refuse it happens here, before anything is
//! paid for.

use super::request::Order;
use super::resolve::ResolvedRun;
use super::scope::{Gathered, Scope};
use super::targets::{Targets, new_fanout_id};
use super::{PlanContext, consent, prompt};
use crate::engine::{Delivery, Submission, Worker, WorkerOptions};
use crate::run::{Fanout, Permission, Refusal, text};
use crate::store::resumable::Resumable;

/// At least one.
pub async fn prepare(context: &PlanContext<'_>, order: &Order, delivery: Delivery) -> Result<Vec<Submission>, Refusal> {
    let mut targets = Targets::of(context, order).await?;
    let (mut members, mut first_refusal) = (Vec::new(), None);
    for member in std::mem::take(&mut targets.members) {
        let admitted = async {
            let mut resolved = ResolvedRun::settle(context, order, &member, targets.is_fanout)?;
            let loads_project_config = pass_trust_gate(context, &mut resolved).await?;
            Ok::<_, Refusal>((resolved, loads_project_config))
        };
        match admitted.await {
            Ok(admitted) => members.push(admitted),
            Err(refusal) => targets.leave_out(&member.cli.name, false, first_refusal.insert(refusal).clone()),
        }
    }
    let (mut members, trusted): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    if members.is_empty() {
        let reasons: Vec<_> =
            targets.absent.iter().map(|absent| format!("{}: {}", absent.harness, absent.why)).collect();
        return Err(first_refusal.unwrap_or_else(|| {
            Refusal::unavailable(format!("No harness can take the task.\n{}", reasons.join("\n")))
        }));
    }

    let mut gathered: Vec<(Scope, Gathered)> = Vec::new();
    let mut prompts = Vec::new();
    for resolved in &mut members {
        if resolved.scope.has_diff() {
            resolved.scope.unreadable = (resolved.cli.kind.unreadable)(&context.caller.cwd, &context.caller.env)
                .map_err(Refusal::unavailable)?;
        }
        if gathered.last().is_none_or(|(scope, _)| *scope != resolved.scope) {
            gathered.push((resolved.scope.clone(), resolved.scope.gather(context.engine, context.caller).await?));
        }
        let Gathered { section, saved_in, notes } =
            gathered.last().map(|(_, gathered)| gathered.clone()).unwrap_or_default();
        resolved.readable.extend(saved_in);
        resolved.notes.extend(notes);
        prompts.push(prompt::compose(resolved, section.as_deref())?);
    }
    consent::get(context, order, &members).await?;

    let fanout_id = targets.is_fanout.then(new_fanout_id);
    let submission = |(place, ((mut resolved, prompt), is_trusted)): (usize, ((ResolvedRun, String), bool))| {
        resolved.spec.fanout = fanout_id.clone().map(|id| Fanout { id, place, absent: targets.absent.clone() });
        let mut options =
            WorkerOptions::new(context.caller, &context.settings, Worker::for_harness(resolved.cli), is_trusted);
        options.readable = resolved.readable;
        options.instructions = Some(Resumable::digest_of(&resolved.template.body));
        let notes =
            resolved.notes.into_iter().chain(if place == 0 { context.warnings() } else { Vec::new() }).collect();
        Submission { spec: resolved.spec.into(), prompt: prompt.into(), options, delivery, notes }
    };
    Ok(members.into_iter().zip(prompts).zip(trusted).enumerate().map(submission).collect())
}

/// Whether the run may load the project's executable configuration.
async fn pass_trust_gate(
    PlanContext { engine, caller, .. }: &PlanContext<'_>,
    resolved: &mut ResolvedRun,
) -> Result<bool, Refusal> {
    let (title, unavoidable) = (&resolved.cli.title, resolved.cli.unavoidable_config(&caller.cwd, &caller.env));
    if !unavoidable.is_empty() {
        let files = text::listed(&unavoidable, unavoidable.len());
        engine.pass_trust_gate(caller, &unavoidable).await.map_err(|_| {
            Refusal::no_consent(format!(
                "{title} cannot be kept from loading {files}, which can run commands, and the project is not trusted. Use another harness, or trust the project with /trust or --approve."
            ))
        })?;
        resolved.notes.push(format!("{title} loaded the trusted project's {files}, which no tier holds back."));
        resolved.cli.may_load_all = true;
    }
    Ok(match resolved.cli.project_config(&caller.cwd, &caller.env) {
        _ if resolved.permission == Permission::Readonly => false,
        config if config.is_empty() => engine.trust_decision(caller) == Some(true),
        config => engine.pass_trust_gate(caller, &config).await.map_err(|note| resolved.notes.push(note)).is_ok(),
    })
}
