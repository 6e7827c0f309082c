use std::time::Duration;

use serde_json::{Value, json};

use super::scene::{AT_ONCE, MODEL, OTHER_MODEL, Scene, settle};
use crate::engine::Moment;
use crate::run::{Ending, Event, FailureKind, Reason, Reset, ToolCall, Trouble, Usage, limits};
use crate::store::{Home, spend_log};
use crate::worker::scripted::{Attempt, spending};

const HOUR: Duration = Duration::from_secs(3600);

fn with_fallback(mut settings: Value) -> Scene {
    settings["fallbacks"] = json!({MODEL: [OTHER_MODEL]});
    Scene::new(settings)
}

pub async fn fail(attempt: Attempt, kind: FailureKind, reset: Option<Duration>) {
    let failed = Event::RequestFailed(Some(Trouble { kind, reset: reset.map(Reset::In) }));
    attempt
        .link
        .emit(vec![Event::Text("Half".into()), spending(0.25), failed, Event::Ended(Ending::error("No."))])
        .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_usage_limit_or_a_lasting_overload_falls_back() {
    use FailureKind::*;
    for kind in [RateLimit, ServerError, Connection, SignIn, ContextFull, UsageLimit, Overloaded] {
        let mut scene = with_fallback(json!({}));
        scene.subagent().await;
        fail(scene.next_attempt().await.unwrap(), kind, None).await;
        if kind == Overloaded {
            tokio::time::sleep(limits::OVERLOAD_PAUSE).await;
            let second_try = scene.next_attempt().await.unwrap();
            assert_eq!(second_try.spec.model.as_deref(), Some(MODEL));
            fail(second_try, kind, None).await;
        }
        let next = scene.next_attempt().await;
        assert_eq!(next.is_some(), matches!(kind, UsageLimit | Overloaded), "{kind}");
        match next {
            Some(next) => {
                assert_eq!((next.spec.model.as_deref(), next.spec.resume.is_some()), (Some(OTHER_MODEL), true))
            }
            None => assert_eq!(scene.deliver().await[0].outcome.snapshot.failure.unwrap().kind, kind),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn all_legs_have_one_result_one_budget_and_one_charge() {
    let mut scene = with_fallback(json!({"subagents": {"maxBudgetUsd": 1}}));
    scene.subagent().await;
    fail(scene.next_attempt().await.unwrap(), FailureKind::UsageLimit, None).await;
    let mut second = scene.next_attempt().await.unwrap();
    assert!(scene.deliver().await.is_empty());
    second.link.emit(vec![spending(0.8)]).await;
    settle().await;
    assert_eq!(second.orders(), None);
    drop(second);
    let [result] = scene.deliver().await else { panic!("not one result") };
    let (snapshot, reason) = (&result.outcome.snapshot, result.outcome.reason);
    assert_eq!((reason, snapshot.spend.usd, snapshot.hops.len()), (Reason::BudgetExceeded, Some(1.05), 1));
    assert!((scene.charged_usd - 1.05).abs() < 1e-9);
}

#[tokio::test(start_paused = true)]
async fn a_queued_run_does_not_walk_into_a_known_limit_and_a_later_one_tries() {
    let mut scene = Scene::new(json!({}));
    for _ in 0..AT_ONCE + 2 {
        scene.subagent().await;
    }
    let (first, _second) = (scene.next_attempt().await.unwrap(), scene.next_attempt().await);
    fail(first, FailureKind::UsageLimit, Some(HOUR)).await;
    assert!(scene.next_attempt().await.is_none());
    let failures: Vec<_> = scene.deliver().await.iter().map(|result| result.outcome.snapshot.failure).collect();
    assert!(failures.len() == 3 && failures.iter().all(|failure| failure.unwrap().resets_at.is_some()));
    scene.subagent().await;
    assert!(scene.next_attempt().await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_run_frees_its_place_and_goes_on_at_the_reset_or_at_a_message() {
    let mut scene = Scene::new(json!({"onLimit": "wait", "subagents": {"timeoutMs": 60_000}}));
    for _ in 0..AT_ONCE {
        scene.subagent().await;
    }
    for attempt in [scene.next_attempt().await, scene.next_attempt().await] {
        fail(attempt.unwrap(), FailureKind::UsageLimit, Some(HOUR)).await;
    }
    settle().await;
    let list = scene.call("subagent_list", json!({})).await.text;
    assert!(
        list.starts_with("a1 queued") && list.contains(" · until ") && list.contains(": usage limit on acme/small"),
        "{list}"
    );
    scene.subagent().await;
    scene.next_attempt().await.unwrap().answer(0.0).await;

    assert!(scene.message("a2", "Try now").await.text.contains("tries again now"));
    let early = scene.next_attempt().await.unwrap();
    assert!(early.key.id.0 == 2 && early.prompt.ends_with("Try now") && early.spec.resume.is_some());
    early.answer(0.0).await;

    tokio::time::sleep(HOUR - Duration::from_secs(10)).await;
    assert!(scene.next_attempt().await.is_none());
    tokio::time::sleep(Duration::from_secs(20)).await;
    scene.next_attempt().await.unwrap().answer(0.5).await;
    let last = &scene.deliver().await[2].outcome;
    assert_eq!((last.reason, last.snapshot.spend.usd, &*last.snapshot.output), (Reason::Completed, Some(0.75), "Done"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_has_a_maximum_can_be_stopped_and_ends_with_pi() {
    let mut scene = Scene::new(json!({"onLimit": "wait"}));
    for reset in [limits::LIMIT_WAIT + HOUR, HOUR, HOUR] {
        scene.subagent().await;
        fail(scene.next_attempt().await.unwrap(), FailureKind::UsageLimit, Some(reset)).await;
        settle().await;
    }
    assert!(scene.call("subagent_stop", json!({"id": "a2"})).await.text.contains("a2 stopped"));
    scene.app.engine.quit().await;
    let results = scene.deliver().await;
    assert!(results[0].outcome.snapshot.notes[0].contains("12 hours"));
    let last = &results.last().unwrap().outcome;
    assert_eq!((last.reason, last.snapshot.session_id.is_some()), (Reason::Interrupted, true));
    assert_eq!((last.snapshot.spend.usd, last.snapshot.spend.incomplete), (Some(0.25), false));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_its_run_does_not_wait_out_a_limit() {
    let mut scene = Scene::new(json!({"onLimit": "wait"}));
    let reply = scene.call("delegate", json!({"task": "Look", "harness": "pi", "mode": "ask"}));
    fail(scene.next_attempt().await.unwrap(), FailureKind::UsageLimit, Some(HOUR)).await;
    assert_eq!(reply.await.details["failure"]["kind"], "usage_limit");
}

#[tokio::test(start_paused = true)]
async fn the_parent_is_told_once_of_a_silent_or_circling_run_which_goes_on() {
    let mut scene = Scene::new(json!({"subagents": {"timeoutMs": 3_600_000}}));
    let alerts = |scene: &Scene| {
        let due = scene.app.engine.sessions.collect(&scene.session, Moment::Idle, Vec::new());
        assert_eq!(due.wake, !due.alerts.is_empty());
        let marks = due.alerts.iter().map(|(key, _)| crate::engine::Mark::Alert { key: key.clone() }).collect();
        scene.app.engine.sessions.collect(&scene.session, Moment::Busy, marks);
        due.alerts.into_iter().map(|(_, news)| news).collect::<String>()
    };
    scene.subagent().await;
    scene.subagent().await;
    let (mut silent, circling) = (scene.next_attempt().await.unwrap(), scene.next_attempt().await.unwrap());
    for times in 1..=2 * limits::REPEATED_CALLS {
        let call = ToolCall { name: "bash".into(), target: "make".into(), files: Vec::new() };
        let ended = Event::ToolEnded { id: "1".into(), ok: false, output: "No rule".into() };
        circling.link.emit(vec![Event::ToolStarted { id: "1".into(), call }, ended]).await;
        settle().await;
        assert_eq!(alerts(&scene).contains("a2 (small) has made the same call"), times == limits::REPEATED_CALLS);
    }
    tokio::time::sleep(limits::SILENCE_NOTICE).await;
    assert!(alerts(&scene).starts_with("a1 (small) has been silent for 5m00s"));
    tokio::time::sleep(limits::SILENCE_NOTICE * 3).await;
    assert_eq!((alerts(&scene), silent.orders()), (String::new(), Some(Vec::new())));
    tokio::time::sleep(HOUR).await;
    let result = scene.deliver().await.iter().find(|result| result.key.id.0 == 1).unwrap();
    assert_eq!(
        (result.outcome.reason, result.outcome.snapshot.failure.unwrap().kind),
        (Reason::Timeout, FailureKind::NoAnswer)
    );
}

#[tokio::test(start_paused = true)]
async fn the_spend_log_has_a_cost_without_tokens_and_counts_an_attempt_once() {
    let mut scene = with_fallback(json!({}));
    scene.subagent().await;
    let first = scene.next_attempt().await.unwrap();
    let limited = Event::RequestFailed(Some(Trouble { kind: FailureKind::UsageLimit, reset: None }));
    let cost = Event::Usage(Usage { model: None, tokens: Default::default(), usd: Some(0.5), turns: 1 });
    first.link.emit(vec![cost, limited, Event::Ended(Ending::error("No."))]).await;
    drop(first);
    scene.next_attempt().await.unwrap().answer(0.25).await;
    scene.deliver().await;
    let (attempts, spend) = spend_log::totals(&Home::new(scene.folder.path().to_owned()))["subagent"];
    assert_eq!((attempts, spend.usd), (1, Some(0.75)));
}
