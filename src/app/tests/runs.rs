use std::time::Duration;

use serde_json::json;

use super::scene::{AT_ONCE, Scene, settle};
use crate::engine::Moment;
use crate::run::{Ending, Event, Reason, RunId, ToolCall, limits};
use crate::store::journal::Journal;
use crate::store::lock::Lock;
use crate::worker::scripted::{session_of, spending};

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_does_not_count_and_a_worker_that_ignores_its_timeout_is_dropped() {
    let mut scene = Scene::new(json!({}));
    let mut blocking = Vec::new();
    for _ in 0..AT_ONCE {
        scene.subagent().await;
        blocking.extend(scene.next_attempt().await);
    }
    scene.delegate(json!({"timeoutSec": 600})).await;
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert!(scene.next_attempt().await.is_none());

    blocking.remove(0).answer(0.0).await;
    let mut attempt = scene.next_attempt().await.unwrap();
    tokio::time::sleep(Duration::from_secs(500)).await;
    assert_eq!(attempt.orders(), Some(Vec::new()));
    tokio::time::sleep(Duration::from_secs(200)).await;
    assert_eq!(attempt.orders(), None);
    assert_eq!(scene.deliver().await[1].outcome.reason, Reason::Timeout);
}

#[tokio::test(start_paused = true)]
async fn a_run_stops_at_its_budget_and_can_be_continued() {
    let mut scene = Scene::new(json!({"subagents": {"maxBudgetUsd": 1}}));
    scene.subagent().await;
    let mut attempt = scene.next_attempt().await.unwrap();
    for goes_on in [true, false] {
        attempt.link.emit(vec![spending(0.75)]).await;
        settle().await;
        assert_eq!(attempt.orders().is_some(), goes_on);
    }
    drop(attempt);
    let first = scene.deliver().await[0].clone();
    assert_eq!(first.outcome.reason, Reason::BudgetExceeded);

    scene.message("a1", "Go on").await;
    scene.next_attempt().await.unwrap().answer(0.75).await;
    let second = scene.deliver().await[1].clone();
    assert_eq!((second.key.attempt, second.spec.resume.as_ref()), (2, Some(first.session_id().unwrap())));
    assert_eq!((second.outcome.reason, scene.charged_usd), (Reason::Completed, 2.25));
    let reply = crate::render::results(&[second], 100);
    assert!(reply.text.contains("$2.25"), "{}", reply.text);
    assert_eq!(reply.details["totalCostUsd"], 2.25);
}

#[tokio::test(start_paused = true)]
async fn only_a_person_can_raise_the_budget() {
    let mut scene = Scene::new(json!({"maxBudgetUsd": 1}));
    for (asked, given) in [(json!(5), 1.0), (json!(0.5), 0.5), (json!(0), 1.0), (json!(null), 1.0)] {
        scene.delegate(json!({"maxBudgetUsd": asked})).await;
        assert_eq!(scene.next_attempt().await.unwrap().spec.budget_usd, Some(given));
    }
    drop(scene.type_in("delegate", "pi ask --budget=5 Why?"));
    assert_eq!(scene.next_attempt().await.unwrap().spec.budget_usd, Some(5.0));
    for bad in ["0", "-1", "NaN"] {
        assert!(scene.type_in("delegate", &format!("pi ask --budget={bad} Why?")).await.is_error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_budget_holds_when_the_session_is_resumed_by_its_own_id() {
    for (typed, holds) in [(0.5, 0.5), (5.0, 2.0)] {
        let mut scene = Scene::new(json!({"maxBudgetUsd": 2}));
        drop(scene.type_in("delegate", &format!("pi ask --background --budget={typed} Why?")));
        scene.next_attempt().await.unwrap().answer(0.0).await;
        let session = scene.deliver().await[0].session_id().unwrap().clone();
        for asked in [json!(null), json!(9), json!(null)] {
            scene.delegate(json!({"sessionId": session, "maxBudgetUsd": asked})).await;
            let attempt = scene.next_attempt().await.unwrap();
            assert_eq!(attempt.spec.budget_usd, Some(holds));
            attempt.answer(0.0).await;
            scene.deliver().await;
        }
        drop(scene.type_in("delegate", &format!("--resume={session} --budget=7 Go on")));
        assert_eq!(scene.next_attempt().await.unwrap().spec.budget_usd, Some(7.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_worker_did_not_read_is_its_next_attempt() {
    let mut scene = Scene::new(json!({}));
    scene.subagent().await;
    let attempt = scene.next_attempt().await.unwrap();
    for message in ["Read", "Unread"] {
        scene.message("a1", message).await;
    }
    settle().await;
    attempt.link.emit(vec![Event::SteeringDelivered("Read".into())]).await;
    attempt.answer(0.0).await;
    assert_eq!(scene.next_attempt().await.unwrap().prompt, "Unread");
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_its_run_and_frees_its_place() {
    let mut scene = Scene::new(json!({}));
    scene.begun.close();
    for _ in 0..=AT_ONCE {
        scene.subagent().await;
    }
    let causes: Vec<_> = scene.deliver().await.iter().map(|run| run.outcome.cause.clone().unwrap()).collect();
    assert_eq!(causes.iter().filter(|cause| cause.contains("hit a bug (nobody plays")).count(), AT_ONCE + 1);
}

// The test has one thread, so a wait that blocked it would never end.
#[tokio::test(start_paused = true)]
async fn a_journal_that_another_pi_has_locked_blocks_no_thread() {
    let mut scene = Scene::new(json!({}));
    scene.subagent().await;
    let attempt = scene.next_attempt().await.unwrap();
    let folder = scene.app.engine.home.session(&scene.session, &attempt.spec.cwd);
    let _held = Lock::exclusive_within(&Journal::id_lock(&folder), Duration::ZERO).await.unwrap().unwrap();
    let second = scene.call("subagent", json!({"task": "Wait"}));
    attempt.answer(0.0).await;
    settle().await;

    let sessions = &scene.app.engine.sessions;
    assert_eq!(sessions.collect(&scene.session, Moment::BeforeRequest, Vec::new()).results.len(), 1);
    tokio::time::sleep(limits::JOURNAL_LOCK_WAIT).await;
    assert!(second.await.text.contains("If that pi is suspended, resume it."));
}

#[tokio::test(start_paused = true)]
async fn two_harnesses_may_give_their_sessions_one_id() {
    let agent =
        json!({"command": std::env::current_exe().unwrap(), "modes": {"readonly": "r", "edit": "e", "danger": "d"}});
    let mut scene = Scene::new(json!({"harnesses": {"one": agent, "two": agent}}));
    for (harness, mode) in [("one", "implement"), ("two", "general")] {
        let reply = scene.delegate(json!({"harness": harness, "mode": mode, "model": harness})).await;
        assert!(!reply.is_error, "{}", reply.text);
        let attempt = scene.next_attempt().await.unwrap();
        attempt.link.emit(vec![Event::SessionStarted { id: "session-1".into(), model: None }]).await;
        attempt.answer(0.0).await;
        settle().await;
    }
    let resume = |more: serde_json::Value| json!({"task": "Go on", "background": true, "sessionId": more[0], "harness": more[1]});
    let unclear = scene.call("delegate", resume(json!(["session-1"]))).await;
    assert!(unclear.text.ends_with("each have a session session-1. Name the harness."), "{}", unclear.text);
    for (asked, id, model) in [(json!(["session-1", "one"]), 1, "one"), (json!(["a2"]), 2, "two")] {
        scene.call("delegate", resume(asked)).await;
        let attempt = scene.next_attempt().await.unwrap();
        assert_eq!((attempt.key.id.0, attempt.spec.model.as_deref()), (id, Some(model)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_harness_session_takes_one_run_at_a_time_from_all_pi_sessions() {
    let mut scene = Scene::new(json!({}));
    scene.delegate(json!({})).await;
    for next_parent in ["second", "third"] {
        let attempt = scene.next_attempt().await.unwrap();
        scene.open_session(next_parent);
        let refused = scene.delegate(json!({"sessionId": session_of(RunId(1))})).await;
        assert!(refused.text.contains("in use by a run of another pi session"), "{}", refused.text);
        attempt.answer(0.0).await;
        settle().await;
        assert!(!scene.delegate(json!({"sessionId": session_of(RunId(1))})).await.is_error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_persons_limits_hold_for_every_follow_up_and_a_models_stay_below_the_settings() {
    let mut scene = Scene::new(json!({"maxBudgetUsd": 5}));
    let typed = scene.type_in("delegate", "pi ask look around --timeout=60 --budget=9");
    scene.play(&["Done"]).await;
    typed.await;
    scene.delegate(json!({"maxBudgetUsd": 4, "max_turns": 7})).await;
    scene.play(&["Done"]).await;
    scene.write("settings.json", &json!({"delegate": {"maxBudgetUsd": 1}}).to_string());
    for id in ["a1", "a1", "a2", "a2"] {
        scene.deliver().await;
        scene.message(id, "Go on").await;
        let attempt = scene.next_attempt().await.unwrap();
        match id {
            "a1" => assert_eq!((attempt.spec.budget_usd, attempt.spec.timeout_ms), (Some(9.0), Some(60_000))),
            _ => assert_eq!((attempt.spec.budget_usd, attempt.spec.max_turns), (Some(1.0), Some(7))),
        }
        attempt.answer(0.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_crosses_the_budget_counts_as_finished_work() {
    let mut scene = Scene::new(json!({"subagents": {"maxBudgetUsd": 1}}));
    scene.write("agents/checked.md", "---\ndescription: Works\nverify: exit 3\n---\nWork.");
    scene.call("subagent", json!({"task": "Work", "agent": "checked"})).await;
    let mut attempt = scene.next_attempt().await.unwrap();
    attempt.link.emit(vec![spending(2.0)]).await;
    settle().await;
    assert_eq!(attempt.orders(), None);
    tokio::time::resume();
    attempt.answer(0.0).await;
    while scene.deliver().await.is_empty() {}
    let outcome = &scene.deliver().await[0].outcome;
    assert!(outcome.snapshot.check.as_ref().is_some_and(|check| check.has_failed()), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_typed_stop_names_the_message_that_was_not_delivered() {
    let mut scene = Scene::new(json!({}));
    scene.subagent().await;
    let attempt = scene.next_attempt().await.unwrap();
    scene.message("a1", "Mind the cache").await;
    let stopping = scene.type_in("delegate", "stop a1");
    settle().await;
    drop(attempt);
    assert_eq!(stopping.await.text, "a1 stopped.\nMessage not delivered: Mind the cache");
}

#[tokio::test(start_paused = true)]
async fn limits_hold_however_a_run_is_continued_until_a_person_replaces_them() {
    let mut scene = Scene::new(json!({"maxBudgetUsd": 5}));
    for (asked, expected_usd) in [
        (json!("pi ask look around --timeout=60 --budget=0.5"), 0.5),
        (json!("a1 go on"), 0.5),
        (json!("--resume=a1 go on"), 0.5),
        (json!(null), 0.5),
        (json!("a1 go on --budget=7"), 7.0),
        (json!(9), 7.0),
        (json!(2), 2.0),
    ] {
        let of_model = json!({"task": "Go on", "sessionId": "a1", "maxBudgetUsd": asked});
        let reply = match asked.as_str() {
            Some(typed) => tokio::spawn(scene.type_in("delegate", typed)),
            None => tokio::spawn(scene.call("delegate", of_model)),
        };
        let attempt = scene.next_attempt().await.unwrap();
        assert_eq!((attempt.spec.budget_usd, attempt.spec.timeout_ms), (Some(expected_usd), Some(60_000)), "{asked}");
        attempt.answer(0.0).await;
        reply.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_is_a_commit_without_diff_starts_nothing() {
    let mut scene = Scene::new(json!({}));
    for scope in ["origin/main", "HEAD~2"] {
        assert!(scene.delegate(json!({"scope": scope})).await.text.contains(&format!("diff:{scope}")));
    }
    assert!(scene.next_attempt().await.is_none());
    scene.write("project/origin/main", "");
    assert!(!scene.delegate(json!({"scope": "origin/main"})).await.is_error);
}

#[tokio::test(start_paused = true)]
async fn a_slip_in_the_hosts_does_not_make_a_remote_run_a_local_one() {
    for settings in [json!({"hosts": {"box": "me@box"}}), json!({"host": {"box": {"ssh": "me@box"}}})] {
        let mut scene = Scene::new(settings);
        let reply = scene.type_in("delegate", "pi ask why --host=box").await;
        assert!(reply.is_error && scene.next_attempt().await.is_none(), "{}", reply.text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_text_before_a_last_call_is_kept_and_warned_of_unless_that_call_only_updates_a_list() {
    for (tool, is_warned_of) in [("Read", true), ("TodoWrite", false)] {
        let mut scene = Scene::new(json!({}));
        scene.subagent().await;
        let call = ToolCall { name: tool.into(), target: String::new(), files: Vec::new() };
        let steps = [Event::Text("step ".repeat(300)), Event::ToolStarted { id: "1".into(), call }];
        let ending = [Event::Ended(Ending::Completed), spending(0.25)];
        scene.next_attempt().await.unwrap().link.emit(steps.into_iter().chain(ending).collect()).await;
        let snapshot = &scene.deliver().await[0].outcome.snapshot;
        assert!(snapshot.output.starts_with("step step"), "{tool}");
        assert_eq!(snapshot.warnings.concat().contains("may be a plan"), is_warned_of, "{tool}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sentence_that_was_taken_for_a_harness_or_for_prune_says_how_to_make_it_a_task() {
    let mut scene = Scene::new(json!({}));
    for text in ["cursor jumps to the end of the line", "prune runs older than two weeks"] {
        let reply = scene.type_in("delegate", text).await;
        assert!(reply.is_error && reply.text.contains("task, put a mode"), "{text}: {}", reply.text);
    }
    assert!(scene.next_attempt().await.is_none());
}
