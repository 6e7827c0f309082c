//! How the pi process of an agent without a tier is started: from the running pi's own executable, with only the
//! extensions that it needs.

use std::path::PathBuf;

use super::agent::Agent;
use super::history::History;
use crate::controller::child::{AgentSetup, SETUP_VARIABLE};
use crate::controller::context::ControllerContext;
use crate::controller::project::unwritable;
use crate::controller::prompts;
use crate::controller::tasks::task::Task;
use crate::host::PiProgram;
use crate::run::{PI_HARNESS, Refusal};
use crate::store::files;
use crate::worker::PiLaunch;

pub fn pi_process(
    context: &ControllerContext,
    task: &Task,
    agent: &Agent,
    model: &str,
    history: &History,
) -> Result<PiLaunch, Refusal> {
    let settings = context.call.settings()?;
    let pi = context.call.caller.pi.as_ref().and_then(|pi| Some((pi, pi.command.split_first()?)));
    let (pi, (program, script)) =
        pi.ok_or_else(|| Refusal::unavailable("Agents can be started only from inside pi."))?;
    let role = history.folder.join("role.md");
    files::write_atomically(&role, prompts::role(agent).as_bytes()).map_err(|error| unwritable(&role, error))?;

    let packages = settings.split.packages.iter().filter_map(|name| installed(context, name));
    let fallbacks = settings.fallbacks_of(model).unwrap_or_default().iter();
    let providers = fallbacks.filter_map(|model| pi.provider_files.get(model.split('/').next()?)?.clone());
    let extensions =
        packages.map(|path| path.to_string_lossy().into_owned()).chain(providers).chain([pi.agent_extension.clone()]);
    let (role, folder) = (role.to_string_lossy(), history.folder.to_string_lossy());
    // It cannot ask, and a worktree has its project's trust.
    let trust = if context.call.is_trusted() { "--approve" } else { "--no-approve" };
    let rest = ["--no-mcp", trust, "--append-system-prompt", &role, "--session-dir", &folder].map(String::from);
    let args =
        [script.to_vec(), model_args(pi, model), loading(extensions), pi.shared_args.clone(), rest.into()].concat();

    let setup = AgentSetup {
        project: context.project().to_owned(),
        task: task.id.clone(),
        artifact: agent.written.artifact.clone(),
        edits_markdown: agent.written.edit_markdown == Some(true),
        is_study: task.base_preparation.is_some(),
    };
    let json = serde_json::to_string(&setup)
        .map_err(|error| Refusal::invalid(format!("The project's path cannot be passed on: {error}.")))?;
    let env = [
        (SETUP_VARIABLE, json),
        ("PI_SPLIT_CHILD", "1".into()),
        ("PI_SPLIT_TASK", setup.task),
        ("PI_SPLIT_ARTIFACT", setup.artifact.unwrap_or_default()),
    ];
    let (env, silence_ms) =
        (env.map(|(name, value)| (name.to_owned(), value)), settings.for_harness(&[PI_HARNESS]).silence_ms);
    Ok(PiLaunch { program: program.into(), args, env: env.into(), silence_ms })
}

/// An extension may register its provider only at session start, when `--model` has failed already. So such a model
/// is selected later.
fn model_args(pi: &PiProgram, model: &str) -> Vec<String> {
    let no_others = || vec!["--no-extensions".to_owned()];
    match pi.provider_files.get(model.split('/').next().unwrap_or_default()) {
        None => {
            let key = pi.api_key.clone().filter(|(provider, _)| model.split('/').next() == Some(provider));
            let key = key.into_iter().flat_map(|(_, key)| ["--api-key".into(), key]).collect();
            [no_others(), vec!["--model".into(), model.into()], key].concat()
        }
        Some(Some(file)) => [no_others(), loading([file.clone()])].concat(),
        // Which extension registers it is not known, so the agent loads all that this pi did.
        Some(None) => {
            [pi.loads_only_those.then(no_others).unwrap_or_default(), loading(pi.extensions.clone())].concat()
        }
    }
}

fn loading(extensions: impl IntoIterator<Item = String>) -> Vec<String> {
    extensions.into_iter().flat_map(|extension| ["--extension".to_owned(), extension]).collect()
}

/// An absolute path stays as it is.
fn installed(context: &ControllerContext, package: &str) -> Option<PathBuf> {
    let of_project = context.call.is_trusted().then(|| context.project().join(".pi/npm/node_modules"));
    of_project
        .into_iter()
        .chain([context.call.engine.home.packages()])
        .map(|folder| folder.join(package.trim_start_matches("npm:")))
        .find(|path| path.exists())
}
