//! Answers a worker's permission requests: by its tier, by the `editShell` setting, or by asking the user.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::engine::run_plan::RunPlan;
use crate::harness;
use crate::host::{Asker, Host};
use crate::run::{Action, Hold, Permission, PermissionRequest, ShellPolicy};
use crate::worker::is_under_subagents_sandbox;
use crate::workspace::reach::{self, Reach};

const NO: &str = "No";
const ONCE: &str = "Allow once";
const FOR_THE_RUN: &str = "Allow for the rest of this run";
const OUTSIDE: Denial = "An edit run may change only ordinary files inside the workspace.";
const OUTSIDE_SANDBOX: Denial =
    "That path is outside the workspace. To allow writes there, add its folder to delegate.sandboxWritable.";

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
    has_sandbox: bool,
    /// It is no CLI that brings its own.
    could_have_sandbox: bool,
    skips_sandbox: bool,
    /// That setting asks for the sandbox, whatever `editShell` allows.
    is_under_subagents_sandbox: bool,
    executable_files: Vec<String>,
    /// The only ones that a run on pi may call.
    tools: Option<Vec<String>>,
    /// The run's folder, then the others that it may write in.
    workspace: Vec<PathBuf>,
}

impl Gate {
    pub fn new(RunPlan { spec, env, worker, settings, .. }: &RunPlan, shell: ShellPolicy) -> Self {
        Self {
            tier: spec.permission(),
            original: spec.isolation.as_ref().filter(|_| spec.runs_on_pi()).map(|isolation| {
                let home = harness::home(env).map(PathBuf::from).or_else(std::env::home_dir);
                (isolation.origin.clone(), home.unwrap_or_default())
            }),
            shell,
            has_sandbox: false,
            could_have_sandbox: spec.runs_on_pi(),
            skips_sandbox: worker.cli().is_some_and(|cli| cli.settings.skip_sandbox),
            is_under_subagents_sandbox: is_under_subagents_sandbox(spec, worker.cli(), settings),
            executable_files: settings.executable_files(),
            tools: spec.tools.clone(),
            workspace: [&spec.cwd].into_iter().chain(&spec.add_dirs).cloned().collect(),
        }
    }

    pub fn learn_confinement(&mut self, hold: Option<Hold>, open_folders: &[PathBuf]) {
        self.has_sandbox = hold.and_then(Hold::sandbox).is_some();
        self.could_have_sandbox |= hold.is_some() && !self.skips_sandbox;
        self.workspace.extend_from_slice(open_folders);
    }

    /// `None` if a person has to decide.
    pub fn decide(
        &self,
        request: &PermissionRequest,
        allowed_tools: &BTreeSet<String>,
        can_ask: bool,
    ) -> Option<Result<(), Denial>> {
        let files = &request.call.files;
        // An extension's tool that names the files which it changes, as `apply_patch` does.
        let is_patch = self.tier.is_none() && request.action == Action::Other && !files.is_empty();
        Some(match (self.tier, if is_patch { Action::Write } else { request.action }, self.shell) {
            _ if self.writes_the_original(files) => Err(reach::IN_THE_PROJECT),
            _ if self.tools.as_ref().is_some_and(|tools| !tools.contains(&request.call.name)) => {
                Err("The agent's file does not list that tool.")
            }
            (Some(Permission::Danger), ..) | (None, _, ShellPolicy::Allow) | (None, Action::Other, _) => Ok(()),
            (Some(Permission::Readonly), ..) => Err("This run is read-only."),
            (_, Action::Write, _) if self.reach(files) == Reach::Inside => Ok(()),
            (_, Action::Write, _) if self.has_sandbox && self.reach(files) == Reach::Outside => Err(OUTSIDE_SANDBOX),
            (_, Action::Write | Action::ProtectedWrite, _) => Err(OUTSIDE),
            (_, Action::Shell, ShellPolicy::Allow) => Ok(()),
            (_, Action::Shell, ShellPolicy::Sandbox) if self.has_sandbox => Ok(()),
            (_, Action::Shell, ShellPolicy::Deny) => Err(ShellPolicy::DENIED),
            _ if allowed_tools.contains(&request.call.name) => Ok(()),
            _ if can_ask => return None,
            (_, Action::Shell, ShellPolicy::Ask) if self.could_have_sandbox => Err(
                "The shell command needed approval and nobody could be asked. To let commands run, set delegate.editShell to \"sandbox\", or to \"allow\" for no limits.",
            ),
            (None, Action::Shell, _) => Err(
                "The shell command needed approval and nobody could be asked. To let commands run without a sandbox, turn off delegate.subagents.sandbox.",
            ),
            (_, Action::Shell, _) if self.is_under_subagents_sandbox => Err(
                "The shell command needed approval and nobody could be asked. To let commands run without a sandbox, turn off delegate.subagents.sandbox and set delegate.editShell to \"allow\".",
            ),
            (_, Action::Shell, _) => Err(
                "The shell command needed approval and nobody could be asked. To allow such commands, set delegate.editShell to \"allow\".",
            ),
            (_, Action::ForeignShell, _) => Err(
                "That shell tool would run its command outside the sandbox, and nobody could be asked. If an extension replaces bash, add it to delegate.subagents.excludeExtensions.",
            ),
            (_, Action::Other, _) => Err(
                "The tool needed approval and nobody could be asked. To allow it, add an allow rule to the harness's own settings.",
            ),
        })
    }

    /// The dialog's title.
    pub fn question(&self, run: &str, request: &PermissionRequest) -> String {
        match (request.action, self.shell) {
            (Action::Shell, ShellPolicy::Ask) if self.could_have_sandbox => format!(
                "{run} wants to run a command\nWith delegate.editShell set to \"sandbox\", commands run unasked and write only in the workspace."
            ),
            (Action::Shell | Action::ForeignShell, ShellPolicy::Sandbox) => {
                format!("{run} wants to run a command, with no sandbox around it")
            }
            (Action::Shell, _) => format!("{run} wants to run a command"),
            _ => format!("{run} wants to use {}", request.call.name),
        }
    }

    fn writes_the_original(&self, files: &[String]) -> bool {
        let Some((origin, home)) = &self.original else { return false };
        files.iter().any(|file| reach::leads_into_project(file, &self.workspace[0], origin, home))
    }

    /// A write that names no file could land anywhere.
    fn reach(&self, files: &[String]) -> Reach {
        let roots: Vec<_> = self.workspace.iter().map(PathBuf::as_path).collect();
        files.iter().map(|file| reach::of_name(file, &roots, &self.executable_files)).max().unwrap_or(Reach::Outside)
    }
}

pub async fn ask(host: &Host, asker: Asker, title: &str, request: &PermissionRequest) -> Result<Approval, Denial> {
    match host.choose(asker, title, &request.call.target, &[NO, ONCE, FOR_THE_RUN]).await {
        Some(NO) => Err("The user said no."),
        Some(FOR_THE_RUN) => Ok(Approval::ForTheRun),
        Some(_) => Ok(Approval::Once),
        None => Err("Nobody answered the permission dialog in five minutes."),
    }
}
