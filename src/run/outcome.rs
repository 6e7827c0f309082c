//! Where a run stands, and how it ended.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::{Failure, Hold, Hop, Listed, Payer, Review, Round, RunKey, RunSpec, Share, Spend, TaskUpdate, text};

/// `interrupted` means that pi ended first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Done,
    Failed,
    Stopped,
    Interrupted,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Completed,
    Error,
    /// The worker ended without a result.
    Crashed,
    CutOff,
    BudgetExceeded,
    Timeout,
    Stopped,
    Interrupted,
}

impl Reason {
    pub fn status(self) -> Status {
        match self {
            Self::Completed => Status::Done,
            Self::Error | Self::Crashed | Self::CutOff | Self::BudgetExceeded | Self::Timeout => Status::Failed,
            Self::Stopped => Status::Stopped,
            Self::Interrupted => Status::Interrupted,
        }
    }
}

/// What is known of an attempt so far. It is journaled as the run goes, so that it outlasts `kill -9`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunSnapshot {
    pub session_id: Option<String>,
    pub model: Option<String>,
    pub spend: Spend,
    pub turns: u32,
    /// With copying and checking, and without queueing and dialogs.
    pub elapsed_ms: u64,
    pub first_output_ms: Option<u64>,
    pub context_tokens: Option<u64>,
    pub context_window: Option<u64>,
    /// The start of the answer. The transcript has all of it, from `output_line` on.
    pub output: String,
    pub output_is_cut: bool,
    pub output_line: usize,
    /// The first few of `denial_count`.
    pub denials: Vec<String>,
    pub denial_count: usize,
    /// The worker does not report every denial, so an empty list proves nothing.
    pub hides_denials: bool,
    /// Absent for a worker that has its own sandbox, or no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// Its harness was declared in the settings, although one of that name may be built in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_declared: bool,
    /// It has a budget, and no cost was known in time to keep to it.
    pub ignores_budget: bool,
    /// Steering messages that the worker's model never got.
    pub undelivered: Vec<String>,
    pub notes: Vec<String>,
    /// Those of the notes that are about templates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub template_notes: Vec<String>,
    /// What the reader must not miss, although the run did not fail.
    pub warnings: Vec<String>,
    /// See [`super::Event::SessionCost`].
    pub session_usd: Option<f64>,
    /// Why the attempt failed, if the cause is of a known kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// `spend` includes theirs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hops: Vec<Hop>,
    /// In a job: what its writer and its reviewers have spent so far, apart from hops. `spend` includes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// For a job that has a reviewer: of the work as it is now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// For a job that has a reviewer and no worktree: the commit at which it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<Payer>,
    /// The worker's last words, if it went on to call a tool and then ended without an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<String>,
    pub check: Option<Check>,
    /// For a run in a worktree.
    pub changes: Option<Changes>,
    /// For a run that could write in the user's own folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlace>,
    /// For a run with an assignment.
    #[serde(rename = "handover", skip_serializing_if = "Option::is_none")]
    pub task_update: Option<Box<TaskUpdate>>,
}

/// How the run's `verify` command went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Check {
    Exited { code: i32, output_tail: String },
    Unfinished { why: String, output_tail: String },
    Skipped { why: String },
}

impl Check {
    pub fn has_failed(&self) -> bool {
        !matches!(self, Self::Exited { code: 0, .. } | Self::Skipped { .. })
    }

    /// For a prompt: how the command `script` went, and if it failed, with which output.
    pub fn account(&self, script: &str) -> String {
        let output = Some(self.output_tail()).filter(|output| self.has_failed() && !output.is_empty());
        let output = output.map(|output| format!(" Its output ended so:\n\n{}", text::fenced("", output)));
        format!("The check `{script}` was run on the work so far, and {self}.{}", output.unwrap_or_default())
    }

    /// The few lines of its output that most likely say what went wrong: from the first that names a fault, or the last.
    pub fn gist(&self) -> Vec<&str> {
        const LINES: usize = 5;
        const SIGNS: [&str; 6] = ["error", "fail", "cannot", "not found", "panic", "not ok"];
        let lines: Vec<_> =
            self.output_tail().lines().filter(|line| self.has_failed() && !line.trim().is_empty()).collect();
        let last_few = lines.len().saturating_sub(LINES);
        let named = lines.iter().position(|line| SIGNS.iter().any(|sign| line.to_lowercase().contains(sign)));
        lines.into_iter().skip(named.unwrap_or(last_few).min(last_few)).take(LINES).collect()
    }

    pub fn output_tail(&self) -> &str {
        match self {
            Self::Exited { output_tail, .. } | Self::Unfinished { output_tail, .. } => output_tail,
            Self::Skipped { .. } => "",
        }
    }
}

/// The files of the user's own folder that changed during a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InPlace {
    /// By the run's edit tools.
    pub edited: Listed,
    /// By its commands, or by something else at the same time.
    pub other: Listed,
}

impl InPlace {
    pub fn all(&self) -> Listed {
        Listed {
            first: [&self.edited.first[..], &self.other.first].concat(),
            count: self.edited.count + self.other.count,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { code: 0, .. } => write!(f, "passed"),
            Self::Exited { code, .. } => write!(f, "failed (exit {code})"),
            Self::Unfinished { why, .. } => write!(f, "failed ({why})"),
            Self::Skipped { why } => write!(f, "skipped ({why})"),
        }
    }
}

/// How a worktree differs from the files that it started with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub file_count: usize,
    pub added_lines: usize,
    pub removed_lines: usize,
    /// The first few of `file_count`.
    pub files: Vec<String>,
    pub patch: PathBuf,
    /// The first few ignored paths that were written to. No patch holds them.
    #[serde(default)]
    pub ignored: Vec<String>,
    #[serde(default)]
    pub deleted: Listed,
    /// The files in which the changes remove content that no commit holds.
    #[serde(default)]
    pub uncommitted: Listed,
    /// Work that the run left in git and not in its files: commits, stashes and repositories.
    #[serde(default)]
    pub in_git_only: Listed,
    /// The files in which a conflict with the project is still to be resolved.
    #[serde(default)]
    pub unresolved: Listed,
}

impl Changes {
    /// Whether removing the worktree would lose nothing.
    pub fn is_empty(&self) -> bool {
        self.file_count == 0 && self.ignored.is_empty() && self.in_git_only.is_empty()
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file_count {
            0 => write!(f, "no changes"),
            count => write!(f, "{} +{} -{}", text::count(count, "file"), self.added_lines, self.removed_lines),
        }
    }
}

impl RunSnapshot {
    pub fn spend_before_last_leg(&self) -> Spend {
        self.hops.iter().map(|hop| hop.spend).chain(self.shares.iter().map(|share| share.spend)).sum()
    }

    pub fn last_leg_spend(&self) -> Spend {
        self.spend.since(self.spend_before_last_leg())
    }

    pub fn failed_check(&self, spec: &RunSpec) -> Option<String> {
        Some(self.check.as_ref().filter(|check| check.has_failed())?.account(spec.verify.as_ref()?))
    }

    /// What the run's next attempt has to be told is still wrong.
    pub fn open_fault(&self, spec: &RunSpec) -> Option<String> {
        self.failed_check(spec).or_else(|| self.review.as_ref()?.feedback())
    }

    /// Whether the run is known to have left every file as it was.
    pub fn changed_nothing(&self) -> bool {
        let in_place = || self.in_place.as_ref().is_some_and(|files| files.all().is_empty());
        self.changes.as_ref().map_or_else(in_place, |changes| changes.file_count == 0)
    }

    pub fn context_percent(&self) -> Option<f64> {
        let window = self.context_window.filter(|window| *window > 0)?;
        Some(100.0 * self.context_tokens? as f64 / window as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub reason: Reason,
    /// The cause in a sentence, for every reason but `Completed`.
    pub cause: Option<String>,
    #[serde(rename = "standing")]
    pub snapshot: RunSnapshot,
}

impl Outcome {
    pub fn status(&self) -> Status {
        self.reason.status()
    }

    /// The status, qualified so that a run with denied calls or a failed check never reads as plain success.
    pub fn verdict(&self) -> String {
        let approval = self.snapshot.review.as_ref().filter(|review| **review == Review::Approve);
        let words = [self.status().to_string()].into_iter().chain(approval.map(Review::to_string));
        words.chain(self.reservations()).collect::<Vec<_>>().join(", ")
    }

    fn reservations(&self) -> impl Iterator<Item = String> {
        let RunSnapshot { denial_count, warnings, unanswered, .. } = &self.snapshot;
        let words = [
            unanswered.as_ref().map(|_| "no answer".to_owned()),
            (*denial_count > 0).then(|| format!("{denial_count} denied")),
            self.has_failed_check().then(|| "verify failed".to_owned()),
            self.missing_approval().map(Review::to_string),
            (!warnings.is_empty()).then(|| text::count(warnings.len(), "warning")),
        ];
        words.into_iter().flatten()
    }

    /// Whether the verdict takes something back of the status.
    pub fn is_qualified(&self) -> bool {
        self.reservations().next().is_some()
    }

    /// The review, if there was to be one and it is no approval.
    pub fn missing_approval(&self) -> Option<&Review> {
        self.snapshot.review.as_ref().filter(|review| **review != Review::Approve)
    }

    pub fn has_failed_check(&self) -> bool {
        self.snapshot.check.as_ref().is_some_and(Check::has_failed)
    }

    /// What an exit code of 0 stands for.
    pub fn is_ok(&self) -> bool {
        self.status() == Status::Done && !self.has_failed_check() && self.missing_approval().is_none()
    }
}

/// An ended attempt, with all that its result needs.
#[derive(Clone, Debug)]
pub struct Finished {
    pub key: RunKey,
    pub spec: Arc<RunSpec>,
    pub transcript: PathBuf,
    /// By the run's attempts before this one.
    pub spent_earlier: Spend,
    pub outcome: Outcome,
}

impl Finished {
    /// The files that the run has changed in the user's own folder, in this attempt and in those of its job before it.
    pub fn files_changed_in_place(&self) -> Listed {
        let is_in_place = self.spec.isolation.is_none() && !self.spec.is_read_only();
        let own = match &self.outcome.snapshot.in_place {
            Some(files) => files.all(),
            None if is_in_place && self.outcome.reason == Reason::Interrupted => Listed::unknown(),
            None => Listed::default(),
        };
        self.spec.rounds.iter().fold(own, |files, rounds| files.and(&rounds.earlier_files))
    }

    /// The worker's own session, in which the run can go on.
    pub fn session_id(&self) -> Option<&String> {
        self.outcome.snapshot.session_id.as_ref().or(self.spec.resume.as_ref())
    }
}
