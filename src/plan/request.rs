//! A request for a run, and who made it.

use std::sync::Arc;

use serde::Deserialize;
use ts_rs::TS;

use super::agents::AgentDef;
use super::call::Call;
use super::diff::Diff;
use crate::engine::{Delivery, RunObserver};
use crate::run::{Assignment, Finished, Isolation, Listed, Permission, Refusal, RunSpec, limits, text};
use crate::worker::PiLaunch;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
// The public API has this name.
#[ts(optional_fields, rename = "DelegateRequest")]
pub struct RunRequest {
    /// May be empty for a mode that has a default task.
    pub task: String,
    /// A name, a comma list, or `all`. Each name may have its model, as in `claude:opus`.
    pub harness: Option<String>,
    /// Any name in the catalog of agents.
    pub mode: Option<String>,
    /// Another name for `mode`.
    pub agent: Option<String>,
    /// A few words that name the run. Otherwise they are taken from the task.
    pub title: Option<String>,
    /// The ids of ended runs of this session, whose answers, changes and checks the run is given.
    pub from: Option<String>,
    /// `diff`, `diff:<ref>`, `pr`, or any text that narrows the work.
    pub scope: Option<String>,
    /// A number, `owner/repo#number` or a URL.
    pub pr: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub max_budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub max_turns: Option<u32>,
    /// How often the writer may try, while its check fails or its reviewer asks for changes. Otherwise 1, or 3 with a reviewer.
    pub rounds: Option<u32>,
    /// A harness or an agent that reviews the work after each round.
    pub reviewer: Option<String>,
    /// Another machine to work on, by its name in the setting `hosts`.
    pub host: Option<String>,
    pub add_dirs: Option<Vec<String>>,
    pub allow_dangerous: Option<bool>,
    /// The harness session to continue, or the id of a run of this session.
    pub session_id: Option<String>,
    /// The fan-out whose members to continue.
    pub resume_fanout: Option<String>,
    pub background: Option<bool>,
    pub worktree: Option<bool>,
    #[serde(skip)]
    #[ts(skip)]
    pub as_subagent: bool,
}

/// What a request may set, and how its result comes back, depend on this.
pub enum Origin {
    /// The tool `delegate`, or a program.
    Model,
    /// A typed command.
    Person {
        verify: Option<String>,
    },
    /// A person asks for a recorded request again.
    Rerun {
        verify: Option<String>,
        recorded: Allowances,
        /// The tier that it had, unless the person names a mode.
        widest: Option<Permission>,
        /// A dialog may leave out the middle of the task, because the person knows it.
        knows_task: bool,
    },
    /// A message to this ended attempt. The request has only the message, as its task.
    FollowUp(Arc<Finished>),
    /// The tool `subagent`. A fork starts with the parent's conversation up to that entry.
    Subagent {
        fork: Option<String>,
    },
    Controller(Box<AgentTask>),
    /// The job whose spec this is needs a reviewer. `agent` is absent if the request's mode names it.
    Review {
        of: Arc<RunSpec>,
        agent: Option<Box<AgentDef>>,
    },
}

/// A controller's agent on one of its tasks.
pub struct AgentTask {
    pub agent: AgentDef,
    pub assignment: Assignment,
    /// The brief for a worker that has not seen the task, as a fallback has not.
    pub whole_brief: String,
    /// What other agents have done on the task: an account, and where to find the changes.
    pub handed: Vec<(String, Option<Diff>)>,
    /// The files that its runs have changed in the user's own folder.
    pub changed_files: Listed,
    /// The commit at which its first job there began.
    pub first_commit: Option<String>,
    /// The reviewer, if it is one of the controller's own agents.
    pub reviewer: Option<AgentDef>,
    /// The worktree that all runs on the task share.
    pub isolation: Option<Isolation>,
    /// For an agent without a tier.
    pub process: Option<PiLaunch>,
    pub observer: Arc<dyn RunObserver>,
}

/// The limits and folders that a request names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowances {
    pub budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub add_dirs: Vec<String>,
}

impl RunRequest {
    /// Models fill optional parameters with empty strings, which count as absent.
    pub fn tidied(mut self) -> Result<Self, Refusal> {
        let Self { harness, mode, agent, title, from, scope, pr, model, thinking, session_id, resume_fanout, .. } =
            &mut self;
        for value in [harness, mode, agent, title, from, scope, pr, model, thinking, session_id, resume_fanout] {
            *value = value.as_deref().map(str::trim).filter(|value| !value.is_empty()).map(String::from);
        }
        self.add_dirs.iter_mut().for_each(|folders| folders.retain(|folder| !folder.trim().is_empty()));
        self.reviewer = self.reviewer.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        self.host = self.host.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        self.rounds = self.rounds.filter(|rounds| *rounds > 0);
        self.max_turns = self.max_turns.filter(|turns| *turns > 0);
        self.title = self.title.map(|title| text::one_line(&title, limits::TITLE_CHARS));
        match (self.mode.take(), self.agent.take()) {
            (Some(mode), Some(agent)) if mode != agent => {
                Err(Refusal::invalid("`mode` and `agent` are one parameter, so give only one of them."))
            }
            (mode, agent) => Ok(Self { mode: mode.or(agent), ..self }),
        }
    }

    /// Its task, or else the agent's default one.
    pub(super) fn task_for(&self, agent: &AgentDef) -> String {
        match (agent.default_task.as_ref().filter(|_| self.task.trim().is_empty()), &self.from) {
            (Some(default), Some(runs)) => format!("{default} (The work of {runs}.)"),
            (default, _) => default.unwrap_or(&self.task).clone(),
        }
    }

    fn allowances(&self) -> Allowances {
        let add_dirs = self.add_dirs.clone().unwrap_or_default();
        Allowances { budget_usd: self.max_budget_usd, timeout_sec: self.timeout_sec, add_dirs }
    }
}

impl Origin {
    pub fn is_person(&self) -> bool {
        matches!(self, Self::Person { .. } | Self::Rerun { .. })
    }

    /// Whether the reply comes before the result. Without a UI, pi exits as soon as a command returns.
    pub fn is_background(&self, call: &Call, request: &RunRequest) -> bool {
        request.background == Some(true)
            && call.caller.session.is_some()
            && (!self.is_person() || call.engine.host.has_ui())
    }

    pub(super) fn delivery(&self, call: &Call, request: &RunRequest) -> Delivery {
        match self {
            Self::Person { .. } | Self::Rerun { .. } => Delivery::Quiet,
            Self::Model if !self.is_background(call, request) => Delivery::Caller,
            _ => Delivery::Wake,
        }
    }

    /// What replaces the configured limits. Its folders need no approval.
    pub(super) fn granted(&self, request: &RunRequest) -> Allowances {
        match self {
            Self::Person { .. } | Self::Rerun { .. } => request.allowances(),
            Self::Review { of, .. } => {
                let add_dirs = of.add_dirs.iter().map(|folder| folder.to_string_lossy().into_owned()).collect();
                Allowances { add_dirs, ..Allowances::default() }
            }
            _ => Allowances::default(),
        }
    }

    /// What can only lower the configured limits. A folder outside the workspace needs approval.
    pub(super) fn suggested(&self, request: &RunRequest) -> Allowances {
        match self {
            Self::Model => {
                // Models fill optional numbers with zeros.
                let [budget_usd, timeout_sec] =
                    [request.max_budget_usd, request.timeout_sec].map(|limit| limit.filter(|limit| *limit != 0.0));
                Allowances { budget_usd, timeout_sec, ..request.allowances() }
            }
            Self::Rerun { recorded, .. } => recorded.clone(),
            _ => Allowances::default(),
        }
    }

    /// The command that checks the work, in place of the agent's. A model never names one.
    pub(super) fn verify(&self) -> Option<String> {
        match self {
            Self::Person { verify } | Self::Rerun { verify, .. } => verify.clone(),
            Self::FollowUp(ended) => ended.spec.own_verify(),
            _ => None,
        }
    }

    /// Earlier work is never repeated or continued in a wider tier than it had.
    pub(super) fn widest(&self) -> Option<Permission> {
        match self {
            Self::Rerun { widest, .. } => *widest,
            Self::FollowUp(ended) => ended.spec.permission(),
            _ => None,
        }
    }

    /// The agent that the entry point has read by itself.
    pub(super) fn agent(&self) -> Option<&AgentDef> {
        match self {
            Self::Controller(task) => Some(&task.agent),
            Self::Review { agent, .. } => agent.as_deref(),
            _ => None,
        }
    }

    /// The job that the run reviews.
    pub(super) fn reviewed(&self) -> Option<&RunSpec> {
        if let Self::Review { of, .. } = self { Some(of) } else { None }
    }

    pub(super) fn task(&self) -> Option<&AgentTask> {
        if let Self::Controller(task) = self { Some(task) } else { None }
    }
}
