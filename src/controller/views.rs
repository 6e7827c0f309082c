//! Tasks as the controller, the user and the widget are shown them.

use serde::Serialize;
use serde_json::{Value, json};
use ts_rs::TS;

use super::json::with;
use super::project::now_ms;
use super::tasks::task::{RunStatus, Task, TaskRun, TaskStatus};
use super::tasks::team::TeamState;
use crate::run::{limits, text};

const WIDGET_ROWS: usize = 8;
const LABEL_CHARS: usize = 200;

#[derive(Debug, Serialize, TS)]
pub struct TaskRow {
    agent: String,
    /// Its summary, or else its title.
    label: String,
    /// `working 3m`, `question`, `review`, …
    state: String,
    tone: TaskTone,
}

#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "lowercase")]
enum TaskTone {
    Working,
    Idle,
    Ready,
    Attention,
    Failed,
}

fn seconds(from: Option<u64>, to: Option<u64>) -> Option<u64> {
    Some(to?.saturating_sub(from?) / 1000)
}

impl TaskRun {
    pub fn elapsed_seconds(&self) -> Option<u64> {
        seconds(self.started_at, if self.status == RunStatus::Running { Some(now_ms()) } else { self.ended_at })
    }

    pub fn activity_seconds(&self) -> Option<u64> {
        seconds(self.activity_since, Some(now_ms()))
    }
}

fn queue_text(state: &TeamState, task: &Task) -> String {
    let why = state.live.get(&task.id).and_then(|live| live.waits_for.as_deref());
    ["queued"].into_iter().chain(why).collect::<Vec<_>>().join(" ")
}

fn is_queued(state: &TeamState, task: &Task) -> bool {
    state.live.get(&task.id).is_some_and(|live| !live.has_left_the_queue)
}

fn agent_of(task: &Task) -> Option<&str> {
    task.pending.as_ref().map(|request| request.agent.as_str()).or(task.runs.last().map(|run| run.agent.as_str()))
}

pub fn summary(state: &TeamState, task: &Task) -> Value {
    let Task { id, title, status, revision, reason, worktree, .. } = task;
    let facts = json!({
        "id": id, "name": task.name, "title": title, "status": status, "revision": revision, "runs": task.runs.len(), "reason": reason,
        "waitsFor": state.awaited_by(task), "worktree": worktree, "agent": agent_of(task), "commit": task.commit,
    });
    let Some(run) = task.runs.last() else { return facts };
    let of_run = json!({
        "session": run.session, "elapsedSeconds": run.elapsed_seconds(), "question": run.question, "progress": run.progress,
        "harness": run.harness, "model": run.model, "think": run.think, "reviewer": run.reviewer, "base": run.base, "artifacts": run.artifacts,
        "earlierSteering": run.earlier_steering.iter().map(|steering| steering.status).collect::<Vec<_>>(),
        "lastSteering": run.last_steering.as_ref().map(|last| with(json!(last), json!({"content": text::one_line(&last.content, LABEL_CHARS)}))),
    });
    let while_running = json!({
        "run": state.live.get(id).and_then(|live| live.key.as_ref()).map(|key| key.id),
        "activity": if is_queued(state, task) { Some(queue_text(state, task)) } else { run.activity.clone() },
        "activitySeconds": run.activity_seconds(), "secondsSinceUpdate": seconds(run.updated_at, Some(now_ms())),
        "footerSummary": run.footer_summary, "recent": run.recent,
    });
    with(with(facts, of_run), if *status == TaskStatus::Running { while_running } else { Value::Null })
}

/// Newest first, then the damaged ones.
pub fn list(state: &TeamState) -> Value {
    let tasks = state.tracker.tasks().take(limits::LISTED_TASKS).map(|task| summary(state, task));
    let unlisted = state.tracker.tasks().count().checked_sub(limits::LISTED_TASKS).filter(|count| *count > 0);
    let damaged = state
        .tracker
        .damaged()
        .take(limits::LISTED_TASKS)
        .map(|(id, fault)| json!({"id": id, "status": "damaged", "error": fault}));
    tasks.chain(damaged).chain(unlisted.map(|count| json!({"olderTasksNotListed": count}))).collect()
}

/// In words, and the tone to draw them in.
fn shown_status(state: &TeamState, task: &Task) -> (String, TaskTone) {
    let minutes = task.runs.last().and_then(TaskRun::elapsed_seconds).unwrap_or(0) / 60;
    match task.status {
        TaskStatus::Running if is_queued(state, task) => (queue_text(state, task), TaskTone::Idle),
        TaskStatus::Running => {
            let step = state.live.get(&task.id).and_then(|live| live.step.as_deref());
            (format!("{} {minutes}m", step.unwrap_or("working")), TaskTone::Working)
        }
        TaskStatus::Blocked => ("question".into(), TaskTone::Attention),
        status @ (TaskStatus::Paused | TaskStatus::Stale) => (status.to_string(), TaskTone::Attention),
        status @ TaskStatus::Failed => (status.to_string(), TaskTone::Failed),
        TaskStatus::Review if task.reason.is_some() => ("held up".into(), TaskTone::Attention),
        status @ TaskStatus::Review => (status.to_string(), TaskTone::Ready),
        status => (status.to_string(), TaskTone::Idle),
    }
}

/// What needs the user comes first, then what is at work, and last what only waits.
fn urgency(state: &TeamState, task: &Task) -> (u8, &'static str) {
    match task.status {
        TaskStatus::Blocked => (0, "with a question"),
        TaskStatus::Failed => (1, "failed"),
        TaskStatus::Running if !is_queued(state, task) => (2, "working"),
        TaskStatus::Paused => (3, "paused"),
        TaskStatus::Review | TaskStatus::Stale => (4, "in review"),
        TaskStatus::Running => (5, "queued"),
        _ => (6, "waiting"),
    }
}

/// The most urgent first, and of those the oldest.
fn by_urgency(state: &TeamState) -> Vec<&Task> {
    let mut tasks: Vec<_> = state.tracker.tasks().collect();
    tasks.sort_by_key(|task| (urgency(state, task), &task.id));
    tasks
}

/// The widget's rows, and a line that counts the tasks that got none.
pub fn rows(state: &TeamState) -> (Vec<TaskRow>, Option<String>) {
    let mut tasks = by_urgency(state);
    tasks.retain(|task| agent_of(task).is_some());
    let hidden: Vec<_> =
        tasks.split_off(tasks.len().min(WIDGET_ROWS)).iter().map(|task| urgency(state, task).1).collect();
    let counts: Vec<_> =
        hidden.chunk_by(|one, next| one == next).map(|alike| format!("{} {}", alike.len(), alike[0])).collect();
    let more = (!hidden.is_empty()).then(|| format!("+ {} · /split status", counts.join(", ")));
    let row = |task: &Task| {
        let summary = task
            .runs
            .last()
            .filter(|_| state.summaries.are_on() && task.status == TaskStatus::Running)
            .and_then(|run| run.footer_summary.as_ref());
        let (state, tone) = shown_status(state, task);
        let agent = text::one_line(agent_of(task).unwrap_or_default(), LABEL_CHARS);
        TaskRow { agent, label: text::one_line(summary.unwrap_or(&task.title), LABEL_CHARS), state, tone }
    };
    (tasks.into_iter().map(row).collect(), more)
}

/// A line for a controller that has not been following the task.
pub fn what_it_needs(task: &Task) -> String {
    let question =
        task.runs.last().and_then(|run| run.question.as_ref()).filter(|_| task.status == TaskStatus::Blocked);
    let detail = question
        .or(task.reason.as_ref())
        .map(|detail| format!(": {}", text::one_line(detail, limits::AGENT_REPORT_CHARS)));
    format!(
        "- {} ({}) {}{}",
        task.short_name(),
        task.title,
        match task.status {
            TaskStatus::Review => "is in review".into(),
            TaskStatus::Failed => "has failed".into(),
            status => format!("is {status}"),
        },
        detail.unwrap_or_default()
    )
}

/// For `/split status`, in Markdown.
pub fn overview(state: &TeamState) -> String {
    let row = |task: &Task| {
        let run = task.runs.last();
        let detail = match task.status {
            TaskStatus::Running => run.and_then(|run| run.activity.clone().or(run.progress.clone())),
            TaskStatus::Blocked => run.and_then(|run| run.question.clone()),
            TaskStatus::Waiting => Some(format!("for {}", text::count(state.awaited_by(task).len(), "task"))),
            _ => task.reason.clone(),
        };
        vec![
            task.label(),
            agent_of(task).unwrap_or_default().to_owned(),
            shown_status(state, task).0,
            detail.unwrap_or_default(),
        ]
    };
    let (count, archived) = (state.tracker.tasks().count(), state.tracker.archived_count());
    let heading = ["task", "agent", "state", "detail"].map(String::from).to_vec();
    let table = (count > 0).then(|| {
        text::table([heading].into_iter().chain(by_urgency(state).into_iter().take(limits::LISTED_TASKS).map(row)))
    });
    let shown =
        if count > limits::LISTED_TASKS { format!(" ({} are shown)", limits::LISTED_TASKS) } else { String::new() };
    let damaged =
        state.tracker.damaged().take(limits::LISTED_TASKS).map(|(id, fault)| format!("Task {id} is damaged: {fault}."));
    [format!("{}{shown}, and {archived} archived.", text::count(count, "open task"))]
        .into_iter()
        .chain(table)
        .chain(damaged)
        .collect::<Vec<_>>()
        .join("\n\n")
}
