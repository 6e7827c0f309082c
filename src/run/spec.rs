//! What a run is asked to do, and within which limits. It is stored in the journal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Assignment, Permission, Refusal, Rounds, limits, text};

/// The harness that is a pi session in this process.
pub const PI_HARNESS: &str = "pi";
pub const THINKING_LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

/// The level that a person or a model named, as one of [`THINKING_LEVELS`].
pub fn thinking_level(asked: Option<&str>) -> Result<Option<String>, Refusal> {
    match asked.map(|level| level.trim().to_lowercase()).filter(|level| !level.is_empty()) {
        Some(level) if !THINKING_LEVELS.contains(&level.as_str()) => Err(Refusal::invalid(format!(
            "{:?} is not a thinking level. Name one of: {}.",
            text::one_line(&level, 60),
            THINKING_LEVELS.join(", ")
        ))),
        level => Ok(level),
    }
}

/// The strictest of several limits, of which any may be absent.
pub fn lowest<T: PartialOrd>(limits: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    limits.into_iter().flatten().reduce(|one, other| if other < one { other } else { one })
}

/// A child's whole environment. It comes from JavaScript, because under Bun `process.env` is invisible to Rust.
pub type Env = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum WorkerKind {
    /// A worker that is held to a permission tier.
    Harness {
        name: String,
        mode: String,
        permission: Permission,
        /// The CLI's own mode, in place of the one that the tier would choose.
        native: Option<String>,
    },
    /// A pi session that is no harness: in this process, or with an assignment, in one of its own.
    // Stored journals have this name.
    #[serde(rename = "sidekick")]
    Subagent {
        /// It starts with the parent's conversation up to this entry.
        fork: Option<String>,
        /// The name of the agent that it is.
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<String>,
        /// That agent's tier, if it has one.
        #[serde(skip_serializing_if = "Option::is_none")]
        permission: Option<Permission>,
    },
}

impl WorkerKind {
    pub const PLAIN_SUBAGENT: Self = Self::Subagent { fork: None, agent: None, permission: None };
}

/// A private copy of a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Isolation {
    /// Holds the worktree and what is known of it. Its last part is the worktree's name.
    pub folder: PathBuf,
    /// Where the run would have worked otherwise.
    pub origin: PathBuf,
    /// It is another run's, and this one only reads there.
    #[serde(rename = "isBorrowed", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_borrowed: bool,
}

impl Isolation {
    pub fn own(folder: PathBuf, origin: PathBuf) -> Self {
        Self { folder, origin, is_borrowed: false }
    }
}

/// A run's place among those that were given one task, and that report together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fanout {
    pub id: String,
    pub place: usize,
    /// The harnesses that were asked for and are no members.
    pub absent: Vec<Absent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Absent {
    pub harness: String,
    pub is_unknown: bool,
    pub why: String,
}

/// What a request named by itself, before settings and templates, so that it can be made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Asked {
    pub by_person: bool,
    pub scope: Option<String>,
    pub pr: Option<String>,
    pub add_dirs: Vec<String>,
    pub model: Option<String>,
    pub budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u32>,
    /// For a subagent: the runs whose work it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Its result comes as a message, which has to say what it answers.
    pub in_background: bool,
    /// The tool `subagent` started it, although it is on a harness.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub as_subagent: bool,
    /// Read it through [`RunSpec::granted`], since older records lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted: Option<Granted>,
}

/// The limits that a person set for a run. They replace the configured ones in its later attempts too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Granted {
    pub budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSpec {
    pub worker: WorkerKind,
    /// As the caller wrote it, without a template or a diff.
    pub task: String,
    /// It stays the same through all the run's attempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub cwd: PathBuf,
    pub model: Option<String>,
    /// One of [`THINKING_LEVELS`].
    pub thinking: Option<String>,
    /// The worker's own session to continue.
    pub resume: Option<String>,
    pub budget_usd: Option<f64>,
    pub timeout_ms: Option<u64>,
    /// Folders that count as part of the workspace.
    #[serde(default)]
    pub add_dirs: Vec<PathBuf>,
    /// A shell command that checks the work.
    pub verify: Option<String>,
    /// `verify` is the project's, and checks only a run that has changed something.
    #[serde(default)]
    pub verify_is_default: bool,
    /// Present if the run is a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<Rounds>,
    /// For a run on pi: the only tools that it has, by pi's names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u32>,
    pub isolation: Option<Isolation>,
    /// The machine that does the work, by its name in the settings. `cwd` is then in the copy that gets the changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub fanout: Option<Fanout>,
    #[serde(default)]
    pub asked: Asked,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Assignment>,
}

impl RunSpec {
    pub fn new(worker: WorkerKind, task: String, cwd: PathBuf) -> Self {
        Self {
            worker,
            task,
            cwd,
            model: None,
            thinking: None,
            resume: None,
            budget_usd: None,
            timeout_ms: None,
            add_dirs: Vec::new(),
            title: None,
            verify: None,
            verify_is_default: false,
            rounds: None,
            tools: None,
            max_turns: None,
            isolation: None,
            host: None,
            fanout: None,
            asked: Asked::default(),
            assignment: None,
        }
    }

    pub fn granted(&self) -> Granted {
        let Asked { granted, by_person, budget_usd, timeout_sec, .. } = self.asked;
        let of_person = by_person.then(|| Granted { budget_usd: budget_usd.and(self.budget_usd), timeout_sec });
        granted.or(of_person).unwrap_or_default()
    }

    pub fn is_subagent(&self) -> bool {
        matches!(self.worker, WorkerKind::Subagent { .. })
    }

    pub fn harness(&self) -> Option<&str> {
        if let WorkerKind::Harness { name, .. } = &self.worker { Some(name) } else { None }
    }

    pub fn mode(&self) -> Option<&str> {
        if let WorkerKind::Harness { mode, .. } = &self.worker { Some(mode) } else { None }
    }

    pub fn permission(&self) -> Option<Permission> {
        match self.worker {
            WorkerKind::Harness { permission, .. } => Some(permission),
            WorkerKind::Subagent { permission, .. } => permission,
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.permission() == Some(Permission::Readonly)
    }

    /// The mode, or the agent that a subagent is.
    pub fn agent(&self) -> Option<&str> {
        if let WorkerKind::Subagent { agent, .. } = &self.worker { agent.as_deref() } else { self.mode() }
    }

    /// Runs of the first release have none stored.
    pub fn title(&self) -> String {
        self.title.clone().unwrap_or_else(|| text::one_line(&self.task, limits::TITLE_CHARS))
    }

    /// The worktree that holds this run's changes.
    pub fn own_copy(&self) -> Option<&Isolation> {
        self.isolation.as_ref().filter(|isolation| !isolation.is_borrowed)
    }

    /// The command that a request or an agent has named.
    pub fn own_verify(&self) -> Option<String> {
        self.verify.clone().filter(|_| !self.verify_is_default)
    }

    pub fn reviewer(&self) -> Option<&str> {
        self.rounds.as_ref()?.reviewer.as_deref()
    }

    pub fn native_mode(&self) -> Option<&str> {
        if let WorkerKind::Harness { native, .. } = &self.worker { native.as_deref() } else { None }
    }

    /// For a fork: the last entry of the parent's conversation that it starts with.
    pub fn fork_point(&self) -> Option<&str> {
        if let WorkerKind::Subagent { fork, .. } = &self.worker { fork.as_deref() } else { None }
    }

    pub fn runs_on_pi(&self) -> bool {
        self.harness().is_none_or(|name| name == PI_HARNESS)
    }

    /// The user's own folder, which differs from `cwd` in a worktree.
    pub fn origin(&self) -> &Path {
        self.isolation.as_ref().map_or(&self.cwd, |isolation| &isolation.origin)
    }

    pub fn fanout_id(&self) -> Option<&str> {
        self.fanout.as_ref().map(|fanout| fanout.id.as_str())
    }

    /// As the setting `fallbacks` names it: `codex`, `claude:opus`, or for a run on pi, `provider/id`.
    pub fn worker_name(&self) -> String {
        let parts = [self.harness().filter(|_| !self.runs_on_pi()), self.model.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }

    /// Such as ` on box`. Empty for a run on this machine.
    pub fn on_host(&self) -> String {
        self.host.iter().map(|host| format!(" on {host}")).collect()
    }

    /// Who does the work: `claude review`, or a subagent's agent and its model without the provider.
    pub fn label(&self) -> String {
        match &self.worker {
            WorkerKind::Harness { name, mode, .. } => format!("{name} {mode}{}", self.on_host()),
            WorkerKind::Subagent { .. } if self.assignment.is_some() => {
                self.assignment.iter().map(|assignment| assignment.agent.as_str()).collect()
            }
            WorkerKind::Subagent { agent, .. } => {
                let model = self.model.as_deref().unwrap_or("default");
                let model = model.split_once('/').map_or(model, |(_, id)| id);
                agent.as_ref().map_or(model.to_owned(), |agent| format!("{agent} {model}"))
            }
        }
    }
}
