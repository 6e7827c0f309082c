use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::scene::{AT_ONCE, Scene};
use crate::app;
use crate::render::Reply;
use crate::run::{Event, Finished, RunKey};
use crate::worker::scripted::Attempt;

/// A number picks one of the runs, or of the attempts that are at work.
#[derive(Clone, Debug)]
enum Step {
    Submit,
    Message(usize),
    Stop(usize),
    Read(usize),
    Answer(usize),
    Crash(usize),
    Deliver,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pick = || 0..4usize;
    let step = prop_oneof![
        2 => Just(Step::Submit),
        3 => pick().prop_map(Step::Message),
        1 => pick().prop_map(Step::Stop),
        1 => pick().prop_map(Step::Read),
        3 => pick().prop_map(Step::Answer),
        1 => pick().prop_map(Step::Crash),
        1 => Just(Step::Deliver),
    ];
    proptest::collection::vec(step, 1..40)
}

fn started(reply: &Reply) -> Option<RunKey> {
    serde_json::from_value(reply.details["deputy"]["key"].clone()).ok()
}

/// Each answer costs a dollar.
async fn play(steps: Vec<Step>, cap: f64) {
    let mut scene = Scene::new(json!({"sessionBudgetUsd": cap}));
    let (mut working, mut attempts, mut spent) = (Vec::<Attempt>::new(), BTreeSet::new(), 0.0);
    let (mut sent, mut read) = (Vec::new(), String::new());
    // Enough to end every run, and every attempt that a late message starts.
    let endings = vec![Step::Answer(0); steps.len()];
    for (number, step) in steps.into_iter().chain(endings).enumerate() {
        let mut take = |pick: usize| (!working.is_empty()).then(|| working.remove(pick % working.len()));
        match step {
            Step::Submit => match started(&scene.subagent().await) {
                Some(key) => assert!(attempts.insert(key)),
                None => assert!(spent >= cap),
            },
            Step::Message(run) => {
                let message = format!("<{number}>");
                let reply = scene.message(&format!("a{}", run + 1), &message).await;
                sent.extend((!reply.is_error).then_some(message));
                attempts.extend(started(&reply));
            }
            Step::Stop(run) => {
                drop(tokio::spawn(app::stop(scene.app.clone(), scene.session.clone(), format!("a{}", run + 1))))
            }
            Step::Read(pick) => {
                let Some(mut attempt) = take(pick) else { continue };
                let Some(messages) = attempt.orders() else { continue };
                read.extend(messages.iter().cloned());
                attempt.link.emit(messages.into_iter().map(Event::SteeringDelivered).collect()).await;
                working.push(attempt);
            }
            Step::Answer(pick) => {
                let Some(attempt) = take(pick) else { continue };
                attempt.answer(1.0).await;
                spent += 1.0;
            }
            Step::Crash(pick) => drop(take(pick)),
            Step::Deliver => drop(scene.deliver().await),
        }
        while let Some(attempt) = scene.next_attempt().await {
            assert!(spent < cap, "{} began after the session's budget was spent", attempt.key);
            read += &attempt.prompt;
            attempts.insert(attempt.key.clone());
            working.push(attempt);
        }
        assert!(working.len() <= AT_ONCE);
    }

    let delivered = scene.deliver().await.to_vec();
    let keys: BTreeSet<_> = delivered.iter().map(|result| result.key.clone()).collect();
    assert!(keys.len() == delivered.len() && keys.is_superset(&attempts), "{keys:?} for {attempts:?}");
    assert_eq!(scene.charged_usd, spent);
    // A run that was stopped in the queue keeps its messages in its task, for when it is continued.
    let kept = |result: &Arc<Finished>| result.spec.task.clone() + &result.outcome.snapshot.undelivered.concat();
    let accounted_for = read + &delivered.iter().map(kept).collect::<String>();
    assert_eq!(sent.iter().find(|message| !accounted_for.contains(*message)), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::testing::seeded() })]
    #[test]
    fn in_any_order_each_attempt_is_admitted_counted_and_delivered_once(steps in steps(), cap in 1..8u8) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(play(steps, cap.into()));
    }
}
