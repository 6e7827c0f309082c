use serde_json::{Value, json};

use super::scene::{MODEL, Scene, settle};
use crate::run::{AgentMessage, Event, FailureKind, limits};

/// Controller mode, with the agent `coder`.
async fn team(settings: Value) -> Scene {
    let scene = Scene::new(settings);
    assert!(!scene.type_in("split", "on").await.is_error);
    let agent = json!({"name": "coder", "description": "Codes", "body": "Write code.", "model": MODEL, "think": "low"});
    scene.act("create_agent", agent).await.unwrap();
    scene
}

impl Scene {
    pub async fn act(&self, action: &str, mut params: Value) -> Result<Value, String> {
        params["action"] = action.into();
        let reply = self.call("split_work", params).await;
        if reply.is_error { Err(reply.text) } else { Ok(reply.details["result"].clone()) }
    }

    pub async fn new_task(&self, after: &[&Value]) -> Value {
        let task = json!({"title": "Parser", "instructions": "Write it.", "acceptance": "It parses.", "after": after});
        self.act("create_task", task).await.unwrap()["id"].clone()
    }

    async fn dispatch(&self, id: &Value) -> Result<Value, String> {
        self.act("dispatch", json!({"id": id, "name": "coder"})).await
    }

    async fn status(&self, id: &Value) -> Value {
        settle().await;
        self.act("status", json!({"id": id})).await.unwrap()["status"].clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_runs_once_at_a_time_and_finished_work_is_not_repeated() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.dispatch(&id).await.unwrap();
    assert!(scene.dispatch(&id).await.unwrap_err().contains("is running"));
    let attempt = scene.next_attempt().await.unwrap();
    assert!(attempt.prompt.contains("It parses."));
    attempt.answer(0.0).await;
    assert_eq!(scene.status(&id).await, "review");
    assert_eq!(scene.dispatch(&id).await.unwrap()["alreadyCompleted"], true);
    assert!(scene.next_attempt().await.is_none());
    assert_eq!(scene.deliver().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_waits_until_those_before_it_are_accepted() {
    let mut scene = team(json!({})).await;
    let first = scene.new_task(&[]).await;
    let second = scene.new_task(&[&first]).await;
    assert_eq!(scene.dispatch(&second).await.unwrap()["status"], "waiting");
    scene.dispatch(&first).await.unwrap();
    scene.next_attempt().await.unwrap().answer(0.0).await;
    assert!(scene.next_attempt().await.is_none());
    scene.act("complete", json!({"id": first})).await.unwrap();
    assert_eq!(scene.next_attempt().await.unwrap().spec.assignment.unwrap().task, second);
}

#[tokio::test(start_paused = true)]
async fn a_question_blocks_its_task_and_a_missed_requirement_makes_it_stale() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.dispatch(&id).await.unwrap();
    let attempt = scene.next_attempt().await.unwrap();
    attempt.link.emit(vec![Event::Told(AgentMessage::Question("Which grammar?".into()))]).await;
    attempt.answer(0.0).await;
    assert_eq!(scene.status(&id).await, "blocked");

    scene.message("a1", "That of JSON.").await;
    let attempt = scene.next_attempt().await.unwrap();
    assert!(attempt.prompt.contains("That of JSON."));
    scene.act("requirement", json!({"id": id, "content": "Allow comments."})).await.unwrap();
    attempt.answer(0.0).await;
    assert_eq!(scene.status(&id).await, "stale");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_keeps_failing_is_held_for_the_user() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    for _ in 0..limits::FAILURES_IN_A_ROW {
        scene.dispatch(&id).await.unwrap();
        drop(scene.next_attempt().await.unwrap());
        settle().await;
    }
    assert_eq!(scene.status(&id).await, "paused");
    assert!(scene.dispatch(&id).await.unwrap_err().contains("until the user speaks"));
}

#[tokio::test(start_paused = true)]
async fn a_dispatch_that_the_budget_refuses_leaves_its_task_as_it_was() {
    let mut scene = team(json!({"sessionBudgetUsd": 1})).await;
    scene.subagent().await;
    scene.next_attempt().await.unwrap().answer(1.0).await;
    let id = scene.new_task(&[]).await;
    let before = scene.status(&id).await;
    assert!(scene.dispatch(&id).await.unwrap_err().contains("sessionBudgetUsd"));
    assert_eq!(scene.status(&id).await, before);
}

#[tokio::test(start_paused = true)]
async fn a_task_waits_out_a_limit_as_queued_and_its_agent_has_the_subagents_timeout() {
    let mut scene = team(json!({"onLimit": "wait", "subagents": {"timeoutMs": 90_000}})).await;
    let id = scene.new_task(&[]).await;
    scene.dispatch(&id).await.unwrap();
    let first = scene.next_attempt().await.unwrap();
    assert_eq!(first.spec.timeout_ms, Some(90_000));
    super::limits::fail(first, FailureKind::UsageLimit, None).await;
    settle().await;
    let status = scene.act("status", json!({"id": id})).await.unwrap().to_string();
    assert!(status.contains("queued until "), "{status}");
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    scene.next_attempt().await.unwrap().answer(0.0).await;
    assert_eq!(scene.status(&id).await, "review");
}
