//! Turns an agent and its brief into a run: a pi process of its own, or a harness on `delegate`'s terms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agent::{Agent, Choice};
use super::history::History;
use crate::controller::child::{AgentSetup, SETUP_VARIABLE};
use crate::controller::context::ControllerContext;
use crate::controller::project::unwritable;
use crate::controller::prompts;
use crate::controller::tasks::task::Task;
use crate::engine::{self, Delivery, Submission, Worker, WorkerOptions};
use crate::harness::Cli;
use crate::plan::{self, AgentRun, DelegateRequest};
use crate::run::{Isolation, PI_HARNESS, Permission, Refusal, RunSpec, WorkerKind};
use crate::store::files;
use crate::store::settings::{HarnessSettings, Settings};

pub struct AgentLaunch<'a> {
    pub context: &'a ControllerContext<'a>,
    pub task: &'a Task,
    pub agent: &'a Agent,
    pub choice: Choice,
    pub isolation: Option<Isolation>,
    pub brief: String,
}

impl AgentLaunch<'_> {
    pub fn on_pi(self, history: &History) -> Result<Submission, Refusal> {
        let ControllerContext { engine, caller, .. } = self.context;
        let settings = engine.settings()?;
        let cli = Cli::pi_process(self.pi_settings(&settings, history)?);
        let options = WorkerOptions::new(caller, &settings, Worker::PiProcess(cli), true);
        let spec = RunSpec {
            model: self.choice.model,
            thinking: self.choice.think,
            resume: Some(history.id.clone()),
            budget_usd: settings.subagents.max_budget_usd,
            ..RunSpec::new(WorkerKind::Subagent { fork: None }, self.brief, caller.cwd.clone())
        };
        let spec = engine::isolated(spec, self.isolation);
        let prompt = [Some(spec.task.clone()), engine::isolation_notice(&spec)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n\n");
        Ok(Submission {
            spec: spec.into(),
            prompt: prompt.into(),
            options,
            delivery: Delivery::Wake,
            notes: Vec::new(),
        })
    }

    fn pi_settings(&self, settings: &Settings, history: &History) -> Result<HarnessSettings, Refusal> {
        let pi = self.context.caller.pi.as_ref().filter(|pi| !pi.command.is_empty());
        let pi = pi.ok_or_else(|| Refusal::unavailable("Agents can be started only from inside pi."))?;
        let role = history.folder.join("role.md");
        files::write_atomically(&role, prompts::role(self.agent).as_bytes())
            .map_err(|error| unwritable(&role, error))?;

        let model = self.choice.model.as_deref().unwrap_or_default();
        // An extension may register its provider only at session start, when `--model` has failed already.
        let built_in = || vec!["--no-extensions".into(), "--model".into(), model.into()];
        let mut args =
            pi.provider_args.get(model.split('/').next().unwrap_or_default()).cloned().unwrap_or_else(built_in);
        let packages = settings.split.packages.iter().filter_map(|name| self.installed(name));
        for extension in packages.chain([PathBuf::from(&pi.agent_extension)]) {
            args.extend(["--extension".into(), extension.to_string_lossy().into_owned()]);
        }
        let (role, folder) = (role.to_string_lossy(), history.folder.to_string_lossy());
        // The agent's file has passed the trust gate, and a worktree has its project's trust.
        args.extend(
            ["--no-mcp", "--approve", "--append-system-prompt", &role, "--session-dir", &folder].map(String::from),
        );

        let setup = AgentSetup {
            project: self.context.project().to_owned(),
            task: self.task.id.clone(),
            artifact: self.agent.written.artifact.clone(),
            edits_markdown: self.agent.written.edit_markdown == Some(true),
            is_study: self.task.base_preparation.is_some(),
        };
        let env = [
            (
                SETUP_VARIABLE,
                serde_json::to_string(&setup)
                    .map_err(|error| Refusal::invalid(format!("The project's path cannot be passed on: {error}.")))?,
            ),
            ("PI_SPLIT_CHILD", "1".into()),
            ("PI_SPLIT_TASK", setup.task),
            ("PI_SPLIT_ARTIFACT", setup.artifact.unwrap_or_default()),
        ];
        let mut own = HarnessSettings::default();
        own.silence_ms = settings.for_harness(&[PI_HARNESS]).silence_ms;
        (own.command, own.args, own.env) =
            (pi.command.clone(), args, env.map(|(name, value)| (name.to_owned(), value)).into());
        Ok(own)
    }

    /// An absolute path stays as it is.
    fn installed(&self, package: &str) -> Option<PathBuf> {
        let folders = [self.context.project().join(".pi/npm/node_modules"), self.context.engine.home.packages()];
        folders
            .into_iter()
            .map(|folder| folder.join(package.trim_start_matches("npm:")))
            .find(|path| Path::exists(path))
    }

    pub async fn on_harness(
        self,
        (harness, permission): (String, Permission),
        resume: Option<String>,
    ) -> Result<Submission, Refusal> {
        let ControllerContext { engine, caller, .. } = self.context;
        let request = DelegateRequest {
            task: self.brief,
            harness: Some(harness),
            model: self.choice.model,
            thinking: self.choice.think,
            session_id: resume,
            ..DelegateRequest::default()
        };
        let run = AgentRun {
            name: &self.agent.name,
            role: self.agent.role.clone(),
            permission,
            isolation: self.isolation,
            request,
        };
        let mut submission = plan::prepare_agent(engine, caller, run).await?;
        let spec = Arc::make_mut(&mut submission.spec);
        spec.budget_usd =
            spec.budget_usd.into_iter().chain(engine.settings()?.subagents.max_budget_usd).reduce(f64::min);
        Ok(submission)
    }
}
