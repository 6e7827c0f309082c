//! A session's runs as the display shows them.

use std::time::Duration;

use serde::Serialize;
use ts_rs::TS;

use super::outbox::Delivery;
use super::runs::{Live, Run, Runs, State};
use crate::run::{Outcome, Permission, RunView, Spend, Status, text};

const TASK_CHARS: usize = 200;
const ANSWER_CHARS: usize = 600;
const BOARD_ROWS: usize = 5;
/// How long an ended run stays on the board.
const LINGER: Duration = Duration::from_secs(30);

/// The rows of the widget: runs that no tool call is showing, live ones first.
#[derive(Debug, Default, Serialize, TS)]
pub struct Board {
    pub rows: Vec<RunView>,
    /// Counts the runs that got no row.
    pub more: Option<String>,
    /// Oldest first.
    pub calls: Vec<CallView>,
    /// For the footer, while runs are live: counts, time and spend.
    pub chip: Option<String>,
}

/// The harness runs that one call started, while any of them is live.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct CallView {
    pub id: String,
    pub title: String,
    /// A tool call is waiting for it.
    pub is_awaited: bool,
    /// For unrestricted runs.
    pub banner: Option<&'static str>,
    pub runs: Vec<RunView>,
}

/// `● 1✓ 1✗ 1▶ 1… · ⏱ 42s · $0.175`
fn summary(runs: &[&Run]) -> String {
    let mark = |run: &Run| match status(run) {
        Status::Done => '✓',
        Status::Running => '▶',
        Status::Queued => '…',
        _ => '✗',
    };
    let count =
        |wanted| Some((runs.iter().filter(|run| mark(run) == wanted).count(), wanted)).filter(|(count, _)| *count > 0);
    let counts: Vec<_> = "✓✗▶…".chars().filter_map(count).map(|(count, mark)| format!("{count}{mark}")).collect();
    let clock = text::duration(runs.iter().map(|run| elapsed_ms(run)).max().unwrap_or(0));
    let spend: Spend = runs.iter().map(|run| run.snapshot(|snapshot| snapshot.spend)).sum();
    format!("{} · ⏱ {clock} · {}", counts.join(" "), spend.cost_text())
}

fn calls(runs: &Runs) -> Vec<(&Live, Vec<&Run>)> {
    let mut calls: Vec<(&Live, Vec<&Run>)> = Vec::new();
    for (run, live) in runs
        .iter()
        .filter(|run| !run.spec.is_subagent() && run.spec.assignment.is_none())
        .filter_map(|run| Some((run, run.live()?)))
    {
        if calls.iter().all(|(known, _)| known.call != live.call) {
            let is_member = |other: &&Run| {
                other.key == run.key || run.spec.fanout_id().is_some_and(|id| other.spec.fanout_id() == Some(id))
            };
            calls.push((live, runs.iter().filter(is_member).collect()));
        }
    }
    calls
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
        is_awaited: live.delivery == Delivery::Caller,
        banner: is_dangerous.then_some("⚠ DANGER: no sandbox. It can run any command and change any file."),
        runs: runs.iter().map(|run| view(run)).collect(),
    }
}

fn status(run: &Run) -> Status {
    match &run.state {
        State::Live(live) if !live.progress.lock().is_admitted => Status::Queued,
        State::Live(_) | State::Foreign { .. } => Status::Running,
        State::Ended(finished, _) => finished.outcome.status(),
    }
}

fn elapsed_ms(run: &Run) -> u64 {
    match run.live() {
        Some(live) => live.progress.lock().elapsed_ms(),
        None => run.snapshot(|snapshot| snapshot.elapsed_ms),
    }
}

pub fn view(run: &Run) -> RunView {
    let status = status(run);
    let (activity, feed) = match &run.state {
        State::Live(live) => {
            let progress = live.progress.lock();
            (progress.activity(), progress.feed.lines())
        }
        State::Foreign { .. } => ("in another pi".to_owned(), Vec::new()),
        State::Ended(finished, _) => (finished.outcome.verdict(), Vec::new()),
    };
    let spend = run.spent();
    RunView {
        key: run.key.clone(),
        id: run.key.id,
        status,
        label: text::one_line(&run.spec.label(), TASK_CHARS),
        task: text::one_line(&run.spec.task, TASK_CHARS),
        title: run.spec.title(),
        answer: run.finished().map(|ended| {
            let Outcome { cause, snapshot, .. } = &ended.outcome;
            text::head(cause.as_ref().unwrap_or(&snapshot.output), ANSWER_CHARS).to_owned()
        }),
        activity,
        waits_for: run.live().filter(|_| status == Status::Queued).and_then(|live| live.progress.lock().waits_for()),
        tokens: format!("{} tok", text::token_count(spend.tokens.total())),
        cost: spend.cost_text(),
        clock: text::duration(elapsed_ms(run)),
        spend,
        feed,
        transcript: run.transcript.clone(),
        call: run.live().map(|live| live.call.clone()),
        is_subagent: run.spec.is_subagent(),
        is_assigned: run.spec.assignment.is_some(),
        takes_messages: !run.is_foreign(),
    }
}

fn is_on_board(run: &Run) -> bool {
    match &run.state {
        // The task widget shows it.
        _ if run.spec.assignment.is_some() => false,
        State::Live(live) => live.delivery != Delivery::Caller || run.spec.is_subagent(),
        State::Foreign { .. } => false,
        State::Ended(_, at) => run.spec.is_subagent() && at.is_some_and(|at| at.elapsed() < LINGER),
    }
}

pub fn of(all: &Runs) -> Board {
    let group = |run: &Run| match status(run) {
        Status::Running => 0,
        Status::Queued => 1,
        Status::Failed => 2,
        _ => 3,
    };
    let mut runs: Vec<_> = all.iter().filter(|run| is_on_board(run)).map(|run| (group(run), run)).collect();
    runs.sort_by_key(|(group, _)| *group);
    let hidden = runs.split_off(runs.len().min(BOARD_ROWS));
    let counts = ["running", "queued", "failed", "ended"].into_iter().zip(0..).filter_map(|(name, wanted)| {
        let count = hidden.iter().filter(|(group, _)| *group == wanted).count();
        (count > 0).then(|| format!("{count} {name}"))
    });
    let more = (!hidden.is_empty()).then(|| format!("+ {}", counts.collect::<Vec<_>>().join(", ")));
    runs.sort_by_key(|(_, run)| run.key.id);
    let calls = calls(all);
    let others =
        all.iter().filter(|run| (run.spec.is_subagent() || run.spec.assignment.is_some()) && run.live().is_some());
    let called: Vec<_> = calls.iter().flat_map(|(_, runs)| runs).copied().chain(others).collect();
    Board {
        rows: runs.into_iter().map(|(_, run)| view(run)).collect(),
        more,
        calls: calls.iter().map(call_view).collect(),
        chip: (!called.is_empty()).then(|| format!("● {}", summary(&called))),
    }
}
