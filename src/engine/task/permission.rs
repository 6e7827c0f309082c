//! Answers a worker's permission requests: by its tier, by the `editShell` setting, or by asking the user.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::engine::run_plan::RunPlan;
use crate::harness;
use crate::host::{Asker, Host};
use crate::run::{Action, PI_HARNESS, Permission, PermissionRequest, ShellPolicy};
use crate::workspace::reach::{self, Reach};

const NO: &str = "No";
const ONCE: &str = "Allow once";
const FOR_THE_RUN: &str = "Allow for the rest of this run";
const OUTSIDE: Denial = "An edit run may change only ordinary files inside the workspace.";

/// Why a call was denied, for the worker's model and for the result.
pub type Denial = &'static str;

#[derive(PartialEq)]
pub enum Approval {
    Once,
    ForTheRun,
}

pub struct Gate {
    /// Absent for a subagent that has pi's own permissions.
    tier: Option<Permission>,
    /// For a run on pi in a private copy: the user's own folder, and their home.
    original: Option<(PathBuf, PathBuf)>,
    shell: ShellPolicy,
    /// The only ones that a run on pi may call.
    tools: Option<Vec<String>>,
    /// The run's folder, then those that were added to it.
    workspace: Vec<PathBuf>,
    /// Tools that the user allowed for the rest of the run.
    pub allowed_tools: HashSet<String>,
}

impl Gate {
    pub fn new(RunPlan { spec, env, worker, settings, .. }: &RunPlan) -> Self {
        Self {
            tier: spec.permission(),
            original: spec.isolation.as_ref().filter(|_| spec.runs_on_pi()).map(|isolation| {
                let home = harness::home(env).map(PathBuf::from).or_else(std::env::home_dir);
                (isolation.origin.clone(), home.unwrap_or_default())
            }),
            shell: worker
                .cli()
                .map_or_else(|| settings.for_harness(&[PI_HARNESS]).edit_shell, |cli| cli.settings.edit_shell)
                .unwrap_or_default(),
            tools: spec.tools.clone(),
            workspace: [&spec.cwd].into_iter().chain(&spec.add_dirs).cloned().collect(),
            allowed_tools: HashSet::new(),
        }
    }

    /// `None` if a person has to decide.
    pub fn decide(&self, request: &PermissionRequest, can_ask: bool) -> Option<Result<(), Denial>> {
        Some(match (self.tier, request.action, self.shell) {
            _ if self.writes_the_original(&request.call.files) => Err(reach::IN_THE_PROJECT),
            _ if self.tools.as_ref().is_some_and(|tools| !tools.contains(&request.call.name)) => {
                Err("The agent's file does not list that tool.")
            }
            (None | Some(Permission::Danger), ..) => Ok(()),
            (Some(Permission::Readonly), ..) => Err("This run is read-only."),
            (_, Action::Write, _) if self.reach(&request.call.files) == Reach::Inside => Ok(()),
            (_, Action::Write | Action::ProtectedWrite, _) => Err(OUTSIDE),
            (_, Action::Shell, ShellPolicy::Allow) => Ok(()),
            (_, Action::Shell, ShellPolicy::Deny) => Err(ShellPolicy::DENIED),
            _ if self.allowed_tools.contains(&request.call.name) => Ok(()),
            _ if can_ask => return None,
            (_, Action::Shell, ShellPolicy::Ask) => Err(
                "The shell command needed approval and nobody could be asked. To allow such commands, set delegate.editShell to \"allow\".",
            ),
            (_, Action::Other, _) => Err(
                "The tool needed approval and nobody could be asked. To allow it, add an allow rule to the harness's own settings.",
            ),
        })
    }

    fn writes_the_original(&self, files: &[String]) -> bool {
        let Some((origin, home)) = &self.original else { return false };
        files.iter().any(|file| reach::leads_into_project(file, &self.workspace[0], origin, home))
    }

    /// A write that names no file could land anywhere.
    fn reach(&self, files: &[String]) -> Reach {
        let roots: Vec<_> = self.workspace.iter().map(PathBuf::as_path).collect();
        files.iter().map(|file| reach::of_name(file, &roots)).max().unwrap_or(Reach::Outside)
    }
}

pub async fn ask(host: &Host, run: &str, asker: Asker, request: &PermissionRequest) -> Result<Approval, Denial> {
    let title = match request.action {
        Action::Shell => format!("{run} wants to run a command"),
        _ => format!("{run} wants to use {}", request.call.name),
    };
    match host.choose(asker, &title, &request.call.target, &[NO, ONCE, FOR_THE_RUN]).await {
        Some(NO) => Err("The user said no."),
        Some(FOR_THE_RUN) => Ok(Approval::ForTheRun),
        Some(_) => Ok(Approval::Once),
        None => Err("Nobody answered the permission dialog in five minutes."),
    }
}
