//! A task's `state.json`. It is a superset of pi-split-work's, and fields that we do not know survive a write.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::controller::project::now_ms;
pub use crate::run::TaskStatus;
use crate::run::{Check, Listed, slips};

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    #[default]
    Running,
    Paused,
    Done,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SteeringStatus {
    #[serde(alias = "sending")]
    Queued,
    Delivered,
    Unconfirmed,
}

impl fmt::Display for SteeringStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    #[serde(default)]
    pub version: u32,
    pub id: String,
    /// A few characters that stand for its id. No other open task has them.
    pub name: Option<String>,
    pub title: String,
    pub status: TaskStatus,
    /// The number of its requirements.
    pub revision: u32,
    pub runs: Vec<TaskRun>,
    pub base_preparation: Option<Preparation>,
    /// Why it is paused, has failed, could not be accepted or was dropped.
    pub reason: Option<String>,
    #[serde(default)]
    pub after: Vec<String>,
    /// A dispatch that has not started.
    pub pending: Option<DispatchRequest>,
    /// The name of the worktree that all its runs share.
    pub worktree: Option<String>,
    /// Whether its last run left changes in that worktree.
    pub has_changes: Option<bool>,
    /// Without a worktree: the project's files that changed during its runs.
    pub changed_files: Option<Listed>,
    /// Without a worktree: the commit at which its first job with a reviewer began.
    pub first_commit: Option<String>,
    /// How its latest check went.
    pub check_passed: Option<bool>,
    /// When that was recorded, in milliseconds since the epoch.
    pub checked_at: Option<u64>,
    /// An agent has worked on it since its last check, and had none of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_check_due: bool,
    /// Whether a job's reviewer approved the work as it is now.
    pub approved: Option<bool>,
    /// The commit of its changes. Until the task is accepted, that may not be on the branch.
    pub commit: Option<String>,
    /// Once archived: whether that was by `complete`.
    pub accepted: Option<bool>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    pub name: String,
    pub agent: String,
}

/// What `dispatch` was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DispatchRequest {
    pub agent: String,
    pub guidance: Option<String>,
    pub model: Option<String>,
    pub think: Option<String>,
    pub base: Option<String>,
    pub base_version: Option<u32>,
    pub attach: Vec<String>,
    pub rounds: Option<u32>,
    pub reviewer: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRun {
    pub id: Option<String>,
    /// Empty until a harness has named it.
    pub session: String,
    pub agent: String,
    /// The last requirement that it was given.
    pub revision: u32,
    pub status: RunStatus,
    pub harness: Option<String>,
    /// Its model has answered, so the session holds its prompt.
    pub briefed: Option<bool>,
    pub is_read_only: Option<bool>,
    pub guidance: Option<String>,
    #[serde(default)]
    pub attached: Vec<String>,
    /// Those that it published.
    #[serde(default)]
    pub artifacts: Vec<String>,
    pub overview: Option<String>,
    pub tokens: Option<u64>,
    pub model: Option<String>,
    pub think: Option<String>,
    /// As the dispatch named them. The agent's later runs on the task keep both.
    pub rounds: Option<u32>,
    pub reviewer: Option<String>,
    /// A digest of the agent's definition.
    pub definition: Option<String>,
    pub session_file: Option<String>,
    pub base: Option<BaseVersion>,
    pub started_at: Option<u64>,
    pub ended_at: Option<u64>,
    pub updated_at: Option<u64>,
    pub activity: Option<String>,
    pub activity_since: Option<u64>,
    pub question: Option<String>,
    pub progress: Option<String>,
    pub footer_summary: Option<String>,
    pub footer_summary_at: Option<u64>,
    #[serde(default)]
    pub recent: Vec<Activity>,
    #[serde(default)]
    pub earlier_steering: Vec<Steering>,
    pub last_steering: Option<Steering>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseVersion {
    pub name: String,
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    pub activity: String,
    pub duration_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Steering {
    pub id: String,
    pub content: String,
    pub revision: u32,
    pub sent_at: u64,
    pub status: SteeringStatus,
    pub delivered_at: Option<u64>,
}

impl Task {
    /// Older tasks have only their id.
    pub fn short_name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    /// For a person: its title, after its short name unless that says the same.
    pub fn label(&self) -> String {
        match self.name.as_ref().filter(|name| !slips::plain(&self.title).starts_with(&slips::plain(name))) {
            Some(name) => format!("{name}: {}", self.title),
            None => self.title.clone(),
        }
    }

    /// pi-split-work did not record how a task came to be archived, so there a finished last run counts.
    pub fn is_accepted(&self) -> bool {
        self.status == TaskStatus::Archived && self.accepted.unwrap_or_else(|| self.last_run_is(RunStatus::Done))
    }

    pub fn note_check(&mut self, check: &Check) {
        (self.check_passed, self.checked_at, self.is_check_due) = (Some(!check.has_failed()), Some(now_ms()), false);
    }

    pub fn last_run_is(&self, status: RunStatus) -> bool {
        self.runs.last().is_some_and(|run| run.status == status)
    }

    pub fn last_run_of(&self, agent: &str) -> Option<&TaskRun> {
        self.runs.iter().rfind(|run| run.agent == agent)
    }

    /// The last requirement that a session has been given; `None` if it has not seen the task.
    pub fn seen_by(&self, session: &str) -> Option<u32> {
        self.runs.iter().filter(|run| run.session == session && run.is_briefed()).map(|run| run.revision).max()
    }

    /// The request that goes on with `last`, its last run. It has the guidance and attachments that `session` lacks.
    pub fn request_again(&self, last: &TaskRun, session: Option<&str>) -> DispatchRequest {
        let unfinished =
            self.runs.iter().rev().take_while(|run| run.agent == last.agent && run.status != RunStatus::Done);
        let mut request = DispatchRequest {
            agent: last.agent.clone(),
            model: last.model.clone(),
            think: last.think.clone(),
            ..DispatchRequest::default()
        };
        for run in unfinished.take_while(|run| session.is_none() || !run.is_briefed()) {
            request.guidance = match (&run.guidance, request.guidance) {
                (Some(earlier), Some(later)) if !later.contains(earlier) => Some(format!("{earlier}\n\n{later}")),
                (earlier, later) => later.or_else(|| earlier.clone()),
            };
            request.attach.retain(|name| !run.attached.contains(name));
            request.attach.splice(..0, run.attached.clone());
        }
        request
    }

    pub fn pause(&mut self, reason: &str) {
        (self.status, self.reason) = (TaskStatus::Paused, Some(reason.to_owned()));
        if let Some(run) = self.runs.last_mut().filter(|run| run.status == RunStatus::Running) {
            run.close(RunStatus::Paused, run.updated_at);
        }
    }

    /// Nobody has recorded which of the project's files its run changed.
    pub fn pause_after_a_crash(&mut self) {
        self.pause("pi ended while it was running.");
        if self.worktree.is_none() && self.runs.last().is_some_and(|run| run.is_read_only != Some(true)) {
            self.changed_files = Some(Listed::unknown().and(&self.changed_files.take().unwrap_or_default()));
        }
    }

    /// A pause, a question and a failure each still need their own answer, so those stay.
    pub fn revise(&mut self, revision: u32) {
        self.revision = revision;
        if matches!(self.status, TaskStatus::Open | TaskStatus::Review) {
            self.status = TaskStatus::Stale;
        }
    }

    /// Brings what pi-split-work stored up to date. It had one status for several of ours.
    pub fn upgrade(&mut self) {
        match self.status {
            TaskStatus::Blocked | TaskStatus::Stale if self.last_run_is(RunStatus::Failed) => {
                self.status = TaskStatus::Failed;
                self.reason = self.runs.last().and_then(|run| run.overview.clone());
            }
            TaskStatus::Stale if self.last_run_is(RunStatus::Paused) => self.status = TaskStatus::Paused,
            _ => {}
        }
        // It wrote an empty text for a run without guidance.
        for run in &mut self.runs {
            run.guidance.take_if(|guidance| guidance.trim().is_empty());
        }
        self.version = VERSION;
    }
}

impl TaskRun {
    pub fn is_briefed(&self) -> bool {
        self.briefed.unwrap_or(self.status == RunStatus::Done)
    }

    pub fn steering(&self) -> impl Iterator<Item = &Steering> {
        self.earlier_steering.iter().chain(&self.last_steering)
    }

    pub fn queued_steering(&mut self) -> impl Iterator<Item = &mut Steering> {
        let all = self.earlier_steering.iter_mut().chain(&mut self.last_steering);
        all.filter(|steering| steering.status == SteeringStatus::Queued)
    }

    pub fn close(&mut self, status: RunStatus, at: Option<u64>) {
        (self.status, self.ended_at, self.activity, self.activity_since) = (status, at, None, None);
        self.queued_steering().for_each(|steering| steering.status = SteeringStatus::Unconfirmed);
    }
}
