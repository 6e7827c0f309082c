//! A job's rounds: after each of its writer's attempts, whether the work is done, goes back, or is given up.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::attempt::{Attempt, NOT_REACHED};
use super::review;
use super::work::{Channels, Work};
use crate::engine::run_plan::{Changed, ReviewPlanner, Submission};
use crate::run::{Check, Ending, FeedKind, Listed, Reason, Review, RunSnapshot, Spend, limits, random_hex, text};
use crate::workspace::{self, Git, inventory};

const GIST_CHARS: usize = 160;
const REPORT_AGAIN: &str = "Then report on the whole task as it now stands, since only your last message is read.";

pub struct Job {
    /// The writer's attempts that are left after the one under way.
    rounds_left: u32,
    reviewer: Option<Arc<dyn ReviewPlanner>>,
    /// For work in the user's own folder: the commit that it started from.
    first_commit: Option<String>,
    /// A digest of the work that was last sent back, and why it was.
    sent_back: Option<(String, Fault)>,
    findings: Option<String>,
    spent_before_round: Spend,
}

/// Why work goes back to its writer.
#[derive(Clone, PartialEq)]
enum Fault {
    /// With the check's account.
    Check(String),
    Conflicts(Listed),
    Findings(String),
}

impl Fault {
    fn feedback(&self) -> String {
        let what = match self {
            Self::Check(account) => {
                format!("{account}\n\nMend the cause. Do not weaken the check or its tests to make it pass.")
            }
            Self::Conflicts(files) => {
                format!("Conflicts are still unresolved in {files}. Resolve each, and leave no marker.")
            }
            Self::Findings(findings) => Review::Revise { findings: findings.clone() }.feedback().unwrap_or_default(),
        };
        format!("{what} {REPORT_AGAIN}")
    }
}

impl Job {
    /// Starts the first round, if the run is a job.
    pub async fn begin(attempt: &Attempt) -> Option<Self> {
        let (plan, spec) = (&attempt.plan, &attempt.plan.spec);
        let rounds_left = spec.rounds.as_ref()?.most.saturating_sub(1);
        let git = Git::plain(&spec.cwd, &plan.env).ok().filter(|_| spec.isolation.is_none() && plan.review.is_some());
        let first_commit = match (git, &spec.rounds.as_ref()?.first_commit) {
            (Some(git), Some(earlier)) if git.has(earlier).await => Some(earlier.clone()),
            (Some(git), _) => git.head().await,
            (None, _) => None,
        };
        attempt.progress().snapshot.first_commit = first_commit.clone();
        attempt.progress().begin_round();
        let (reviewer, spent_before_round) = (plan.review.clone(), Spend::default());
        Some(Self { rounds_left, reviewer, first_commit, sent_back: None, findings: None, spent_before_round })
    }

    /// Call when the writer has ended and its work has been checked. Gives the job's ending, or starts the next round
    /// and gives what the writer is to be told.
    pub async fn after_round(
        &mut self,
        writer: &mut Work,
        channels: &mut Channels,
        ending: Ending,
    ) -> ControlFlow<Ending, Vec<String>> {
        let fault = match ending {
            Ending::Completed => self.judge(writer, channels).await,
            Ending::Failed(..) => {
                writer.attempt.progress().add_step("did not finish".into());
                Break(ending)
            }
        };
        self.close_round(&writer.attempt);
        let feedback = Vec::from_iter(fault?.as_ref().map(Fault::feedback));
        may_go_on(&writer.attempt, channels)?;
        let last = writer.place.take();
        writer.begin_step(channels, last).await.map_or_else(Break, Continue)?;

        let (attempt, transcript) = (&writer.attempt, channels.transcript(&writer.attempt));
        let mut progress = attempt.progress();
        progress.begin_round();
        progress.snapshot.review = self.reviewer.as_ref().map(|_| Review::unreviewed(NOT_REACHED));
        transcript.heading(&format!("Round {}", progress.snapshot.rounds.len()));
        for message in progress.unread.clone().iter().chain(&feedback) {
            progress.announce(FeedKind::Message, message, transcript);
        }
        Continue(feedback)
    }

    /// `Continue` means that the writer works again: to fix a fault, or with `None`, to answer a new message.
    async fn judge(&mut self, writer: &mut Work, channels: &mut Channels) -> ControlFlow<Ending, Option<Fault>> {
        writer.close_accounts().await;
        let attempt = writer.attempt.clone();
        let (snapshot, has_asked) = {
            let progress = attempt.progress();
            (progress.snapshot(limits::RESULT_CHARS), progress.has_asked)
        };
        if has_asked {
            attempt.progress().add_step("asked a question".into());
            attempt.progress().snapshot.review = None;
            return Break(Ending::Completed);
        }
        let changed = self.changed(&attempt, &snapshot).await;
        let digest = digest(&attempt, &changed, &snapshot).await;
        let unmended = self.sent_back.take().filter(|(before, _)| *before == digest).map(|(_, fault)| fault);
        let is_empty = is_empty(&changed, &snapshot);
        let work = if unmended.is_some() || is_empty { "changed nothing".into() } else { summary(&changed, &snapshot) };
        let check = snapshot.check.as_ref().filter(|check| !matches!(check, Check::Skipped { .. }));
        [work]
            .into_iter()
            .chain(check.map(|check| format!("verify {check}")))
            .for_each(|step| attempt.progress().add_step(step));
        if let Some(stop) = channels.controls.stop.clone().filter(|_| attempt.progress().is_stopping) {
            return Break(stop);
        }

        let has_message = || !attempt.progress().unread.is_empty();
        let conflicts = snapshot.changes.as_ref().map(|changes| changes.unresolved.clone());
        let conflicts = conflicts.filter(|files| !files.is_empty()).map(Fault::Conflicts);
        let mut fault = conflicts.or_else(|| snapshot.failed_check(&attempt.plan.spec).map(Fault::Check));
        // A check can come to pass through files that git ignores, so only a fault that is still there ends the job.
        let mut is_stuck = is_empty || unmended.is_some() && fault.is_some();
        if let Some(planner) = self.reviewer.clone().filter(|_| !has_message()) {
            let review = match (&fault, unmended) {
                (Some(Fault::Check(_)), _) => Review::unreviewed("its check failed"),
                (Some(_), _) => Review::unreviewed("it has unresolved conflicts"),
                (None, _) if is_empty => Review::unreviewed("it changed nothing"),
                (None, Some(Fault::Findings(findings))) => {
                    is_stuck = true;
                    Review::Revise { findings }
                }
                (None, _) => {
                    may_go_on(&attempt, channels)?;
                    let work = self.submission(&attempt, &snapshot, changed, channels);
                    self.review(writer, channels, planner.as_ref(), work).await?
                }
            };
            if let Review::Revise { findings } = &review {
                (fault, self.findings) = (Some(Fault::Findings(findings.clone())), Some(findings.clone()));
            }
            attempt.progress().snapshot.review = Some(review);
        }

        // The round that a message starts was asked for, so it is not counted.
        if has_message() && channels.controls.stop.is_none() {
            return Continue(fault);
        }
        let Some(fault) = fault.filter(|_| self.rounds_left > 0) else { return Break(Ending::Completed) };
        if is_stuck {
            attempt.progress().add_step("so the job stopped".into());
            return Break(Ending::Completed);
        }
        self.rounds_left -= 1;
        self.sent_back = Some((digest, fault.clone()));
        Continue(Some(fault))
    }

    async fn review(
        &self,
        writer: &mut Work,
        channels: &mut Channels,
        planner: &dyn ReviewPlanner,
        work: Submission,
    ) -> ControlFlow<Ending, Review> {
        let name = text::one_line(writer.attempt.plan.spec.reviewer().unwrap_or_default(), 60);
        let review = review::of(writer, channels, planner, work, &name).await;
        let attempt = &writer.attempt;
        let step = match &review {
            Review::Approve => format!("{name} approved"),
            Review::Revise { findings } => {
                format!("{name} asked for changes: {}", text::one_line(findings, GIST_CHARS))
            }
            Review::Unreviewed { .. } if attempt.progress().is_stopping => format!("{name} was stopped"),
            Review::Unreviewed { .. } => format!("{name} gave no verdict"),
        };
        attempt.progress().add_step(step);
        if let Review::Unreviewed { .. } = review {
            attempt.progress().snapshot.review = Some(review.clone());
            may_go_on(attempt, channels)?;
        }
        Continue(review)
    }

    fn submission(
        &self,
        attempt: &Attempt,
        snapshot: &RunSnapshot,
        changed: Changed,
        channels: &Channels,
    ) -> Submission {
        let check = snapshot.check.as_ref().zip(attempt.plan.spec.verify.as_ref());
        Submission {
            messages: channels.controls.messages.clone(),
            report: snapshot.output.clone(),
            check: check.map(|(check, script)| check.account(script)),
            findings: self.findings.clone(),
            changed,
        }
    }

    async fn changed(&self, attempt: &Attempt, snapshot: &RunSnapshot) -> Changed {
        let spec = &attempt.plan.spec;
        match spec.own_copy() {
            _ if spec.is_read_only() => Changed::Nothing,
            Some(_) => Changed::InCopy { patch: snapshot.changes.iter().map(|changes| &changes.patch).collect() },
            None => {
                let files = attempt.file_watch.files().await;
                let own = if snapshot.in_place.is_some() {
                    Listed { count: files.len(), first: files }
                } else {
                    Listed::unknown()
                };
                let files = spec.rounds.iter().fold(own, |files, rounds| files.and(&rounds.earlier_files));
                Changed::InPlace { files, since: self.first_commit.clone() }
            }
        }
    }

    fn close_round(&mut self, attempt: &Attempt) {
        let snapshot = &mut attempt.progress().snapshot;
        let spend = snapshot.spend.since(std::mem::replace(&mut self.spent_before_round, snapshot.spend));
        snapshot.rounds.last_mut().into_iter().for_each(|round| round.spend = Some(spend));
    }
}

/// Before each step that costs money.
fn may_go_on(attempt: &Attempt, channels: &Channels) -> ControlFlow<Ending> {
    let spend = attempt.progress().snapshot.spend;
    let cap = attempt.plan.spec.budget_usd.filter(|cap| spend.usd.is_some_and(|usd| usd >= *cap));
    let spent = cap.map(|cap| format!("The job's budget of ${cap} ran out at {}.", spend.cost_text()));
    let ending = channels.controls.stop.clone().or(spent.map(|cause| Ending::Failed(Reason::BudgetExceeded, cause)));
    ending.map_or(Continue(()), Break)
}

fn is_empty(changed: &Changed, snapshot: &RunSnapshot) -> bool {
    match changed {
        Changed::Nothing => snapshot.output.is_empty(),
        Changed::InCopy { .. } => snapshot.changed_nothing(),
        Changed::InPlace { files, .. } => files.is_empty(),
    }
}

fn summary(changed: &Changed, snapshot: &RunSnapshot) -> String {
    match changed {
        Changed::Nothing => "answered".into(),
        Changed::InPlace { files, .. } if files.is_whole() => text::count(files.count, "file"),
        _ => snapshot.changes.as_ref().map_or("changes unknown".into(), ToString::to_string),
    }
}

/// It is the same for two rounds if the second changed nothing.
async fn digest(attempt: &Attempt, changed: &Changed, snapshot: &RunSnapshot) -> String {
    let root = workspace::root(&attempt.plan.spec.cwd);
    match changed {
        Changed::Nothing => snapshot.output.clone(),
        // Changes that could not be found may be new ones.
        _ if snapshot.changes.is_none() && snapshot.in_place.is_none() => random_hex(16),
        Changed::InCopy { patch } => inventory::digest(vec![patch.clone()]).await,
        Changed::InPlace { files, .. } => {
            inventory::digest(files.first.iter().map(|name| root.join(name)).collect()).await
        }
    }
}
