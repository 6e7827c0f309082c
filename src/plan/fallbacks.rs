//! The setting `fallbacks`: which workers take a run over after a usage limit. They are planned with the run, so any
//! question about trust comes while the user is there.

use std::sync::Arc;

use super::agents::ToolList;
use super::context::PlanContext;
use super::model::ModelChoice;
use super::resolve::ResolvedRun;
use super::targets::{self, split_member};
use crate::engine::RunPlan;
use crate::run::{Asked, ModelSize, PI_HARNESS, Permission, Refusal, RunSpec, WorkerKind, text};
use crate::store::settings::Settings;

/// The list for the run's model, or else for its harness.
pub fn entries<'a>(settings: &'a Settings, spec: &RunSpec) -> &'a [String] {
    let lists = [Some(spec.worker_name().as_str()), spec.harness()].map(|name| settings.fallbacks_of(name?));
    let list = lists.into_iter().flatten().next().filter(|_| spec.permission() != Some(Permission::Danger));
    list.unwrap_or_default()
}

/// An entry is a harness, `harness:model`, or one of pi's models as `provider/id`.
fn parse(entry: &str) -> (String, Option<&str>) {
    match split_member(entry) {
        (name, _) if name.contains('/') => (PI_HARNESS.into(), Some(entry)),
        (name, model) => (name.to_lowercase(), model),
    }
}

/// For the result, if the run comes to need that entry.
pub fn passed_over(entry: &str, refusal: &Refusal) -> String {
    format!("The fallback {} was passed over. {}", text::one_line(entry, 100), refusal.message)
}

/// `run` as it would be on `entry`: the same task, agent, tier, folders and limits.
pub async fn on_harness(context: &PlanContext<'_>, run: &ResolvedRun, entry: &str) -> Result<ResolvedRun, Refusal> {
    let (name, model) = parse(entry);
    let (cli, agent, mut notes) =
        (targets::find(context, &name, run.spec.host.as_deref()).await?, &run.agent, Vec::new());
    let keeps_to =
        |tools: &ToolList| tools.can_read() && agent.tier_on(cli.kind).is_some_and(|(tier, _)| tier >= run.permission);
    if cli.name != PI_HARNESS && !agent.tools.as_ref().is_none_or(keeps_to) {
        return Err(Refusal::invalid(format!("{} cannot be kept to the tools of {}.", cli.title, agent.name)));
    }
    // Of the model that was asked for, only a size means something to another vendor.
    let size =
        run.spec.asked.model.as_deref().or(agent.model.as_deref()).filter(|name| ModelSize::named(name).is_some());
    let (caller, asked) = (&context.call.caller, model.or(size));
    let choice = ModelChoice { caller, name: &cli.name, kind: cli.kind, settings: &cli.settings, notes: &mut notes };
    let (mode, is_same) = (run.spec.mode().unwrap_or_default().to_owned(), cli.name == run.cli.name);
    let spec = RunSpec {
        worker: WorkerKind::Harness { name: cli.name.clone(), mode, permission: run.permission, native: None },
        model: match model.filter(|name| cli.name == PI_HARNESS && name.contains('/')) {
            Some(in_full) => Some(in_full.into()),
            None => choice.choose(asked, None)?,
        },
        resume: run.spec.resume.clone().filter(|_| is_same),
        tools: agent.tool_names().filter(|_| cli.name == PI_HARNESS),
        asked: Asked { model: asked.map(String::from), ..run.spec.asked.clone() },
        ..run.spec.clone()
    };
    Ok(ResolvedRun { cli, spec, notes, knows_mode: run.knows_mode && is_same, ..run.clone() })
}

/// Gives a subagent or a controller's pi agent its fallbacks, which go on in the same session.
pub fn add_models(plan: RunPlan) -> RunPlan {
    let on = |entry: &String| match parse(entry) {
        (name, Some(model)) if name == PI_HARNESS && model.contains('/') => {
            // A process refuses a level that its model lacks. Without one, it keeps the nearest to its session's.
            let thinking = plan.spec.thinking.clone().filter(|_| plan.spec.assignment.is_none());
            let spec = RunSpec { model: Some(model.into()), thinking, ..(*plan.spec).clone() };
            Ok(RunPlan { spec: Arc::new(spec), notes: Vec::new(), ..plan.clone() })
        }
        _ => Err(passed_over(
            entry,
            &Refusal::invalid("A subagent can go on only with one of pi's models, written provider/id."),
        )),
    };
    let fallbacks = entries(&plan.settings, &plan.spec).iter().map(on).collect();
    RunPlan { fallbacks, ..plan }
}
