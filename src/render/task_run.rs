//! The result of an agent's run on one of the controller's tasks.

use serde_json::json;

use super::of_run;
use super::reply::Reply;
use super::result::{Header, Tone};
use crate::run::{Assignment, Finished, TaskStatus, TaskUpdate, limits};

pub fn reply(finished: &Finished, Assignment { task, name, agent }: &Assignment, room: usize) -> Reply {
    let (snapshot, room) = (&finished.outcome.snapshot, room.min(limits::OVERVIEW_CHARS));
    // A run lacks a task update only if pi was killed before the run could end.
    let killed = || TaskUpdate {
        advice: Some("`status` shows where the task stands now. `continue` resumes it.".into()),
        ..TaskUpdate::default()
    };
    let TaskUpdate { event, task_status, question, artifacts, steering, advice } =
        snapshot.task_update.as_deref().cloned().unwrap_or_else(killed);
    let short = name.as_ref().unwrap_or(task);
    let listed = |noun: &str, items: &[String]| (!items.is_empty()).then(|| format!("{noun}: {}", items.join(", ")));
    let now = |task: &str| task_status.map_or(format!("Task: {task}"), |status| format!("Task: {task}, now {status}"));
    let title = finished.spec.title();
    let facts = [
        (Tone::ForModel, Some(now(task))),
        (Tone::ForPerson, Some(now(short))),
        (Tone::Notable, question.as_ref().map(|question| format!("Question: {question}"))),
        (Tone::Notable, listed("Artifacts", &artifacts)),
        (Tone::Notable, listed("Steering", &steering)),
        (
            Tone::ForModel,
            Some(name.as_ref().map_or(format!("Title: {title}"), |name| format!("Name: {name} ({title})"))),
        ),
        (Tone::ForModel, advice),
    ];
    let facts = facts.into_iter().filter_map(|(tone, fact)| Some(tone.of(fact?))).collect();
    let verdict = if question.is_some() { "waits for an answer".to_owned() } else { finished.outcome.verdict() };
    let about = vec![format!("{} {verdict}", finished.key.id)];
    let header =
        Header::new(format!("split {agent} {event}"), about.clone(), snapshot.spend, None, snapshot.elapsed_ms);
    let header = header.by(about.into_iter().chain(snapshot.model.clone()));
    let mut result = of_run::result(finished, header, facts, room);
    if question.is_some() && snapshot.output.is_empty() {
        result.body.clear();
    }
    result.needs_caution |= question.is_some() || task_status == Some(TaskStatus::Stale);
    let status = task_status.map(|status| status.to_string()).unwrap_or_default();
    let details = json!({"event": event, "taskId": task, "taskName": short, "agent": agent, "taskStatus": status, "question": question, "artifacts": artifacts});
    of_run::reply(finished, result, room, details)
}
