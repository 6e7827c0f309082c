//! `/split report`: what became of each task of the backlog, and what all of it cost.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;

use super::tasks::backlog::Backlog;
use super::tasks::task::{RunStatus, Task, TaskStatus};
use super::tasks::team::{Team, TeamState};
use crate::engine::Engine;
use crate::render::Reply;
use crate::run::{Spend, limits, text};

const REASON_CHARS: usize = 300;
const COMMIT_CHARS: usize = 7;
/// Below this, pi's footer shows no difference.
const NEGLIGIBLE_USD: f64 = 1e-9;

/// In the order of the report: first what needs the user.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Fate {
    Question,
    Failed,
    Paused,
    InReview,
    AtWork,
    NotStarted,
    Dropped,
    Accepted,
}

impl Fate {
    fn of(task: &Task) -> Self {
        match task.status {
            TaskStatus::Blocked => Self::Question,
            TaskStatus::Failed => Self::Failed,
            TaskStatus::Paused if task.last_run_is(RunStatus::Failed) && task.pending.is_none() => Self::Failed,
            TaskStatus::Paused => Self::Paused,
            TaskStatus::Review | TaskStatus::Stale => Self::InReview,
            TaskStatus::Running => Self::AtWork,
            TaskStatus::Open | TaskStatus::Waiting => Self::NotStarted,
            TaskStatus::Archived if task.is_accepted() => Self::Accepted,
            TaskStatus::Archived => Self::Dropped,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Question => "waiting for an answer",
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::InReview => "not accepted yet",
            Self::AtWork => "at work",
            Self::NotStarted => "not started",
            Self::Dropped => "dropped",
            Self::Accepted => "accepted",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    name: String,
    title: String,
    outcome: Fate,
    commit: Option<String>,
    /// For one that waits for an answer: its question.
    reason: Option<String>,
    cost_usd: Option<f64>,
    duration_ms: Option<u64>,
    /// It is part of the backlog, and cannot get done without the user.
    #[serde(skip)]
    has_failed: bool,
    #[serde(skip)]
    line: String,
}

impl Row {
    fn of(state: &TeamState, backlog: &Backlog, task: Task) -> Self {
        let (fate, effort) = (Fate::of(&task), backlog.effort_on(&task.id));
        let awaited: Vec<_> = state.awaited_by(&task).iter().map(|id| state.short_name_of(id)).collect();
        let reason = match task.status {
            TaskStatus::Blocked => task.runs.last().and_then(|run| run.question.clone()),
            TaskStatus::Waiting => Some(format!("It waits for {}.", text::listed(&awaited, awaited.len()))),
            _ => task.reason.clone(),
        };
        let commit = task.commit.clone().filter(|_| fate == Fate::Accepted);
        let standing = [
            task.check_passed.map(|has_passed| if has_passed { "checked" } else { "check failed" }),
            task.approved.map(|is_approved| if is_approved { "approved" } else { "not approved" }),
        ];
        let start = commit.iter().map(|commit| text::head(commit, COMMIT_CHARS).to_owned()).chain([task.label()]);
        let parts = [start.collect::<Vec<_>>().join(" ")].into_iter();
        let parts = parts.chain(
            standing
                .into_iter()
                .flatten()
                .filter(|_| matches!(fate, Fate::Accepted | Fate::InReview))
                .map(String::from),
        );
        let parts = parts.chain(effort.into_iter().flat_map(|(spend, ms)| [spend.cost_text(), text::duration(ms)]));
        let is_abandoned = backlog.pause.is_some() || state.controller.retry.is_some();
        let has_failed = match fate {
            Fate::Question | Fate::Failed | Fate::Paused => true,
            Fate::InReview | Fate::NotStarted if is_abandoned => true,
            Fate::InReview => task.reason.is_some() || task.check_passed == Some(false),
            Fate::Dropped => task.last_run_is(RunStatus::Failed) || task.check_passed == Some(false),
            Fate::AtWork | Fate::NotStarted | Fate::Accepted => false,
        };
        let is_from_earlier = has_failed && !backlog.tasks.contains_key(&task.id);
        let parts = parts.chain(is_from_earlier.then(|| "left from an earlier backlog".to_owned()));
        // The report says once why all work is paused.
        let own_reason = reason.iter().filter(|why| backlog.pause.is_none_or(|pause| pause.cause() != *why));
        let line = parts
            .chain(own_reason.cloned())
            .map(|part| text::one_line(&part, REASON_CHARS))
            .collect::<Vec<_>>()
            .join(" · ");
        Self {
            has_failed: has_failed && !is_from_earlier,
            name: task.short_name().to_owned(),
            id: task.id,
            title: task.title,
            outcome: fate,
            commit,
            reason,
            cost_usd: effort.and_then(|(spend, _)| spend.usd),
            duration_ms: effort.map(|(_, ms)| ms),
            line,
        }
    }
}

/// It is an error if a task has failed, which `pi -p` turns into its exit code.
pub fn report(engine: &Engine, team: &Team, session: &str) -> Reply {
    let beside_tasks = engine.sessions.spent_beside_tasks(session);
    let state = team.current_state();
    let backlog = state.current_backlog();
    let ids: BTreeSet<_> = backlog.tasks.keys().chain(state.tracker.tasks().map(|task| &task.id)).collect();
    let tasks = ids.into_iter().filter_map(|id| state.tracker.get(id).ok());
    let mut rows: Vec<_> = tasks.map(|task| Row::of(&state, &backlog, task)).collect();
    rows.sort_by_key(|row| row.outcome);
    if rows.is_empty() {
        return Reply::page("There is no task to report on.");
    }

    // With this, the total is what pi's footer shows.
    let is_here = backlog.controller_usd.contains_key(session) && state.controller.session == session;
    let other: Spend = [Spend::of_usd(state.controller.spent_otherwise_usd), beside_tasks].into_iter().sum();
    let other = Some(other).filter(|spend| is_here && spend.usd.is_some_and(|usd| usd > NEGLIGIBLE_USD));
    let total: Spend = [backlog.total()].into_iter().chain(other).sum();
    let shares = [
        ("agents", Some(backlog.of_agents())),
        ("controller", Some(backlog.of_controller())),
        ("other work in this session", other),
    ];
    let shares = shares.into_iter().filter_map(|(who, spend)| Some(format!("{who} {}", spend?.exact_cost_text())));
    let sessions =
        Some(backlog.controller_usd.len()).filter(|count| *count > 1).map(|count| format!(" in {count} sessions"));
    let sum = format!(
        "Total: {}{} ({})",
        total.exact_cost_text(),
        sessions.unwrap_or_default(),
        shares.collect::<Vec<_>>().join(", ")
    );
    let damaged = state.tracker.damaged().map(|(id, fault)| format!("Task {id} is damaged: {fault}."));
    let cap = state.budget_usd.map(|usd| format!("Budget: ${usd}"));
    let pause = backlog.pause.map(|pause| pause.cause().to_owned());
    let remarks: Vec<_> = damaged.chain(pause).chain(cap.filter(|_| backlog.pause.is_some())).chain([sum]).collect();

    let has_failed = rows.iter().any(|row| row.has_failed);
    let reply =
        Reply::page(&page(&rows, &remarks, str::to_owned)).with("shown", page(&rows, &remarks, text::as_markdown));
    Reply { is_error: has_failed, ..reply }
        .with("ok", !has_failed)
        .with("totalCostUsd", total.usd)
        .with("tasks", json!(rows))
}

fn page(rows: &[Row], remarks: &[String], written: fn(&str) -> String) -> String {
    let group = |alike: &[Row]| {
        let lines: String =
            alike.iter().take(limits::TASKS_IN_A_CALL).map(|row| format!("\n- {}", written(&row.line))).collect();
        let unlisted = alike.len().checked_sub(limits::TASKS_IN_A_CALL).filter(|count| *count > 0);
        let more = unlisted.map(|count| format!("\n- and {count} more")).unwrap_or_default();
        format!("{} {}:{lines}{more}", text::count(alike.len(), "task"), alike[0].outcome.words())
    };
    let groups = rows.chunk_by(|one, next| one.outcome == next.outcome).map(group);
    groups.chain(remarks.iter().map(|remark| written(remark))).collect::<Vec<_>>().join("\n\n")
}
