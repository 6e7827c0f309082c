//! Plans for the runs that are on no harness: subagents, and a controller's agents in pi processes of their own.

use std::path::{Path, PathBuf};

use super::agents::{Access, AgentDef, is_plain_role};
use super::assembly::{self, isolated};
use super::call::Call;
use super::context::PlanContext;
use super::diff::DiffSource;
use super::handover::Handover;
use super::project_file::ProjectCommands;
use super::request::{AgentTask, Origin, RunRequest};
use super::rounds::RoundSources;
use super::scope::Scope;
use super::{continuation, fallbacks, model, on_harness, prompt};
use crate::engine::RunPlan;
use crate::run::{Asked, Finished, PI_HARNESS, Permission, Refusal, RunSpec, WorkerKind, lowest, thinking_level};
use crate::store::settings::Settings;
use crate::worker::Worker;

/// An agent whose file names a harness runs there, in the background as a subagent does.
pub async fn subagent(call: &Call, request: RunRequest, fork: Option<String>) -> Result<Vec<RunPlan>, Refusal> {
    let Some(name) = request.mode.clone() else {
        return Ok(vec![plan_subagent(call, request, fork, None, Vec::new()).await?]);
    };
    let context = PlanContext::open(call)?;
    let mut notes = Vec::from_iter(context.ask_trust_for(&name).await);
    let (entry, agent) = context.agents.find(&name, &[PI_HARNESS.into()])?;
    if agent.host.is_some() || agent.harnesses.iter().any(|harness| harness != PI_HARNESS) {
        if !call.caller.active_tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == "delegate")) {
            return Err(Refusal::no_consent(format!(
                "{} runs on another CLI, and this session does not have the tool delegate.",
                agent.name
            )));
        }
        if fork.is_some() {
            return Err(Refusal::invalid(format!(
                "{} runs on another CLI, which cannot get this conversation. Leave out fork.",
                agent.name
            )));
        }
        let request = RunRequest { background: Some(true), as_subagent: true, ..request };
        return on_harness::plans(&context, &request, &Origin::Model).await;
    }
    notes.extend(entry.warnings());
    let agent = Some(agent).filter(|agent| !(is_plain_role(&name) && agent.name == "general"));
    let request = RunRequest { mode: Some(context.agents.lasting_name(&name, entry)), ..request };
    Ok(vec![plan_subagent(call, request, fork, agent, notes).await?])
}

async fn plan_subagent(
    call: &Call,
    request: RunRequest,
    fork: Option<String>,
    agent: Option<&AgentDef>,
    mut notes: Vec<String>,
) -> Result<RunPlan, Refusal> {
    let models = call.caller.models.as_ref().filter(|_| call.caller.session.is_some());
    let models = models.ok_or_else(|| Refusal::unavailable("Subagents need an attached pi session."))?;
    let (plain, handover) = (AgentDef::default(), Handover::of(call, request.from.as_deref()).await?);
    let def = agent.unwrap_or(&plain);
    let task = &request.task_for(def);
    Refusal::check_prompt("task", task)?;

    let name = agent.and(request.mode.clone());
    let worker = WorkerKind::Subagent { fork, agent: name, permission: tier(def)? };
    let spec = RunSpec {
        title: request.title.clone(),
        max_turns: lowest([def.max_turns, request.max_turns]),
        model: Some(model::on_pi(call, request.model.as_deref(), agent, &mut notes)?),
        thinking: thinking_level(request.thinking.as_deref())?
            .or_else(|| def.thinking.clone())
            .or_else(|| models.thinking.clone()),
        asked: Asked {
            budget_usd: def.max_budget_usd,
            timeout_sec: def.timeout_sec,
            from: request.from.clone(),
            in_background: true,
            ..Asked::default()
        },
        ..limited_by(call, def, RunSpec::new(worker, task.clone(), call.caller.cwd.clone()))?
    };
    let isolation = match handover.copy.clone().filter(|_| spec.is_read_only()) {
        None if request.worktree == Some(true) || def.needs_worktree => Some(call.new_worktree()?),
        borrowed => borrowed,
    };
    let spec = isolated(spec, isolation);
    let prompt = first_prompt(call, (&request, &spec), agent, &handover, &mut notes).await?;
    let (mut spec, settings) = (spec, call.settings()?);
    let setup = ProjectCommands::apply(call, &mut spec, &mut notes).await?;
    let sources =
        RoundSources { settings: &settings, request: &request, origin: &Origin::Model, agent: def, earlier: None };
    spec.rounds = sources.resolve(&spec, &mut notes);
    in_this_process(call, spec, prompt, setup, notes)
}

async fn first_prompt(
    call: &Call,
    (request, spec): (&RunRequest, &RunSpec),
    agent: Option<&AgentDef>,
    handover: &Handover,
    notes: &mut Vec<String>,
) -> Result<String, Refusal> {
    let scope = Scope::of(request, agent.and_then(|agent| agent.default_scope.as_deref()), None, notes)?;
    let gathered = scope.with(&handover.runs).gather(&DiffSource::of(call)).await?;
    notes.extend(gathered.notes);
    match (agent, &gathered.section) {
        (None, None) => Ok(prompt::for_subagent(spec)),
        (_, section) => prompt::compose(spec, agent, section.as_deref(), notes),
    }
}

/// An agent without a tier has what any subagent has, less what its list of tools leaves out.
fn tier(agent: &AgentDef) -> Result<Option<Permission>, Refusal> {
    match agent.access {
        Access::Own => Ok(None),
        Access::Tier(tier @ (Permission::Readonly | Permission::Edit)) => Ok(Some(tier)),
        Access::Tier(Permission::Danger) | Access::Native(_) => Err(Refusal::no_consent(format!(
            "The permission of {} needs a harness or the user's consent, so run it with delegate.",
            agent.name
        ))),
    }
}

fn limited_by(call: &Call, agent: &AgentDef, spec: RunSpec) -> Result<RunSpec, Refusal> {
    let add_dirs = added_folders(call, agent)?;
    Ok(RunSpec {
        verify: agent.verify.clone(),
        tools: agent.tool_names(),
        max_turns: agent.max_turns,
        add_dirs,
        ..spec
    })
}

/// An agent's file that has changed since a subagent began can narrow it, and never widens it.
fn narrow_to(call: &Call, agent: &AgentDef, spec: &mut RunSpec) -> Result<(), Refusal> {
    if let WorkerKind::Subagent { permission, .. } = &mut spec.worker {
        *permission = lowest([*permission, tier(agent)?]);
    }
    if let Some(listed) = agent.tool_names() {
        spec.tools.get_or_insert_with(|| listed.clone()).retain(|tool| listed.contains(tool));
    }
    spec.max_turns = lowest([spec.max_turns, agent.max_turns]);
    spec.asked.budget_usd = lowest([spec.asked.budget_usd, agent.max_budget_usd]);
    spec.asked.timeout_sec = lowest([spec.asked.timeout_sec, agent.timeout_sec]);
    let folders = added_folders(call, agent)?;
    spec.add_dirs.retain(|folder| folders.contains(folder));
    Ok(())
}

fn added_folders(call: &Call, agent: &AgentDef) -> Result<Vec<PathBuf>, Refusal> {
    agent.add_dirs.iter().filter_map(|name| assembly::added_folder(call, name).transpose()).collect()
}

fn timeout_ms(settings: &Settings, of_agent_sec: Option<f64>) -> Option<u64> {
    lowest([settings.subagents.timeout_ms, of_agent_sec.map(|seconds| (seconds * 1000.0) as u64)])
}

pub async fn subagent_again(call: &Call, ended: &Finished, message: &str) -> Result<RunPlan, Refusal> {
    // pi would silently open an empty session in its place.
    if let Some(file) = ended.session_id().filter(|file| !Path::new(file).exists()) {
        return Err(Refusal::unavailable(format!("Its history is gone: {file} does not exist. Start a new subagent.")));
    }
    let (mut spec, mut notes) = (continuation::next_spec(ended, message), Vec::new());
    let agent = match spec.agent() {
        Some(name) => {
            let context = PlanContext::open(call)?;
            notes.extend(context.ask_trust_for(name).await);
            Some(context.agents.find(name, &[PI_HARNESS.into()])?.1.clone())
        }
        None => None,
    };
    agent.iter().try_for_each(|agent| narrow_to(call, agent, &mut spec))?;
    let prompt = match spec.resume {
        Some(_) => prompt::for_subagent(&spec),
        // It never began, so it has had neither its instructions nor the work that it was given.
        None => {
            let request =
                RunRequest { task: spec.task.clone(), from: spec.asked.from.clone(), ..RunRequest::default() };
            let handover = Handover::of(call, request.from.as_deref()).await?;
            first_prompt(call, (&request, &spec), agent.as_ref(), &handover, &mut notes).await?
        }
    };
    let setup = ProjectCommands::apply(call, &mut spec, &mut notes).await?;
    Ok(RunPlan { continues: Some(ended.key.id), ..in_this_process(call, spec, prompt, setup, notes)? })
}

fn in_this_process(
    call: &Call,
    mut spec: RunSpec,
    prompt: String,
    setup: Option<String>,
    notes: Vec<String>,
) -> Result<RunPlan, Refusal> {
    let settings = call.settings()?;
    spec.budget_usd = lowest([settings.subagents.max_budget_usd, spec.asked.budget_usd]);
    spec.timeout_ms = timeout_ms(&settings, spec.asked.timeout_sec);
    let (loads_project_config, worker) =
        (call.is_trusted() && !spec.is_read_only(), Worker::Subagent(assembly::session_resources(call, &settings)));
    let plan = assembly::plan(call, &settings, spec, prompt, worker);
    Ok(fallbacks::add_models(RunPlan { setup, notes, loads_project_config, ..plan }))
}

pub async fn agent_process(
    call: &Call,
    request: RunRequest,
    origin: &Origin,
    task: &AgentTask,
) -> Result<RunPlan, Refusal> {
    let (settings, agent, mut notes) = (call.settings()?, &task.agent, Vec::new());
    if let Some(host) = &agent.host {
        return Err(Refusal::invalid(format!("Only a CLI can work on {host}, so give {} a `harness`.", agent.name)));
    }
    let process =
        task.process.clone().ok_or_else(|| Refusal::unavailable("Agents can be started only from inside pi."))?;
    let spec = RunSpec {
        title: request.title.clone(),
        model: request.model.clone(),
        thinking: request.thinking.clone(),
        resume: request.session_id.clone(),
        budget_usd: lowest([settings.subagents.max_budget_usd, agent.max_budget_usd]),
        timeout_ms: timeout_ms(&settings, agent.timeout_sec),
        assignment: Some(task.assignment.clone()),
        ..limited_by(
            call,
            agent,
            RunSpec::new(WorkerKind::PLAIN_SUBAGENT, request.task.clone(), call.caller.cwd.clone()),
        )?
    };
    let mut spec = isolated(spec, task.isolation.clone());
    let setup = ProjectCommands::apply(call, &mut spec, &mut notes).await?;
    spec.rounds = RoundSources { settings: &settings, request: &request, origin, agent, earlier: None }
        .resolve(&spec, &mut notes);
    let handed = Scope::default().with(&task.handed).gather(&DiffSource::of(call)).await?;
    notes.extend(handed.notes);
    let prompt = prompt::for_agent_process(&spec, handed.section);
    let plan = assembly::plan(call, &settings, spec, prompt, Worker::PiProcess(process));
    Ok(fallbacks::add_models(RunPlan { setup, notes, observer: Some(task.observer.clone()), ..plan }))
}
