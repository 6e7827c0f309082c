use serde_json::{Value, json};

use super::scene::{MODEL, Scene, settle};
use crate::controller::{self, TeamNews};
use crate::engine::Moment;
use crate::run::{AgentMessage, Event, FailureKind, limits};
use crate::worker::scripted::spending;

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

fn entry(id: &str, after: &[&str]) -> Value {
    json!({"id": id, "title": format!("Task {id}"), "instructions": "Do it.", "acceptance": "Done.", "after": after})
}

#[tokio::test(start_paused = true)]
async fn several_tasks_are_created_and_dispatched_together_or_not_at_all() {
    let mut scene = team(json!({})).await;
    let with = |key: &str, value: Value| {
        let mut second = entry("b", &[]);
        second[key] = value;
        json!([entry("a", &["b"]), second])
    };
    for (tasks, fault) in [
        (with("after", json!(["A"])), "goes in a circle"),
        (with("after", json!(["z"])), "There is no task \"z\""),
        (with("id", json!("A")), "Another task has that name"),
        (with("id", json!("../b")), "letters, digits"),
        (with("agent", json!("nobody")), "is not a mode or an agent"),
        (with("reviewer", json!("nobody")), "cannot be used"),
        (with("acceptance", json!(" ")), "`acceptance` is empty"),
        (with("permission", json!("readonly")), "unknown field `permission`"),
    ] {
        let refusal = scene.act("create_tasks", json!({"name": "coder", "tasks": tasks})).await.unwrap_err();
        assert!(refusal.contains(fault), "{refusal}");
        assert_eq!(scene.act("tasks", json!({})).await.unwrap(), json!([]));
    }
    let created =
        scene.act("create_tasks", json!({"agent": "coder", "tasks": with("rounds", json!(0))})).await.unwrap();
    assert_eq!(
        created,
        json!([{"task": "b", "status": "running"}, {"task": "a", "status": "waiting", "waitsFor": ["b"]}])
    );
    scene.play(&["Done"]).await;
    settle().await;
    let completed = scene.act("complete", json!({"ids": ["B"]})).await.unwrap();
    assert_eq!(completed[0]["started"], json!([{"task": "a", "status": "running"}]));
}

#[tokio::test(start_paused = true)]
async fn a_dispatch_after_the_agents_file_changed_is_a_new_run() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.dispatch(&id).await.unwrap();
    scene.play(&["Done"]).await;
    assert_eq!(scene.status(&id).await, "review");
    let file = format!("---\ndescription: Codes\nmodel: {MODEL}\nthink: low\n---\nWrite tests too.\n");
    scene.write("project/.pi/my-agents/coder.md", &file);
    assert_eq!(scene.dispatch(&id).await.unwrap()["status"], "running");
}

#[tokio::test(start_paused = true)]
async fn a_stuck_job_fails_its_task_and_goes_on_with_its_reviewer_and_the_findings() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.act("dispatch", json!({"id": id, "name": "plan", "reviewer": "coder", "rounds": 1})).await.unwrap();
    assert!(scene.play(&["Plan A", "No tests.\nVERDICT: revise"]).await[1].contains("It parses."));
    assert_eq!(scene.status(&id).await, "failed");
    assert!(scene.act("complete", json!({"id": id})).await.is_err());
    let report = scene.type_in("split", "report").await;
    assert!(report.is_error && report.text.contains("It was not approved after 1 round: No tests."), "{}", report.text);

    scene.act("continue", json!({"id": id})).await.unwrap();
    assert!(scene.play(&["Plan B", "VERDICT: approve"]).await[0].contains("No tests."));
    assert_eq!(scene.status(&id).await, "review");
    assert_eq!(scene.deliver().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_budget_counts_controller_and_agents_and_pauses_everything() {
    let mut scene = team(json!({"split": {"maxBudgetUsd": 1}})).await;
    let tasks = ["a", "b", "c"].map(|id| entry(id, &[]));
    scene.act("create_tasks", json!({"name": "coder", "tasks": tasks})).await.unwrap();
    let [first, mut second] = [scene.next_attempt().await.unwrap(), scene.next_attempt().await.unwrap()];
    let spent = TeamNews::Spent { session: scene.session.clone(), as_controller_usd: 0.5, otherwise_usd: 7.0 };
    controller::hear(&scene.app.engine, &scene.app.teams, &scene.folder.path().join("project"), spent);
    assert!(second.orders().is_some());
    first.link.emit(vec![spending(0.5)]).await;
    settle().await;
    assert_eq!(second.orders(), None);
    drop((first, second));
    assert!(scene.next_attempt().await.is_none());
    for id in ["a", "b", "c"] {
        assert_eq!(scene.status(&json!(id)).await, "paused");
    }
    assert!(!scene.app.engine.sessions.collect(&scene.session, Moment::Idle, Vec::new()).wake);
    assert!(scene.dispatch(&json!("a")).await.unwrap_err().contains("maxBudgetUsd"));
    assert!(scene.act("continue", json!({})).await.is_err() && scene.type_in("split", "continue").await.is_error);
    assert_eq!(scene.type_in("split", "report").await.details["totalCostUsd"], 8.0);

    scene.write("settings.json", &json!({"delegate": {"split": {"maxBudgetUsd": 2}}}).to_string());
    assert!(scene.type_in("split", "continue").await.text.contains("3 tasks resumed"));
}

#[tokio::test(start_paused = true)]
async fn the_widget_has_questions_then_failures_then_work() {
    let mut scene = team(json!({})).await;
    let tasks: Vec<_> = (10..22).map(|number| entry(&number.to_string(), &[])).collect();
    scene.act("create_tasks", json!({"name": "coder", "tasks": tasks})).await.unwrap();
    scene.play(&["Done"]).await;
    drop(scene.next_attempt().await.unwrap());
    let asking = scene.next_attempt().await.unwrap();
    asking.link.emit(vec![Event::Told(AgentMessage::Question("Which?".into()))]).await;
    asking.answer(0.0).await;
    let _working = [scene.next_attempt().await, scene.next_attempt().await];
    let view = json!(controller::view(&scene.app.teams, &scene.folder.path().join("project")));
    let states: Vec<_> = view["rows"].as_array().unwrap().iter().map(|row| row["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["question", "failed", "working 0m", "working 0m", "review", "queued", "queued", "queued"]);
    assert_eq!(view["more"], "+ 4 queued · /split status");
}

#[tokio::test(start_paused = true)]
async fn an_approval_does_not_outlast_another_writers_run() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.act("dispatch", json!({"id": id, "name": "plan", "reviewer": "coder"})).await.unwrap();
    scene.play(&["Plan A", "VERDICT: approve"]).await;
    for (agent, is_approved) in [("review", true), ("coder", false)] {
        settle().await;
        scene.act("dispatch", json!({"id": id, "name": agent})).await.unwrap();
        scene.play(&["Done"]).await;
        settle().await;
        assert_eq!(scene.type_in("split", "report").await.text.contains("approved"), is_approved, "{agent}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_acceptance_too_and_leaves_the_backlog_unfinished() {
    let mut scene = team(json!({})).await;
    scene.act("create_tasks", json!({"name": "coder", "tasks": [entry("a", &[]), entry("b", &["a"])]})).await.unwrap();
    scene.play(&["Done"]).await;
    settle().await;
    assert!(!scene.type_in("split", "report").await.is_error);
    scene.type_in("split", "pause").await;
    assert!(scene.act("complete", json!({"id": "a"})).await.unwrap_err().contains("/split continue"));
    assert!(scene.type_in("split", "report").await.is_error);
    controller::hear(&scene.app.engine, &scene.app.teams, &scene.folder.path().join("project"), TeamNews::UserSpoke);
    scene.act("complete", json!({"id": "a"})).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn tidying_up_after_an_earlier_session_does_not_bring_its_spend_into_the_next_backlog() {
    let mut scene = team(json!({})).await;
    scene.act("create_tasks", json!({"name": "coder", "tasks": [entry("a", &[])]})).await.unwrap();
    scene.next_attempt().await.unwrap().answer(18.0).await;
    settle().await;
    scene.session = "tomorrow".into();
    scene.act("complete", json!({"id": "a"})).await.unwrap();
    scene.new_task(&[]).await;
    assert_eq!(scene.type_in("split", "report").await.details["totalCostUsd"], 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_parameter_or_a_flag_that_would_be_dropped_starts_nothing() {
    let mut scene = team(json!({})).await;
    let id = scene.new_task(&[]).await;
    scene.dispatch(&id).await.unwrap();
    drop(scene.next_attempt().await.unwrap());
    assert_eq!(scene.status(&id).await, "failed");
    for (action, params, why) in [
        ("continue", json!({"ids": [id]}), "named by `id`"),
        ("continue", json!({"id": id, "name": "review"}), "goes on with coder"),
        ("create_tasks", json!({"name": "coder", "model": MODEL, "tasks": [entry("a", &[])]}), "set by `dispatch`"),
    ] {
        let refusal = scene.act(action, params).await.unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
    for text in ["a1 diff", "a1 go on --budget=0.10", "a1 go on --from=a1"] {
        assert!(scene.type_in("delegate", text).await.is_error, "{text}");
    }
    assert!(scene.next_attempt().await.is_none());
    scene.act("continue", json!({"id": id, "name": "coder"})).await.unwrap();
    scene.play(&["Done"]).await;
    settle().await;
    assert!(!scene.type_in("delegate", "a1 add a test").await.is_error);
    assert!(scene.next_attempt().await.unwrap().prompt.contains("add a test"));
}
