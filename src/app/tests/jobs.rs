//! The writer here is read-only, so that its answer is its work and no test needs git.

use std::time::Duration;

use serde_json::{Value, json};

use super::limits::fail;
use super::scene::{MODEL, OTHER_MODEL, Scene, settle};
use crate::app;
use crate::run::{Ending, Event, FailureKind, Finished, Reason, Review};
use crate::worker::scripted::{Attempt, session_of, spending};

const APPROVE: &str = "Fine.\nVERDICT: approve";
const REVISE: &str = "Step 2 is missing.\nVERDICT: revise";

impl Attempt {
    pub async fn say(self, words: &str) {
        self.link.emit(vec![Event::Text(words.into()), Event::Ended(Ending::Completed), spending(0.25)]).await;
    }
}

impl Scene {
    /// Has the next workers give these answers, and returns their prompts.
    pub async fn play(&mut self, answers: &[&str]) -> Vec<String> {
        let mut prompts = Vec::new();
        for answer in answers {
            let attempt = self.next_attempt().await.unwrap_or_else(|| panic!("nobody began who could say {answer}"));
            prompts.push(attempt.prompt.clone());
            attempt.say(answer).await;
        }
        prompts
    }

    async fn only_result(&mut self) -> Finished {
        assert!(self.next_attempt().await.is_none());
        let [result] = self.deliver().await else { panic!("there is not just one result") };
        Finished::clone(result)
    }
}

async fn job(settings: Value, mut more: Value) -> Scene {
    let scene = Scene::new(settings);
    more["reviewer"] = "pi".into();
    let reply = scene.delegate(more).await;
    assert!(!reply.is_error, "{}", reply.text);
    scene
}

#[tokio::test(start_paused = true)]
async fn findings_go_back_to_the_same_session_and_the_parent_gets_one_result() {
    let mut scene = job(json!({}), json!({})).await;
    let prompts = scene.play(&["Plan A", REVISE]).await;
    assert!(["read-only", "Look around", "Plan A", "VERDICT: approve"].iter().all(|part| prompts[1].contains(part)));
    let second = scene.next_attempt().await.unwrap();
    assert_eq!(second.spec.resume, Some(session_of(second.key.id)));
    assert!(second.prompt.contains("Step 2 is missing.") && !second.prompt.contains("Look around"));
    second.say("Plan B").await;
    assert!(scene.play(&[APPROVE]).await[0].contains("Step 2 is missing."));
    let Finished { outcome, spec, .. } = scene.only_result().await;
    assert_eq!((outcome.verdict().as_str(), outcome.snapshot.output.as_str()), ("done, approved", "Plan B"));
    let costs: Vec<_> = outcome.snapshot.rounds.iter().map(|round| round.spend.unwrap().usd).collect();
    assert_eq!((costs, scene.charged_usd, spec.mode()), (vec![Some(0.5); 2], 1.0, Some("ask")));
}

#[tokio::test(start_paused = true)]
async fn rounds_are_bounded_by_the_request_the_agent_and_the_settings() {
    for (settings, asked, of_agent, expected) in [
        (json!({}), json!({}), "", 3),
        (json!({}), json!({"rounds": 1}), "", 1),
        (json!({}), json!({"rounds": 0}), "rounds: 2", 2),
        (json!({}), json!({"rounds": 4}), "rounds: 2", 2),
        (json!({}), json!({"rounds": 99}), "", 5),
        (json!({"maxRounds": 2}), json!({}), "rounds: 4", 2),
    ] {
        let mut scene = Scene::new(settings);
        let template = format!("---\nname: ask\npermission: readonly\nreviewer: pi\n{of_agent}\n---\nAnswer.");
        scene.write("delegate/templates/ask.md", &template);
        scene.delegate(asked).await;
        for round in 0..expected {
            scene.play(&[&format!("Plan {round}"), REVISE]).await;
        }
        let outcome = scene.only_result().await.outcome;
        assert_eq!((outcome.verdict().as_str(), outcome.is_ok()), ("done, not approved", false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_changes_nothing_ends_the_job_without_another_review() {
    let mut scene = job(json!({}), json!({})).await;
    scene.play(&["Plan A", REVISE, "Plan A"]).await;
    let outcome = scene.only_result().await.outcome;
    assert_eq!(outcome.snapshot.rounds[1].steps, ["changed nothing", "so the job stopped"]);
    assert_eq!(outcome.verdict(), "done, not approved");
}

#[tokio::test(start_paused = true)]
async fn a_reviewer_that_fails_or_gives_no_verdict_never_approves() {
    let approval = || Event::Text(APPROVE.into());
    for events in [
        vec![Event::Text("Looks good to me.".into()), Event::Ended(Ending::Completed)],
        vec![Event::Ended(Ending::Completed)],
        vec![approval(), Event::Ended(Ending::error("No."))],
        vec![approval(), Event::Ended(Ending::cut_off())],
        vec![approval()],
    ] {
        let mut scene = job(json!({}), json!({})).await;
        scene.play(&["Plan A"]).await;
        scene.next_attempt().await.unwrap().link.emit(events).await;
        let outcome = scene.only_result().await.outcome;
        assert_eq!((outcome.verdict().as_str(), outcome.snapshot.output.as_str()), ("done, unreviewed", "Plan A"));
        assert!(!outcome.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn one_budget_covers_writer_and_reviewer() {
    for (cap, answers) in [(0.25, &["A"][..]), (0.5, &["A", REVISE]), (0.75, &["A", REVISE, "B"])] {
        for (settings, asked) in
            [(json!({}), json!({"maxBudgetUsd": cap})), (json!({"sessionBudgetUsd": cap}), json!({}))]
        {
            let mut scene = job(settings, asked).await;
            scene.play(answers).await;
            let outcome = scene.only_result().await.outcome;
            assert_eq!((outcome.reason, scene.charged_usd), (Reason::BudgetExceeded, cap));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_during_the_review_reaches_the_writer_and_then_the_reviewer() {
    let mut scene = job(json!({}), json!({"rounds": 1})).await;
    scene.play(&["Plan A"]).await;
    let mut reviewer = scene.next_attempt().await.unwrap();
    assert!(scene.message("a1", "Add a schedule.").await.text.contains("in a further round"));
    settle().await;
    assert_eq!(reviewer.orders(), Some(Vec::new()));
    reviewer.say(APPROVE).await;
    let prompts = scene.play(&["Plan B", APPROVE]).await;
    assert!(prompts.iter().all(|prompt| prompt.contains("Add a schedule.")));
    assert!(scene.only_result().await.outcome.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_stopped_in_its_review_goes_on_as_a_job() {
    let mut scene = job(json!({}), json!({})).await;
    scene.play(&["Plan A"]).await;
    let mut reviewer = scene.next_attempt().await.unwrap();
    let stopping = tokio::spawn(app::stop(scene.app.clone(), scene.session.clone(), "a1".into()));
    settle().await;
    assert_eq!(reviewer.orders(), None);
    drop(reviewer);
    stopping.await.unwrap();
    assert_eq!(scene.only_result().await.outcome.verdict(), "stopped, unreviewed");

    scene.message("a1", "Go on.").await;
    assert!(scene.play(&["Plan A", APPROVE]).await[1].contains("Look around\n\nGo on."));
    assert_eq!(scene.deliver().await[1].outcome.snapshot.review, Some(Review::Approve));
}

#[tokio::test(start_paused = true)]
async fn a_reviewer_falls_back_and_waits_like_any_worker() {
    let mut scene = job(json!({"onLimit": "wait", "fallbacks": {MODEL: [OTHER_MODEL]}}), json!({})).await;
    scene.play(&["Plan A"]).await;
    fail(scene.next_attempt().await.unwrap(), FailureKind::UsageLimit, Some(Duration::from_secs(60))).await;
    let stand_in = scene.next_attempt().await.unwrap();
    assert_eq!(stand_in.spec.model.as_deref(), Some(OTHER_MODEL));
    fail(stand_in, FailureKind::UsageLimit, Some(Duration::from_secs(600))).await;
    tokio::time::sleep(Duration::from_secs(70)).await;
    scene.play(&[APPROVE]).await;
    let Finished { outcome, spec, .. } = scene.only_result().await;
    assert_eq!((outcome.is_ok(), spec.mode(), scene.charged_usd), (true, Some("ask"), 1.0));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_reviewer_refuses_the_job() {
    let mut scene = Scene::new(json!({}));
    for name in ["codx", "pi,codex", "all", "codex"] {
        assert!(scene.delegate(json!({"reviewer": name})).await.text.contains("nothing was started"), "{name}");
    }
    assert!(scene.next_attempt().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_races_with_an_approval_starts_no_attempt_for_an_unread_message() {
    let mut scene = job(json!({}), json!({})).await;
    scene.play(&["Plan A"]).await;
    let reviewer = scene.next_attempt().await.unwrap();
    scene.message("a1", "Add a schedule.").await;
    let stopping = tokio::spawn(app::stop(scene.app.clone(), scene.session.clone(), "a1".into()));
    settle().await;
    reviewer.say(APPROVE).await;
    assert_eq!(scene.only_result().await.outcome.snapshot.undelivered, ["Add a schedule."]);
    stopping.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_history_counts_a_job_without_approval_as_failed() {
    let mut scene = job(json!({}), json!({"rounds": 1})).await;
    scene.play(&["Plan", REVISE]).await;
    scene.only_result().await;
    for (filter, is_listed) in [("--failed", true), ("--ok", false)] {
        let listing = scene.type_in("delegate", &format!("history {filter}")).await.text;
        assert_eq!(listing.contains("not approved"), is_listed, "{filter}: {listing}");
    }
}
