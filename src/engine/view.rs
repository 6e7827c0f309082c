//! Runs as the display shows them, already worded and safe to draw, and the throttle that publishes them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use ts_rs::TS;

use super::feed::FeedLine;
use super::outbox::Delivery;
use super::session::{Run, State};
use super::{Engine, Signal};
use crate::run::{RunId, RunKey, Status, text};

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
    /// The harness and mode, or a sidekick's model.
    pub label: String,
    /// The start of the task, on one line.
    pub task: String,
    /// What it is doing now, or how it ended.
    pub activity: String,
    /// Tokens and cost add up across continuations; the clock covers the latest one.
    pub tokens: String,
    pub cost: String,
    pub clock: String,
    pub feed: Vec<FeedLine>,
    pub transcript: PathBuf,
    /// While it is live in this process: the id of the call that started it.
    pub call: Option<String>,
    /// It was started by a typed command.
    pub is_typed: bool,
    pub is_sidekick: bool,
    pub takes_messages: bool,
}

/// The rows of the widget: runs that no tool call is showing, live ones first.
#[derive(Debug, Default, Serialize, TS)]
pub struct Board {
    pub rows: Vec<RunView>,
    /// Counts the runs that got no row.
    pub more: Option<String>,
}

impl Run {
    fn status(&self) -> Status {
        match &self.state {
            State::Live(live) if !live.progress.lock().is_admitted => Status::Queued,
            State::Live(_) | State::Foreign { .. } => Status::Running,
            State::Ended(finished, _) => finished.outcome.status(),
        }
    }

    fn view(&self) -> RunView {
        let status = self.status();
        let (activity, elapsed_ms, feed) = match &self.state {
            State::Live(live) => {
                let progress = live.progress.lock();
                (progress.activity(), progress.clock.elapsed().as_millis() as u64, progress.feed.lines())
            }
            State::Foreign { standing, .. } => ("in another pi".to_owned(), standing.elapsed_ms, Vec::new()),
            State::Ended(finished, _) => (finished.outcome.verdict(), finished.outcome.standing.elapsed_ms, Vec::new()),
        };
        let mut spend = self.spent_earlier;
        spend += self.standing(|standing| standing.spend);
        RunView {
            key: self.key.clone(),
            id: self.key.id,
            status,
            label: text::one_line(&self.spec.label(), TASK_CHARS),
            task: text::one_line(&self.spec.task, TASK_CHARS),
            activity,
            tokens: format!("{} tok", text::token_count(spend.tokens.total())),
            cost: spend.cost_text(),
            clock: text::duration(elapsed_ms),
            feed,
            transcript: self.transcript.clone(),
            call: self.live().map(|live| live.call.clone()),
            is_typed: self.live().is_some_and(|live| live.delivery == Delivery::Quiet) && !self.spec.is_sidekick(),
            is_sidekick: self.spec.is_sidekick(),
            takes_messages: self.spec.is_sidekick() && !matches!(self.state, State::Foreign { .. }),
        }
    }

    fn is_on_board(&self) -> bool {
        match &self.state {
            State::Live(live) => live.delivery != Delivery::Caller || self.spec.is_sidekick(),
            State::Foreign { .. } => false,
            State::Ended(_, at) => self.spec.is_sidekick() && at.is_some_and(|at| at.elapsed() < LINGER),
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
        Board { rows: runs.into_iter().map(|(_, run)| run.view()).collect(), more }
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
