//! All that the engine needs for one attempt. Only `plan` builds one. For a later leg, round or review, the engine
//! makes a copy with another session to resume, budget or place in the queue.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::pool::Admission;
use super::session::Delivery;
use crate::harness::Abilities;
use crate::run::{Env, Event, Finished, Listed, Outcome, RunId, RunKey, RunSnapshot, RunSpec};
use crate::store::settings::Settings;
use crate::worker::Worker;

#[derive(Clone)]
pub struct RunPlan {
    /// The part that is stored. The rest is decided afresh for each attempt.
    pub spec: Arc<RunSpec>,
    pub prompt: String,
    pub worker: Worker,
    pub env: Env,
    pub settings: Arc<Settings>,
    pub admission: Admission,
    pub delivery: Delivery,
    /// The ended run whose next attempt this is.
    pub continues: Option<RunId>,
    pub loads_project_config: bool,
    /// Folders outside the workspace that the prompt points to.
    pub readable: Vec<PathBuf>,
    /// A digest of the agent's instructions, so that a resume can tell whether the session has them.
    pub instructions: Option<String>,
    /// The project's command that prepares a new worktree.
    pub setup: Option<String>,
    /// For the result.
    pub notes: Vec<String>,
    /// Those of the notes that are about templates.
    pub template_notes: Vec<String>,
    /// The same attempt on each worker that may take it over, or why that worker cannot.
    pub fallbacks: Vec<Result<RunPlan, String>>,
    /// It is a fallback on another harness than the one that was asked for.
    pub is_stand_in: bool,
    /// For a job that has a reviewer.
    pub review: Option<Arc<dyn ReviewPlanner>>,
    pub observer: Option<Arc<dyn RunObserver>>,
    /// Plans the attempt that follows this one, for messages that its worker did not read.
    pub after_unread: fn(&Self, &Finished, &str) -> Self,
}

impl RunPlan {
    pub(super) fn takes_steering(&self) -> bool {
        self.abilities().is_none_or(|abilities| abilities.steers)
    }

    /// Absent for a worker that is no harness.
    pub(super) fn abilities(&self) -> Option<Abilities> {
        Some(self.worker.cli()?.abilities(self.spec.permission()?))
    }
}

/// Plans each review of a job. All that can refuse or ask was settled when the job was planned.
pub trait ReviewPlanner: Send + Sync {
    /// The error completes "It is unreviewed, since".
    fn plan(&self, work: Submission) -> BoxFuture<'_, Result<RunPlan, String>>;
}

/// A job's work, as its reviewer gets it.
pub struct Submission {
    /// What the writer was told after its task.
    pub messages: Vec<String>,
    pub report: String,
    /// How `verify` went.
    pub check: Option<String>,
    /// Those of the review before.
    pub findings: Option<String>,
    pub changed: Changed,
}

#[derive(Clone)]
pub enum Changed {
    /// The run is read-only, so its answer is its work.
    Nothing,
    InCopy {
        patch: PathBuf,
    },
    /// `since` is the commit that the project was at, since a writer may commit.
    InPlace {
        files: Listed,
        since: Option<String>,
    },
}

/// Whether another attempt follows at once, for a message that the worker did not read.
#[derive(Clone, Copy, PartialEq)]
pub enum NextAttempt {
    Follows,
    None,
}

/// For an entry point that keeps its own record of a run, whoever steers or stops it.
/// Its methods may be called while the run's session is locked for recording, so they must not call the engine.
pub trait RunObserver: Send + Sync {
    /// An attempt has left the queue, and its worker is about to get `prompt`.
    fn began(&self, plan: &RunPlan, prompt: &str);

    fn heard(&self, events: &[Event]);

    /// Something other than its worker is at work for it, such as `verifying`.
    fn is_at_step(&self, step: &str);

    /// `snapshot` has just been journaled.
    fn progressed(&self, key: &RunKey, snapshot: &RunSnapshot);

    /// Why the entry point's runs may not go on, if so.
    fn pause(&self) -> Option<String>;

    /// Its worker has ended, and the attempt will go on with another, or later.
    fn waits(&self, why: &str);

    /// Comes before the outcome is journaled. Tells whether the result may wake the parent.
    fn ended(&self, key: &RunKey, outcome: &mut Outcome, next: NextAttempt) -> bool;
}
