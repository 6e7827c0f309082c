//! A run's life from its submission to its delivery, on the scripted worker and virtual time.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;
use tokio::sync::mpsc;

use super::worker::scripted::{Attempt, spending};
use super::*;
use crate::run::{Event, Finished, Reason, RunSpec};
use crate::testing::subagent_spec;

const SESSION: &str = "parent";
const AT_ONCE: usize = 2;

/// One pi session, and the attempts that its runs have begun.
struct Scene {
    _folder: tempfile::TempDir,
    engine: Arc<Engine>,
    caller: Caller,
    options: WorkerOptions,
    begun: mpsc::UnboundedReceiver<Attempt>,
    delivered: Vec<Arc<Finished>>,
    charged_usd: f64,
}

/// Lets the engine do all that it can do now.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(200)).await;
}

impl Scene {
    fn new(session_budget_usd: Option<f64>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let engine = Engine::new(folder.path().to_owned(), drop);
        let env = json!({"PI_SIDEKICKS_CONCURRENCY": AT_ONCE.to_string()});
        let caller = serde_json::from_value(json!({"id": "call", "session": SESSION, "cwd": "/", "env": env})).unwrap();
        engine.attach(SessionInfo {
            id: SESSION.into(),
            cwd: "/".into(),
            file: None,
            has_ui: false,
            is_terminal: false,
        });
        engine.collect(SESSION, Moment::Opening, Vec::new());
        let (script, begun) = mpsc::unbounded_channel();
        let mut options = WorkerOptions::new(&caller, &Settings::default(), Worker::Scripted(script), false);
        options.session_budget_usd = session_budget_usd;
        Self { _folder: folder, engine, caller, options, begun, delivered: Vec::new(), charged_usd: 0.0 }
    }

    fn submit(&self, spec: RunSpec) -> Result<RunKey, Refusal> {
        let (prompt, options) = (spec.task.as_str().into(), self.options.clone());
        let submission = Submission { spec: spec.into(), prompt, options, delivery: Delivery::Wake, notes: Vec::new() };
        Ok(self.engine.submit(&self.caller, vec![submission])?.remove(0).key)
    }

    fn message(&self, id: &str, message: &str) -> Result<Messaged, Refusal> {
        let continued = |ended: &Finished| Ok(Submission::continuing(ended, message, self.options.clone()));
        Ok(self.engine.message(&self.caller, id, message, continued)?.1)
    }

    fn stop(&self, id: String) {
        let engine = self.engine.clone();
        tokio::spawn(async move { engine.stop(SESSION, &id, "Stopped.", Delivery::Quiet).await.map(drop) });
    }

    async fn next_attempt(&mut self) -> Option<Attempt> {
        settle().await;
        let attempt = self.begun.try_recv().ok()?;
        attempt.begin().await;
        settle().await;
        Some(attempt)
    }

    /// Takes what is due, and shows the engine that it has reached the conversation.
    async fn deliver(&mut self) -> &[Arc<Finished>] {
        settle().await;
        let mut marks = Vec::new();
        loop {
            let due = self.engine.collect(SESSION, Moment::BeforeRequest, marks);
            self.charged_usd += due.charges.iter().map(|charge| json!(charge)["usd"].as_f64().unwrap()).sum::<f64>();
            if due.results.is_empty() {
                return &self.delivered;
            }
            marks = due.results.iter().map(|result| Mark::Result { key: result.key.clone() }).collect();
            self.delivered.extend(due.results);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_does_not_count_and_a_worker_that_ignores_its_timeout_is_dropped() {
    let mut scene = Scene::new(None);
    let mut blocking = Vec::new();
    for _ in 0..AT_ONCE {
        scene.submit(subagent_spec()).unwrap();
        blocking.extend(scene.next_attempt().await);
    }
    scene.submit(RunSpec { timeout_ms: Some(600_000), ..subagent_spec() }).unwrap();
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
    let mut scene = Scene::new(None);
    scene.submit(RunSpec { budget_usd: Some(1.0), ..subagent_spec() }).unwrap();
    let mut attempt = scene.next_attempt().await.unwrap();
    for goes_on in [true, false] {
        attempt.link.emit(vec![spending(0.75)]).await;
        settle().await;
        assert_eq!(attempt.orders().is_some(), goes_on);
    }
    drop(attempt);
    assert_eq!(scene.deliver().await[0].outcome.reason, Reason::BudgetExceeded);

    scene.message("a1", "Go on").unwrap();
    scene.next_attempt().await.unwrap().answer(0.75).await;
    let second = scene.deliver().await[1].clone();
    assert_eq!((second.key.attempt, second.spec.resume.as_deref()), (2, Some("session-of-a1")));
    assert_eq!((second.outcome.reason, scene.charged_usd), (Reason::Completed, 2.25));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_worker_did_not_read_is_its_next_attempt() {
    let mut scene = Scene::new(None);
    scene.submit(subagent_spec()).unwrap();
    let attempt = scene.next_attempt().await.unwrap();
    for message in ["Read", "Unread"] {
        scene.message("a1", message).unwrap();
    }
    settle().await;
    attempt.link.emit(vec![Event::SteeringDelivered("Read".into())]).await;
    attempt.answer(0.0).await;
    assert_eq!(&*scene.next_attempt().await.unwrap().prompt, "Unread");
}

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

/// Each answer costs a dollar.
async fn play(steps: Vec<Step>, cap: f64) {
    let mut scene = Scene::new(Some(cap));
    let (mut working, mut attempts, mut spent) = (Vec::<Attempt>::new(), BTreeSet::new(), 0.0);
    let (mut sent, mut read) = (Vec::new(), String::new());
    // Enough to end every run, and every attempt that a late message starts.
    let endings = vec![Step::Answer(0); steps.len()];
    for (number, step) in steps.into_iter().chain(endings).enumerate() {
        let mut take = |pick: usize| (!working.is_empty()).then(|| working.remove(pick % working.len()));
        match step {
            Step::Submit => match scene.submit(subagent_spec()) {
                Ok(key) => assert!(attempts.insert(key)),
                Err(_) => assert!(spent >= cap),
            },
            Step::Message(run) => {
                let message = format!("<{number}>");
                if let Ok(how) = scene.message(&format!("a{}", run + 1), &message) {
                    sent.push(message);
                    attempts.extend(if let Messaged::Continued(key) = how { Some(key) } else { None });
                }
            }
            Step::Stop(run) => scene.stop(format!("a{}", run + 1)),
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
