//! What every plan has in common, whatever its worker.

use std::path::PathBuf;
use std::sync::Arc;

use super::call::Call;
use super::{continuation, title};
use crate::engine::{Admission, Delivery, RunPlan};
use crate::harness;
use crate::run::{Env, Isolation, Refusal, RunSpec, limits, text};
use crate::store::settings::Settings;
use crate::worker::{SessionResources, Worker};
use crate::workspace::reach::{self, Reach};
use crate::workspace::worktree;

/// The second is the name in pi-sidekicks' first releases.
const CONCURRENCY_VARIABLES: [&str; 2] = ["PI_SIDEKICKS_CONCURRENCY", "PI_SIDE_AGENTS_CONCURRENCY"];
/// A session in this process lacks those of these that the user has switched off in its parent.
const CORE_TOOLS: [&str; 5] = ["read", "bash", "powershell", "edit", "write"];

/// The plan of a new run whose result wakes the parent.
pub fn plan(call: &Call, settings: &Arc<Settings>, spec: RunSpec, prompt: String, worker: Worker) -> RunPlan {
    let admission = match &worker {
        Worker::Cli(cli) => Admission {
            harness: Some(cli.name.clone()),
            host: None,
            shared_limit: settings.harness_runs_at_once(),
            own_limit: settings.runs_at_once_on(&cli.names.iter().map(String::as_str).collect::<Vec<_>>()),
            is_under_way: false,
        },
        Worker::Remote(_) => Admission {
            shared_limit: spec.host.as_ref().and_then(|name| settings.hosts.get(name)?.runs_at_once()),
            host: spec.host.clone(),
            ..Admission::default()
        },
        // All the others run on pi's own models.
        _ => {
            let limit = pi_runs_at_once(&call.caller.env).unwrap_or(limits::SUBAGENTS_AT_ONCE);
            Admission { shared_limit: Some(limit), ..Admission::default() }
        }
    };
    #[cfg(test)]
    let worker = crate::worker::scripted::SCRIPT.with_borrow(Clone::clone).map_or(worker, Worker::Scripted);
    let derived = || {
        let others = call.engine.sessions.latest_tasks(call.session());
        title::derive(&spec.task, others.iter().chain(call.caller.sibling_tasks.iter().flatten()))
    };
    let title = Some(spec.title.clone().unwrap_or_else(derived));
    RunPlan {
        spec: RunSpec { title, ..spec }.into(),
        prompt,
        worker,
        env: call.caller.env.clone(),
        settings: settings.clone(),
        admission,
        delivery: Delivery::Wake,
        continues: None,
        loads_project_config: call.is_trusted(),
        readable: Vec::new(),
        instructions: None,
        setup: None,
        notes: Vec::new(),
        template_notes: Vec::new(),
        fallbacks: Vec::new(),
        is_stand_in: false,
        review: None,
        observer: None,
        after_unread: continuation::after_unread,
    }
}

/// A run cannot start runs, so it gets none of our tools.
pub fn session_resources(call: &Call, settings: &Settings) -> SessionResources {
    let is_off =
        |tool: &&&str| call.caller.active_tools.as_ref().is_some_and(|active| active.iter().all(|name| name != **tool));
    let withheld = call.our_tools().iter().chain(CORE_TOOLS.iter().filter(is_off));
    SessionResources {
        excluded_extensions: settings.subagents.exclude_extensions.clone(),
        withheld_tools: withheld.map(|name| name.to_string()).collect(),
    }
}

/// `spec`, moved into the worktree if there is one.
pub fn isolated(spec: RunSpec, isolation: Option<Isolation>) -> RunSpec {
    RunSpec { cwd: isolation.as_ref().map_or(spec.cwd.clone(), worktree::cwd), isolation, ..spec }
}

/// The error is a warning.
pub fn pi_runs_at_once(env: &Env) -> Result<usize, String> {
    let set =
        CONCURRENCY_VARIABLES.iter().find_map(|name| Some((name, env.get(*name).filter(|value| !value.is_empty())?)));
    let Some((name, value)) = set else { return Ok(limits::SUBAGENTS_AT_ONCE) };
    value.trim().parse().ok().filter(|limit| *limit > 0).ok_or_else(|| {
        format!(
            "{name}={value:?} is not a whole number above 0, so {} subagents run at once.",
            limits::SUBAGENTS_AT_ONCE
        )
    })
}

/// `None` for a folder inside the workspace, which adds nothing and would lead a run out of its worktree.
pub fn added_folder(call: &Call, name: &str) -> Result<Option<PathBuf>, Refusal> {
    let cwd = &call.caller.cwd;
    let path = harness::in_home(name.trim(), &call.caller.env).unwrap_or_else(|| cwd.join(name.trim()));
    let missing = || Refusal::invalid(format!("The added folder {:?} does not exist.", text::one_line(name, 200)));
    let folder = reach::resolved(&path).filter(|path| path.is_dir()).ok_or_else(missing)?;
    Ok(Some(folder).filter(|folder| reach::of_path(folder, &[cwd]) != Reach::Inside))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_concurrency_warns() {
        let with = |value: &str| pi_runs_at_once(&Env::from([("PI_SIDEKICKS_CONCURRENCY".into(), value.into())]));
        assert_eq!([with(" 3"), with("")], [Ok(3), Ok(10)]);
        assert!(["0", "-1", "2.5", "many"].iter().all(|value| with(value).unwrap_err().contains("so 10 subagents")));
    }
}
