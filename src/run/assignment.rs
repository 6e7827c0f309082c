//! What ties a run to a task in controller mode's tracker.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub task: String,
    /// The task's short name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub agent: String,
}

impl Assignment {
    /// The project's folder of tasks.
    pub const TRACKER: &str = ".pi/tracker";
    /// The file in a task's folder that has its status.
    pub const STATE: &str = "state.json";
    /// The project's folder for its controller's lock and accounts.
    pub const CONTROLLER: &str = ".pi/split-controller";

    /// Whether `file` is one that the controller writes while an agent runs.
    pub fn is_record(file: &Path) -> bool {
        file.ancestors().any(|folder| folder.ends_with(Self::TRACKER) || folder.ends_with(Self::CONTROLLER))
    }
}

/// What an agent tells its controller while it works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "content", rename_all = "camelCase")]
pub enum AgentMessage {
    Progress(String),
    Question(String),
    /// The name of an artifact that it has published.
    Artifact(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskStatus {
    #[default]
    Open,
    /// Dispatched, and held until the tasks in `after` are accepted.
    Waiting,
    Running,
    Paused,
    Review,
    /// It has a requirement that its last run never saw.
    Stale,
    /// Its agent asked a question.
    Blocked,
    Failed,
    Archived,
}

/// How a run on a task ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskEvent {
    Completed,
    Question,
    /// Also for a job that has used up its rounds, or could not be reviewed.
    Failed,
    #[default]
    Paused,
    /// Its next attempt follows at once, for a message that it had not read.
    Continuing,
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for TaskEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the end of a run meant for its task. It is journaled with the outcome, so a late result still says it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskUpdate {
    pub event: TaskEvent,
    pub task_status: Option<TaskStatus>,
    pub question: Option<String>,
    pub artifacts: Vec<String>,
    /// The status of each steering message, oldest first.
    pub steering: Vec<String>,
    /// What the controller has to know before its next step.
    pub advice: Option<String>,
}
