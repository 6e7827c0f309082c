//! A session's runs, as they stand in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::outbox::Delivery;
use crate::engine::progress::Progress;
use crate::run::{Finished, Outcome, Reason, Refusal, RunId, RunKey, RunSnapshot, RunSpec, Spend, text};

/// Changes when an attempt ends, and to `None` when its caller is to stop waiting for it.
pub type Ended = watch::Receiver<Option<Arc<Finished>>>;

/// An order to a run's task.
pub enum Control {
    Steer(String),
    Stop(Reason, String),
}

/// A run's latest attempt.
pub struct Run {
    pub key: RunKey,
    pub spec: Arc<RunSpec>,
    pub transcript: PathBuf,
    /// By the attempts before this one.
    pub spent_earlier: Spend,
    pub state: State,
}

pub enum State {
    Live(Live),
    /// Another process started it, and may or may not be alive.
    Foreign {
        owner: String,
        snapshot: Box<RunSnapshot>,
    },
    /// With the time, if it ended in this process.
    Ended(Arc<Finished>, Option<Instant>),
}

pub struct Live {
    pub controls: mpsc::UnboundedSender<Control>,
    pub progress: Arc<Mutex<Progress>>,
    pub delivery: Delivery,
    pub takes_steering: bool,
    /// The id of the call that started it.
    pub call: String,
    /// The parent's turn that started it.
    pub turn: u32,
    pub waiters: watch::Sender<Option<Arc<Finished>>>,
}

#[derive(Default)]
pub struct Runs {
    by_id: BTreeMap<RunId, Run>,
    /// The highest id in use, those in a history inherited from another session included.
    last_id: u32,
}

impl Live {
    pub fn send(&self, control: Control) {
        let _ = self.controls.send(control);
    }
}

impl Run {
    pub fn live(&self) -> Option<&Live> {
        if let State::Live(live) = &self.state { Some(live) } else { None }
    }

    pub fn finished(&self) -> Option<&Arc<Finished>> {
        if let State::Ended(finished, _) = &self.state { Some(finished) } else { None }
    }

    pub fn snapshot<T>(&self, read: impl FnOnce(&RunSnapshot) -> T) -> T {
        match &self.state {
            State::Live(live) => read(&live.progress.lock().snapshot),
            State::Foreign { snapshot, .. } => read(snapshot),
            State::Ended(finished, _) => read(&finished.outcome.snapshot),
        }
    }

    /// Never its reviewer's.
    fn session_id(&self) -> Option<String> {
        match self.live() {
            Some(live) => live.progress.lock().of_writer().snapshot.session_id.clone(),
            None => self.snapshot(|snapshot| snapshot.session_id.clone()),
        }
    }

    pub fn live_mut(&mut self) -> Option<&mut Live> {
        if let State::Live(live) = &mut self.state { Some(live) } else { None }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.state, State::Foreign { .. })
    }

    pub fn ended(&self) -> Ended {
        self.live().map_or_else(|| watch::channel(self.finished().cloned()).1, |live| live.waiters.subscribe())
    }

    /// By all its attempts.
    pub fn spent(&self) -> Spend {
        [self.spent_earlier, self.snapshot(|snapshot| snapshot.spend)].into_iter().sum()
    }

    pub fn with_outcome(&self, outcome: Outcome) -> Arc<Finished> {
        let (key, spec, transcript) = (self.key.clone(), self.spec.clone(), self.transcript.clone());
        Arc::new(Finished { key, spec, transcript, spent_earlier: self.spent_earlier, outcome })
    }

    /// Tells those who wait for it. Returns what it was while it was live in this process.
    pub fn end(&mut self, finished: &Arc<Finished>) -> Option<Live> {
        let ended = State::Ended(finished.clone(), self.live().map(|_| Instant::now()));
        let State::Live(live) = std::mem::replace(&mut self.state, ended) else { return None };
        live.waiters.send_replace(Some(finished.clone()));
        Some(live)
    }
}

impl Runs {
    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.by_id.values()
    }

    pub fn live(&self) -> impl Iterator<Item = &Live> {
        self.iter().filter_map(Run::live)
    }

    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.by_id.get(&id)
    }

    /// The run, if `key` is still its latest attempt.
    pub fn attempt(&mut self, key: &RunKey) -> Option<&mut Run> {
        self.by_id.get_mut(&key.id).filter(|run| run.key == *key)
    }

    pub fn next_id(&self) -> RunId {
        RunId(self.last_id + 1)
    }

    /// An id that the conversation already mentions must never name another run.
    pub fn reserve(&mut self, id: RunId) {
        self.last_id = self.last_id.max(id.0);
    }

    /// Makes `key` the latest attempt of its run.
    pub fn begin(&mut self, key: RunKey, spec: Arc<RunSpec>, transcript: PathBuf, state: State) {
        let spent = |run: &Run| if run.finished().is_some() { run.spent() } else { run.spent_earlier };
        let spent_earlier = self.get(key.id).map(spent).unwrap_or_default();
        self.reserve(key.id);
        self.by_id.insert(key.id, Run { key, spec, transcript, spent_earlier, state });
    }

    pub fn spent(&self) -> Spend {
        self.iter().map(Run::spent).sum()
    }

    pub fn check_budget(&self, cap: Option<f64>) -> Result<(), Refusal> {
        match cap.map(|cap| (cap, self.spent())) {
            Some((cap, spent)) if spent.usd.is_some_and(|usd| usd >= cap) => Err(Refusal::over_limit(format!(
                "This session's runs have spent {}, and delegate.sessionBudgetUsd is ${cap}. Raise that setting, or start a new session.",
                spent.cost_text()
            ))),
            _ => Ok(()),
        }
    }

    /// Stops every live run, including queued ones.
    pub fn stop_all(&self, reason: Reason, cause: &str) {
        self.live().for_each(|live| live.send(Control::Stop(reason, cause.to_owned())));
    }

    pub(super) fn stop_assigned(&self, cause: &str) {
        for live in self.iter().filter(|run| run.spec.assignment.is_some()).filter_map(Run::live) {
            live.send(Control::Stop(Reason::Stopped, cause.to_owned()));
        }
    }

    /// Stops the runs of a cancelled call, the queued ones first.
    pub fn cancel(&mut self, keys: &[RunKey]) {
        let of_call = self.by_id.values_mut().rev().filter(|run| keys.contains(&run.key));
        for live in of_call.filter_map(Run::live_mut).filter(|live| live.delivery != Delivery::Wake) {
            // A script does not wait for a call that it cancels. If the caller does take the result, its mark is seen
            // before the outbox sends anything.
            live.delivery = Delivery::Quiet;
            live.send(Control::Stop(Reason::Stopped, "The call was cancelled.".into()));
        }
    }

    /// Lets the tool calls that wait for runs return, while those runs go on.
    pub fn send_to_background(&mut self) {
        for run in
            self.by_id.values_mut().filter(|run| run.live().is_some_and(|live| live.delivery == Delivery::Caller))
        {
            Arc::make_mut(&mut run.spec).asked.in_background = true;
        }
        for live in self.by_id.values_mut().filter_map(Run::live_mut).filter(|live| live.delivery == Delivery::Caller) {
            live.delivery = Delivery::Wake;
            live.waiters.send_replace(None);
        }
    }

    /// The ended run that a new attempt continues: the one `named`, or the one whose session `spec` resumes.
    pub fn continued_by(&self, spec: &RunSpec, named: Option<RunId>) -> Result<Option<RunId>, Refusal> {
        let has_session = |run: &&Run| run.spec.resume == spec.resume || run.session_id() == spec.resume;
        let mut on_harness = self.iter().filter(|run| run.spec.harness() == spec.harness());
        let resumed = || spec.resume.as_ref().and_then(|_| on_harness.rfind(has_session));
        match named.and_then(|id| self.get(id)).or_else(resumed) {
            Some(run) if run.finished().is_none() => {
                Err(Refusal::unavailable(format!("That session is in use by {}. Wait for it to end.", run.key.id)))
            }
            earlier => Ok(earlier.map(|run| run.key.id)),
        }
    }

    pub fn ours_mut(&mut self, id: &str) -> Result<&mut Run, Refusal> {
        let key = self.ours(id)?.key.clone();
        self.attempt(&key).ok_or_else(Refusal::cancelled)
    }

    /// A run that this process may act on.
    pub fn ours(&self, id: &str) -> Result<&Run, Refusal> {
        let parsed = id.parse::<RunId>().ok();
        match parsed.and_then(|id| self.by_id.get(&id)) {
            Some(Run { state: State::Foreign { .. }, key, .. }) => Err(Refusal::unavailable(format!(
                "{} belongs to another pi process. Use that one, or quit it.",
                key.id
            ))),
            Some(run) => Ok(run),
            None if parsed.is_some_and(|id| (1..=self.last_id).contains(&id.0)) => Err(Refusal::invalid(format!(
                "{} was pruned, or belongs to the session that this one was forked from. If this is a fork, resume that session to reach it.",
                id.trim()
            ))),
            None => {
                let known = match (self.by_id.keys().next(), self.by_id.keys().next_back()) {
                    (Some(first), Some(last)) if first != last => format!("This session has {first} to {last}."),
                    (Some(only), _) => format!("This session has only {only}."),
                    _ => "This session has started none.".to_owned(),
                };
                Err(Refusal::invalid(format!("There is no run {:?}. {known}", text::one_line(id, 40))))
            }
        }
    }
}
