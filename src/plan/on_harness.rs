//! Plans for the runs on a harness: one, or the members of a fan-out.

use super::call::Call;
use super::context::PlanContext;
use super::diff::{DiffSource, Gathered};
use super::handover::Handover;
use super::project_file::ProjectCommands;
use super::request::{Origin, RunRequest};
use super::resolve::ResolvedRun;
use super::rounds::RoundSources;
use super::scope::Scope;
use super::targets::{Targets, new_fanout_id};
use super::{assembly, consent, fallbacks, prompt};
use crate::engine::RunPlan;
use crate::run::{Fanout, Permission, Refusal, RunSpec, text};
use crate::store::resumable::Resumable;
use crate::worker::Worker;
use crate::workspace::worktree;

/// At least one.
pub async fn plans(context: &PlanContext<'_>, request: &RunRequest, origin: &Origin) -> Result<Vec<RunPlan>, Refusal> {
    let (call, settings) = (context.call, &context.settings);
    let mut handover = Handover::of(call, request.from.as_deref()).await?;
    handover.runs.extend(origin.task().into_iter().flat_map(|task| task.handed.clone()));
    let mut targets = Targets::of(context, request, origin).await?;
    let mut runs = resolve_all(context, request, origin, &mut targets, &handover).await?;
    let prompts = compose_all(call, &mut runs).await?;
    consent::for_request(call, request, origin, &runs).await?;

    runs[0].notes.extend(context.warnings());
    runs[0].template_notes.extend(context.agents.faults());
    let fanout_id = targets.is_fanout.then(new_fanout_id);
    let (mut plans, members): (_, Vec<_>) = (Vec::new(), runs.iter().map(|run| run.spec.worker_name()).collect());
    for (place, (run, prompt)) in runs.into_iter().zip(prompts).enumerate() {
        let fanout = fanout_id.clone().map(|id| Fanout { id, place, absent: targets.absent.clone() });
        let plan = |run: ResolvedRun, prompt| {
            let worker = match run.cli.program {
                Some(_) if run.spec.host.is_some() => Worker::Remote(run.cli),
                Some(_) => Worker::Cli(run.cli),
                None => Worker::PiHarness(run.cli, assembly::session_resources(call, settings)),
            };
            RunPlan {
                delivery: origin.delivery(call, request),
                loads_project_config: run.loads_project_config,
                readable: run.readable,
                instructions: Some(Resumable::digest_of(&run.agent.instructions)),
                setup: run.setup,
                notes: run.notes,
                template_notes: run.template_notes,
                observer: origin.task().map(|task| task.observer.clone()),
                ..assembly::plan(call, settings, RunSpec { fanout: fanout.clone(), ..run.spec }, prompt, worker)
            }
        };
        let mut fallbacks = Vec::new();
        for entry in fallbacks::entries(settings, &run.spec) {
            let taken_over = taken_over_by(context, origin, &run, entry).await.and_then(|(other, prompt)| {
                let is_new = !members.contains(&other.spec.worker_name());
                is_new.then_some((other, prompt)).ok_or_else(|| Refusal::invalid("It has this task already."))
            });
            fallbacks.push(
                taken_over.map(|(run, prompt)| plan(run, prompt)).map_err(|why| fallbacks::passed_over(entry, &why)),
            );
        }
        plans.push(RunPlan { fallbacks, ..plan(run, prompt) });
    }
    Ok(plans)
}

/// The run as it would be on one of its fallbacks, and its prompt there.
async fn taken_over_by(
    context: &PlanContext<'_>,
    origin: &Origin,
    run: &ResolvedRun,
    entry: &str,
) -> Result<(ResolvedRun, String), Refusal> {
    let mut run = fallbacks::on_harness(context, run, entry).await?;
    if let Some(task) = origin.task().filter(|_| run.spec.resume.is_none()) {
        run.spec.task = task.whole_brief.clone();
    }
    run.loads_project_config = pass_trust_gate(context.call, origin, &mut run).await?;
    let prompt = compose_all(context.call, std::slice::from_mut(&mut run)).await?.concat();
    Ok((run, prompt))
}

/// A member that cannot run is left out. It is an error only if none can.
async fn resolve_all(
    context: &PlanContext<'_>,
    request: &RunRequest,
    origin: &Origin,
    targets: &mut Targets,
    handover: &Handover,
) -> Result<Vec<ResolvedRun>, Refusal> {
    let (mut runs, mut last_refusal) = (Vec::new(), None);
    for member in std::mem::take(&mut targets.members) {
        let resolved = async {
            let mut run = ResolvedRun::of(context, request, origin, &member, targets, handover).await?;
            run.setup = ProjectCommands::apply(context.call, &mut run.spec, &mut run.notes).await?;
            let earlier = if let Origin::FollowUp(ended) = origin { Some(ended) } else { member.ended.as_ref() };
            let (settings, earlier) = (&context.settings, earlier.map(AsRef::as_ref));
            let sources = RoundSources { settings, request, origin, agent: &run.agent, earlier };
            run.spec.rounds = sources.resolve(&run.spec, &mut run.notes);
            run.loads_project_config = pass_trust_gate(context.call, origin, &mut run).await?;
            Ok::<_, Refusal>(run)
        };
        match resolved.await {
            Ok(run) => runs.push(run),
            Err(refusal) => targets.leave_out(&member.cli.name, last_refusal.insert(refusal)),
        }
    }
    if !runs.is_empty() {
        return Ok(runs);
    }
    let reasons: Vec<_> = targets.absent.iter().map(|absent| format!("{}: {}", absent.harness, absent.why)).collect();
    Err(last_refusal
        .unwrap_or_else(|| Refusal::unavailable(format!("No harness can take the task.\n{}", reasons.join("\n")))))
}

/// Neighbours with the same scope share one diff.
async fn compose_all(call: &Call, runs: &mut [ResolvedRun]) -> Result<Vec<String>, Refusal> {
    let (mut last, mut prompts) = (None::<(Scope, Gathered)>, Vec::new());
    for run in runs {
        if run.scope.has_diff() {
            run.scope.unreadable =
                (run.cli.kind.unreadable)(&call.caller.cwd, &call.caller.env).map_err(Refusal::unavailable)?;
        }
        let gathered = match last.take() {
            Some((scope, gathered)) if scope == run.scope => gathered,
            _ => run.scope.gather(&DiffSource::of(call)).await?,
        };
        run.readable.extend(gathered.saved_in.clone());
        run.notes.extend(gathered.notes.clone());
        let agent = Some(&run.agent).filter(|_| !run.knows_mode);
        prompts.push(prompt::compose(&run.spec, agent, gathered.section.as_deref(), &mut run.notes)?);
        last = Some((run.scope.clone(), gathered));
    }
    Ok(prompts)
}

/// Whether the run may load the project's executable configuration.
async fn pass_trust_gate(call: &Call, origin: &Origin, run: &mut ResolvedRun) -> Result<bool, Refusal> {
    let caller = &call.caller;
    // The user's trust is in the project, and not in what another machine has made of it.
    // A reviewer is planned before its copy has been made.
    let host = run.spec.isolation.as_ref().and_then(|copy| worktree::record(&copy.folder)?.host);
    if let Some(host) = host.or_else(|| origin.reviewed()?.host.clone()).filter(|_| run.spec.host.is_none()) {
        return match &run.cli.unavoidable_config(&run.spec.cwd, &caller.env)[..] {
            [] => Ok(false),
            files => Err(Refusal::no_consent(format!(
                "{} would load {} from a copy that {host} has written. Run it there, or use another harness.",
                run.cli.title,
                text::listed(files, files.len())
            ))),
        };
    }
    let (title, unavoidable) = (&run.cli.title, run.cli.unavoidable_config(&caller.cwd, &caller.env));
    if !unavoidable.is_empty() {
        let files = text::listed(&unavoidable, unavoidable.len());
        call.pass_trust_gate(&unavoidable).await.map_err(|_| {
            Refusal::no_consent(format!(
                "{title} cannot be kept from loading {files}, which can run commands, and the project is not trusted. Use another harness, or trust the project with /trust or --approve."
            ))
        })?;
        run.notes.push(format!("{title} loaded the trusted project's {files}, which no tier holds back."));
        run.cli.may_load_all = true;
    }
    Ok(match run.cli.project_config(&caller.cwd, &caller.env) {
        _ if run.permission == Permission::Readonly => false,
        config if config.is_empty() => call.is_trusted(),
        config => call.pass_trust_gate(&config).await.map_err(|note| run.notes.push(note)).is_ok(),
    })
}
