//! Plans for the runs that have no tier: subagents, and a controller's agents in pi processes of their own.

use std::path::Path;

use super::assembly::{self, isolated};
use super::call::Call;
use super::request::{AgentTask, RunRequest};
use super::{continuation, prompt};
use crate::engine::RunPlan;
use crate::run::{Finished, Refusal, RunSpec, WorkerKind, lowest, thinking_level};
use crate::worker::{PiLaunch, Worker};

pub fn subagent(call: &Call, request: RunRequest, fork: Option<String>) -> Result<RunPlan, Refusal> {
    let models = call.caller.models.as_ref().filter(|_| call.caller.session.is_some());
    let models = models.ok_or_else(|| Refusal::unavailable("Subagents need an attached pi session."))?;
    Refusal::check_prompt("task", &request.task)?;
    let spec = RunSpec {
        thinking: thinking_level(request.thinking.as_deref())?.or_else(|| models.thinking.clone()),
        model: Some(models.resolve(request.model.as_deref())?),
        ..RunSpec::new(WorkerKind::Subagent { fork }, request.task, call.caller.cwd.clone())
    };
    let isolation = (request.worktree == Some(true)).then(|| call.new_worktree()).transpose()?;
    in_this_process(call, isolated(spec, isolation))
}

pub fn subagent_again(call: &Call, ended: &Finished, message: &str) -> Result<RunPlan, Refusal> {
    // pi would silently open an empty session in its place.
    if let Some(file) = ended.session_id().filter(|file| !Path::new(file).exists()) {
        return Err(Refusal::unavailable(format!("Its history is gone: {file} does not exist. Start a new subagent.")));
    }
    Ok(RunPlan { continues: Some(ended.key.id), ..in_this_process(call, continuation::next_spec(ended, message))? })
}

fn in_this_process(call: &Call, spec: RunSpec) -> Result<RunPlan, Refusal> {
    let settings = call.settings()?;
    let (prompt, worker) =
        (prompt::for_subagent(&spec), Worker::Subagent(assembly::session_resources(call, &settings)));
    Ok(assembly::plan(
        call,
        &settings,
        RunSpec { budget_usd: settings.subagents.max_budget_usd, ..spec },
        prompt,
        worker,
    ))
}

pub fn agent_process(
    call: &Call,
    request: RunRequest,
    task: &AgentTask,
    process: PiLaunch,
) -> Result<RunPlan, Refusal> {
    let (settings, agent) = (call.settings()?, &task.agent);
    let spec = RunSpec {
        model: request.model,
        thinking: request.thinking,
        resume: request.session_id,
        budget_usd: lowest([settings.subagents.max_budget_usd, agent.max_budget_usd]),
        timeout_ms: agent.timeout_sec.map(|seconds| (seconds * 1000.0) as u64),
        verify: agent.verify.clone(),
        assignment: Some(task.assignment.clone()),
        ..RunSpec::new(WorkerKind::Subagent { fork: None }, request.task, call.caller.cwd.clone())
    };
    let spec = isolated(spec, task.isolation.clone());
    let prompt = prompt::for_agent_process(&spec);
    let plan = assembly::plan(call, &settings, spec, prompt, Worker::PiProcess(process));
    Ok(RunPlan { observer: Some(task.observer.clone()), ..plan })
}
