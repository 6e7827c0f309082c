//! Runs as the display shows them, already worded and safe to draw, and the throttle that publishes them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use ts_rs::TS;

use super::session::outbox::Delivery;
use super::session::{Live, Run, Session, State};
use super::task::feed::FeedLine;
use super::{Engine, Signal};
use crate::run::{Permission, RunId, RunKey, Spend, Status, text};

const PUBLISH_EVERY: Duration = Duration::from_millis(50);
const TASK_CHARS: usize = 200;
const BOARD_ROWS: usize = 5;
/// How long an ended run stays on the board.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    pub key: RunKey,
    pub id: RunId,
    pub status: Status,
    /// The harness and mode, or a subagent's model.
    pub label: String,
    /// The start of the task, on one line.
    pub task: String,
    /// What it is doing now, or how it ended.
    pub activity: String,
    /// Tokens and cost add up across continuations; the clock covers the latest one.
    pub tokens: String,
    pub cost: String,
    pub clock: String,
    pub spend: Spend,
    pub feed: Vec<FeedLine>,
    pub transcript: PathBuf,
    /// While it is live in this process: the id of the call that started it.
    pub call: Option<String>,
    // The public API has this name.
    #[serde(rename = "isSidekick")]
    pub is_subagent: bool,
    /// It is an agent's run on a task in controller mode.
    pub is_assigned: bool,
    pub takes_messages: bool,
}

/// The rows of the widget: runs that no tool call is showing, live ones first.
#[derive(Debug, Default, Serialize, TS)]
pub struct Board {
    pub rows: Vec<RunView>,
    /// Counts the runs that got no row.
    pub more: Option<String>,
    /// Oldest first.
    pub calls: Vec<CallView>,
    /// For the footer, while there are `calls`: counts, time and spend.
    pub chip: Option<String>,
}

/// The harness runs that one call started, while any of them is live.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct CallView {
    pub id: String,
    pub title: String,
    /// For unrestricted runs.
    pub banner: Option<&'static str>,
    pub runs: Vec<RunView>,
}

/// `● 1✓ 1✗ 1▶ 1… · ⏱ 42s · $0.175`
fn summary(runs: &[&Run]) -> String {
    let mark = |run: &Run| match run.status() {
        Status::Done => '✓',
        Status::Running => '▶',
        Status::Queued => '…',
        _ => '✗',
    };
    let count =
        |wanted| Some((runs.iter().filter(|run| mark(run) == wanted).count(), wanted)).filter(|(count, _)| *count > 0);
    let counts: Vec<_> = "✓✗▶…".chars().filter_map(count).map(|(count, mark)| format!("{count}{mark}")).collect();
    let clock = text::duration(runs.iter().map(|run| run.elapsed_ms()).max().unwrap_or(0));
    let spend: Spend = runs.iter().map(|run| run.snapshot(|snapshot| snapshot.spend)).sum();
    format!("{} · ⏱ {clock} · {}", counts.join(" "), spend.cost_text())
}

impl Session {
    fn calls(&self) -> Vec<(&Live, Vec<&Run>)> {
        let mut calls: Vec<(&Live, Vec<&Run>)> = Vec::new();
        for (run, live) in self
            .runs
            .values()
            .filter(|run| !run.spec.is_subagent() && run.spec.assignment.is_none())
            .filter_map(|run| Some((run, run.live()?)))
        {
            if calls.iter().all(|(known, _)| known.call != live.call) {
                let is_member = |other: &&Run| {
                    other.key == run.key || run.spec.fanout_id().is_some_and(|id| other.spec.fanout_id() == Some(id))
                };
                calls.push((live, self.runs.values().filter(is_member).collect()));
            }
        }
        calls
    }
}

fn call_view((live, runs): &(&Live, Vec<&Run>)) -> CallView {
    let spec = &runs[0].spec;
    let who = if spec.fanout.is_some() { "fan-out" } else { spec.harness().unwrap_or_default() };
    let is_dangerous = runs.iter().any(|run| run.spec.permission() == Some(Permission::Danger));
    CallView {
        id: live.call.clone(),
        title: text::one_line(
            &format!("delegate {who} · {} · {}", spec.mode().unwrap_or_default(), summary(runs)),
            TASK_CHARS,
        ),
        banner: is_dangerous.then_some("⚠ DANGER: no sandbox. It can run any command and change any file."),
        runs: runs.iter().map(|run| run.view()).collect(),
    }
}

impl Run {
    fn status(&self) -> Status {
        match &self.state {
            State::Live(live) if !live.progress.lock().is_admitted => Status::Queued,
            State::Live(_) | State::Foreign { .. } => Status::Running,
            State::Ended(finished, _) => finished.outcome.status(),
        }
    }

    fn elapsed_ms(&self) -> u64 {
        match self.live() {
            Some(live) => live.progress.lock().clock.elapsed().as_millis() as u64,
            None => self.snapshot(|snapshot| snapshot.elapsed_ms),
        }
    }

    fn view(&self) -> RunView {
        let status = self.status();
        let (activity, feed) = match &self.state {
            State::Live(live) => {
                let progress = live.progress.lock();
                (progress.activity(), progress.feed.lines())
            }
            State::Foreign { .. } => ("in another pi".to_owned(), Vec::new()),
            State::Ended(finished, _) => (finished.outcome.verdict(), Vec::new()),
        };
        let spend = self.spent();
        RunView {
            key: self.key.clone(),
            id: self.key.id,
            status,
            label: text::one_line(&self.spec.label(), TASK_CHARS),
            task: text::one_line(&self.spec.task, TASK_CHARS),
            activity,
            tokens: format!("{} tok", text::token_count(spend.tokens.total())),
            cost: spend.cost_text(),
            clock: text::duration(self.elapsed_ms()),
            spend,
            feed,
            transcript: self.transcript.clone(),
            call: self.live().map(|live| live.call.clone()),
            is_subagent: self.spec.is_subagent(),
            is_assigned: self.spec.assignment.is_some(),
            takes_messages: !matches!(self.state, State::Foreign { .. }),
        }
    }

    fn is_on_board(&self) -> bool {
        match &self.state {
            // The task widget shows it.
            _ if self.spec.assignment.is_some() => false,
            State::Live(live) => live.delivery != Delivery::Caller || self.spec.is_subagent(),
            State::Foreign { .. } => false,
            State::Ended(_, at) => self.spec.is_subagent() && at.is_some_and(|at| at.elapsed() < LINGER),
        }
    }
}

impl Engine {
    /// Oldest first.
    pub fn runs(&self, session_id: &str) -> Vec<RunView> {
        let Some(session) = self.session(session_id) else { return Vec::new() };
        let mut session = session.lock();
        session.refresh();
        session.runs.values().map(Run::view).collect()
    }

    pub fn board(&self, session_id: &str) -> Board {
        let Some(session) = self.session(session_id) else { return Board::default() };
        let session = session.lock();
        let group = |run: &Run| match run.status() {
            Status::Running => 0,
            Status::Queued => 1,
            Status::Failed => 2,
            _ => 3,
        };
        let mut runs: Vec<_> =
            session.runs.values().filter(|run| run.is_on_board()).map(|run| (group(run), run)).collect();
        runs.sort_by_key(|(group, _)| *group);
        let hidden = runs.split_off(runs.len().min(BOARD_ROWS));
        let counts = ["running", "queued", "failed", "ended"].into_iter().zip(0..).filter_map(|(name, wanted)| {
            let count = hidden.iter().filter(|(group, _)| *group == wanted).count();
            (count > 0).then(|| format!("{count} {name}"))
        });
        let more = (!hidden.is_empty()).then(|| format!("+ {}", counts.collect::<Vec<_>>().join(", ")));
        runs.sort_by_key(|(_, run)| run.key.id);
        let calls = session.calls();
        let called: Vec<_> = calls.iter().flat_map(|(_, runs)| runs).copied().collect();
        Board {
            rows: runs.into_iter().map(|(_, run)| run.view()).collect(),
            more,
            calls: calls.iter().map(call_view).collect(),
            chip: (!called.is_empty()).then(|| format!("● {}", summary(&called))),
        }
    }

    /// The first change starts a wait, and all changes until its end go out together.
    pub(super) fn mark_changed(self: &Arc<Self>, key: &RunKey) {
        let mut changed = self.changed.lock();
        if changed.is_empty() {
            let engine = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(PUBLISH_EVERY).await;
                let keys = std::mem::take(&mut *engine.changed.lock());
                let view = |key: RunKey| engine.session(&key.session)?.lock().runs.get(&key.id).map(Run::view);
                engine.host.signal(Signal::Changed { runs: keys.into_iter().filter_map(view).collect() });
            });
        }
        if !changed.contains(key) {
            changed.insert(key.clone());
        }
    }
}
