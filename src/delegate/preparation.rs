//! Turns an order into runs that are ready to start. Everything that can refuse it happens here, before anything is
//! paid for.

use super::lineup::{Lineup, new_fanout_id};
use super::request::Order;
use super::scope::{Gathered, Scope};
use super::terms::Terms;
use super::{Desk, consent, prompt};
use crate::engine::{Delivery, Submission, WorkerOptions};
use crate::run::{Fanout, Permission, Refusal, text};
use crate::store::resumable::Resumable;

/// At least one.
pub async fn prepare(desk: &Desk<'_>, order: &Order, delivery: Delivery) -> Result<Vec<Submission>, Refusal> {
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
        if terms.scope.has_diff() {
            terms.scope.unreadable =
                (terms.cli.kind.unreadable)(&desk.caller.cwd, &desk.caller.env).map_err(Refusal::unavailable)?;
        }
        if gathered.last().is_none_or(|(scope, _)| *scope != terms.scope) {
            gathered.push((terms.scope.clone(), terms.scope.gather(desk.engine, desk.caller).await?));
        }
        let Gathered { section, saved_in, notes } =
            gathered.last().map(|(_, gathered)| gathered.clone()).unwrap_or_default();
        terms.readable.extend(saved_in);
        terms.notes.extend(notes);
        prompts.push(prompt::compose(terms, section.as_deref())?);
    }
    consent::get(desk, order, &members).await?;

    let fanout_id = lineup.is_fanout.then(new_fanout_id);
    let submission = |(place, ((mut terms, prompt), is_trusted)): (usize, ((Terms, String), bool))| {
        terms.spec.fanout = fanout_id.clone().map(|id| Fanout { id, place, absent: lineup.absent.clone() });
        let mut options = WorkerOptions::new(desk.caller, &desk.settings, Some(terms.cli), is_trusted);
        options.readable = terms.readable;
        options.instructions = Some(Resumable::digest_of(&terms.template.body));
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
