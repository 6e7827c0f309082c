//! The result of an agent's run on one of the controller's tasks.

use serde_json::json;

use super::of_run;
use super::reply::Reply;
use super::result::{Header, Tone};
use crate::run::{Assignment, Finished, TaskStatus, TaskUpdate, limits};

pub fn reply(finished: &Finished, Assignment { task, agent }: &Assignment, room: usize) -> Reply {
    let (snapshot, room) = (&finished.outcome.snapshot, room.min(limits::OVERVIEW_CHARS));
    // A run lacks a task update only if pi was killed before the run could end.
    let killed = || TaskUpdate {
        advice: Some("`status` shows where the task stands now. `continue` resumes it.".into()),
        ..TaskUpdate::default()
    };
    let TaskUpdate { event, task_status, question, artifacts, steering, advice } =
        snapshot.task_update.as_deref().cloned().unwrap_or_else(killed);
    let listed = |noun: &str, items: &[String]| (!items.is_empty()).then(|| format!("{noun}: {}", items.join(", ")));
    let facts = [
        Some(task_status.map_or(format!("Task: {task}"), |status| format!("Task: {task}, now {status}"))),
        question.as_ref().map(|question| format!("Question: {question}")),
        listed("Artifacts", &artifacts),
        listed("Steering", &steering),
        advice,
    ];
    let facts = facts.into_iter().flatten().map(|fact| Tone::Notable.of(fact)).collect();
    let about = vec![format!("{} {}", finished.key.id, finished.outcome.verdict())];
    let header = Header::new(format!("split {agent} {event}"), about, snapshot.spend, None, snapshot.elapsed_ms);
    let header = header
        .by([format!("{} {}", finished.key.id, finished.outcome.verdict())].into_iter().chain(snapshot.model.clone()));
    let mut result = of_run::result(finished, header, facts, room);
    result.needs_caution |= question.is_some() || task_status == Some(TaskStatus::Stale);
    let status = task_status.map(|status| status.to_string()).unwrap_or_default();
    let details = json!({"event": event, "taskId": task, "agent": agent, "taskStatus": status, "question": question, "artifacts": artifacts});
    of_run::reply(finished, result, room, details)
}
