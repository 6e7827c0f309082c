//! What an entry point hands the engine.

use std::path::PathBuf;
use std::sync::Arc;

use super::Worker;
use super::pool::Admission;
use super::session::outbox::Delivery;
use super::worker::framed;
use super::{Caller, Engine, RunObserver};
use crate::harness::Abilities;
use crate::run::{Env, Finished, Isolation, Refusal, RunSpec, limits};
use crate::store::settings::Settings;
use crate::workspace;
use crate::workspace::worktree::{self, Worktrees};

/// The second is the name in the predecessor's first releases.
const CONCURRENCY_VARIABLES: [&str; 2] = ["PI_SIDEKICKS_CONCURRENCY", "PI_SIDE_AGENTS_CONCURRENCY"];

/// How a worker is set up. Unlike the spec, this is decided afresh for each attempt and never stored.
#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub env: Env,
    pub worker: Worker,
    pub loads_project_config: bool,
    pub readable: Vec<PathBuf>,
    /// See [`crate::store::resumable::Resumable::instructions`].
    pub instructions: Option<String>,
    pub observer: Option<Arc<dyn RunObserver>>,
    pub(super) admission: Admission,
    pub(super) excluded_extensions: Vec<String>,
    pub(super) session_budget_usd: Option<f64>,
    /// See [`Settings::lost_limit`].
    pub(super) lost_limit: Option<String>,
    pub(super) worktree_include: Vec<String>,
    pub(super) kept_transcripts: Option<usize>,
    pub(super) counts_thinking: bool,
}

#[derive(Clone, Debug)]
pub struct Submission {
    pub spec: Arc<RunSpec>,
    pub prompt: Arc<str>,
    pub options: WorkerOptions,
    pub delivery: Delivery,
    /// For the result.
    pub notes: Vec<String>,
}

impl WorkerOptions {
    pub fn new(caller: &Caller, settings: &Settings, worker: Worker, loads_project_config: bool) -> Self {
        let admission = match &worker {
            Worker::Cli(cli) => Admission {
                harness: Some(cli.name.clone()),
                shared_limit: settings.harness_runs_at_once(),
                own_limit: settings.runs_at_once_on(&cli.names.iter().map(String::as_str).collect::<Vec<_>>()),
            },
            // All the others run on pi's own models.
            _ => {
                let limit = pi_runs_at_once(&caller.env).unwrap_or(limits::SUBAGENTS_AT_ONCE);
                Admission { shared_limit: Some(limit), ..Admission::default() }
            }
        };
        Self {
            env: caller.env.clone(),
            worker,
            loads_project_config,
            readable: Vec::new(),
            instructions: None,
            observer: None,
            admission,
            excluded_extensions: settings.subagents.exclude_extensions.clone(),
            session_budget_usd: settings.session_budget_usd,
            lost_limit: settings.lost_limit.clone(),
            worktree_include: settings.worktree_include.clone(),
            kept_transcripts: settings.kept_transcripts(),
            counts_thinking: settings.inspect_thinking,
        }
    }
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

impl Submission {
    pub(super) fn extend(&mut self, message: &str) {
        self.prompt = format!("{}\n\n{message}", self.prompt).into();
        Arc::make_mut(&mut self.spec).task += &format!("\n\n{message}");
    }

    /// Once the run's worktree is ready, if it has one. `news` is what the worker must know of it.
    pub(super) fn move_in(&mut self, news: Option<String>) {
        let Some(isolation) = &self.spec.isolation else { return };
        self.options.env = workspace::confined_git_env(std::mem::take(&mut self.options.env), &isolation.folder);
        if let Some(news) = news {
            self.prompt = format!("{}\n\n{news}", self.prompt).into();
        }
    }

    /// The next attempt of an ended run, which keeps its directory, model and permission.
    pub fn continuing(earlier: &Finished, message: &str, options: WorkerOptions) -> Self {
        let resume = earlier.outcome.snapshot.session_id.clone();
        // A worker that never began has not seen its last task.
        let task = if resume.is_some() { message.to_owned() } else { format!("{}\n\n{message}", earlier.spec.task) };
        let prompt = if earlier.spec.is_subagent() { task.clone() } else { framed(&task) };
        let notice = isolation_notice(&earlier.spec).filter(|_| resume.is_none());
        let prompt = notice.map(|notice| format!("{notice}\n\n{prompt}")).unwrap_or(prompt);
        let resume = resume.or_else(|| earlier.spec.resume.clone());
        let spec = RunSpec { task, resume, fanout: None, ..(*earlier.spec).clone() };
        Self { prompt: prompt.into(), spec: Arc::new(spec), options, delivery: Delivery::Wake, notes: Vec::new() }
    }

    pub(super) fn abilities(&self) -> Option<Abilities> {
        Some(self.options.worker.cli()?.abilities(self.spec.permission()?))
    }

    pub(super) fn keeps_its_session(&self) -> bool {
        self.options.worker.cli().is_none_or(|cli| cli.settings.session_persistence != Some(false))
    }
}

impl Engine {
    /// Those of the caller's project.
    pub fn worktrees(&self, caller: &Caller) -> Worktrees {
        Worktrees::new(&self.home, &caller.cwd, &caller.env)
    }

    /// Names a worktree for the caller's project. The run makes it.
    pub fn new_worktree(&self, caller: &Caller) -> Result<Isolation, Refusal> {
        match workspace::is_in_git(&caller.cwd) {
            true => Ok(Isolation {
                folder: self.worktrees(caller).folder().join(worktree::new_name()),
                origin: caller.cwd.clone(),
            }),
            false => Err(Refusal::unavailable(format!(
                "A worktree needs a git repository, and {} is in none. Run `git init` there first.",
                caller.cwd.display()
            ))),
        }
    }
}

/// `spec`, moved into the worktree if there is one.
pub fn isolated(spec: RunSpec, isolation: Option<Isolation>) -> RunSpec {
    RunSpec { cwd: isolation.as_ref().map_or(spec.cwd.clone(), worktree::cwd), isolation, ..spec }
}

/// For the prompt of a run in a worktree, whose task may name the user's own paths.
pub fn isolation_notice(spec: &RunSpec) -> Option<String> {
    let (copy, original) = (spec.cwd.display(), spec.isolation.as_ref()?.origin.display());
    Some(format!(
        "You work in {copy}, a private copy of {original}. Make every change in the copy, also where the task names a path in the original."
    ))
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
