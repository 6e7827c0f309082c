//! The backlog: the tasks of one stretch of work, what they and their controller have spent, and whether all of it is
//! paused. It outlasts restarts, so a budget does too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::controller::project::LOCK_FOLDER;
use crate::run::{RunKey, RunSnapshot, Spend};
use crate::store::files;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Backlog {
    version: u32,
    /// The session that began it.
    author: String,
    /// The short name of each, by its id. Archived ones stay.
    pub tasks: BTreeMap<String, String>,
    /// By each session that has worked on it: what that has spent as the controller.
    pub controller_usd: BTreeMap<String, f64>,
    attempts: BTreeMap<RunKey, Effort>,
    pub pause: Option<Pause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Effort {
    task: String,
    spend: Spend,
    elapsed_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pause {
    ByUser,
    BudgetSpent,
}

impl Pause {
    pub fn cause(self) -> &'static str {
        match self {
            Self::ByUser => "All work is paused by /split pause, until /split continue.",
            Self::BudgetSpent => {
                "All work is paused, because delegate.split.maxBudgetUsd is spent. Raise it in pi's settings.json, then type /split continue."
            }
        }
    }
}

fn path(project: &Path) -> PathBuf {
    project.join(LOCK_FOLDER).join("backlog.json")
}

impl Backlog {
    pub fn begun_by(session: &str) -> Self {
        Self { author: session.to_owned(), ..Self::default() }
    }

    /// Tidying up the tasks that another session has left is not enough.
    pub fn is_work_of(&self, session: &str) -> bool {
        self.author == session || self.attempts.keys().any(|key| key.session == session)
    }

    /// A repository could bring such a file, so no amount in it is taken to be below zero.
    pub fn load(project: &Path) -> Self {
        let mut backlog: Self = files::read_json(&path(project)).unwrap_or_default();
        let of_agents = backlog.attempts.values_mut().filter_map(|effort| effort.spend.usd.as_mut());
        of_agents.chain(backlog.controller_usd.values_mut()).for_each(|usd| *usd = usd.max(0.0));
        backlog
    }

    /// If it cannot be written, it still holds in memory.
    pub fn save(&mut self, project: &Path) {
        self.version = VERSION;
        let path = path(project);
        let write = || files::write_atomically(&path, &serde_json::to_vec(self)?);
        if let Err(error) = files::refuse_newer(&path, VERSION).and_then(|()| write()) {
            tracing::warn!(%error, "cannot write the backlog");
        }
    }

    /// Tells whether the attempt's spend has changed.
    pub fn record(&mut self, key: &RunKey, task: &str, snapshot: &RunSnapshot) -> bool {
        let effort = Effort { task: task.to_owned(), spend: snapshot.spend, elapsed_ms: snapshot.elapsed_ms };
        self.attempts.insert(key.clone(), effort).is_none_or(|before| before.spend != snapshot.spend)
    }

    /// The task's spend and its time at work, if it has run in this backlog.
    pub fn effort_on(&self, task: &str) -> Option<(Spend, u64)> {
        let own: Vec<_> = self.attempts.values().filter(|effort| effort.task == task).collect();
        let totals = (own.iter().map(|effort| effort.spend).sum(), own.iter().map(|effort| effort.elapsed_ms).sum());
        (!own.is_empty()).then_some(totals)
    }

    pub fn of_agents(&self) -> Spend {
        self.attempts.values().map(|effort| effort.spend).sum()
    }

    pub fn of_controller(&self) -> Spend {
        Spend::of_usd(self.controller_usd.values().fold(0.0, |sum, usd| sum + usd))
    }

    pub fn total(&self) -> Spend {
        [self.of_agents(), self.of_controller()].into_iter().sum()
    }

    pub fn has_spent(&self, cap_usd: f64) -> bool {
        self.total().usd.is_some_and(|usd| usd >= cap_usd)
    }
}
