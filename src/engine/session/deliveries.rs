//! What is due to a session, and what its entries prove that it has.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::ledger::{Charge, Ledger};
use super::outbox::{Delivery, Moment, Outbox};
use super::runs::Runs;
use crate::run::{Finished, Reason, RunKey, Tokens};

/// What we leave in a session's entries, and the host reads back. They are the proof of delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "mark", rename_all = "camelCase")]
pub enum Mark {
    Started {
        key: RunKey,
    },
    Result {
        key: RunKey,
    },
    /// The parent was told that this attempt seems stuck.
    Alert {
        key: RunKey,
    },
    /// Several marks in one entry, as for a fan-out.
    Several {
        marks: Vec<Mark>,
    },
    /// A fork was told that these runs report to the original session.
    Elsewhere {
        keys: Vec<RunKey>,
    },
    Spend {
        key: RunKey,
        tokens: Tokens,
        usd: f64,
    },
}

#[derive(Default)]
pub struct Collected {
    pub results: Vec<Arc<Finished>>,
    /// News of live runs that seem stuck.
    pub alerts: Vec<(RunKey, String)>,
    pub reminder: Option<String>,
    pub wake: bool,
    pub charges: Vec<Charge>,
    /// For a fork: runs in its history that report to the original.
    pub elsewhere: Vec<RunKey>,
    /// For the user: results of sessions in this folder that were never saved.
    pub orphaned_results: Vec<Arc<Finished>>,
    pub ask_again_in: Option<Duration>,
    /// A result that would wake the parent is still to come.
    pub expects_more: bool,
    /// A journal is behind what is known here, or may be ahead of it.
    pub needs_sync: bool,
}

#[derive(Default)]
pub struct Deliveries {
    pub ledger: Ledger,
    /// An attempt has ended, and its run's next one is just being recorded.
    pub is_between_attempts: bool,
    /// Counts the parent's turns.
    pub turn: u32,
    /// Results that were delivered, and that the journal does not yet list as such.
    pub unrecorded: Vec<RunKey>,
    /// Results that another process did not deliver. They become ours once nobody else has the session open.
    pub unadopted: BTreeMap<RunKey, Arc<Finished>>,
    /// The notes that a session gets only once, and has had.
    pub told: HashSet<String>,
    /// A message that wakes the parent at that time, unless it has made a request before.
    pub reminder: Option<(Instant, String)>,
    outbox: Outbox<Arc<Finished>>,
    alerts: Outbox<(RunKey, String)>,
    /// Ended members of fan-outs that still have live ones.
    waiting_members: Vec<Arc<Finished>>,
    /// Results that the session's entries hold.
    seen: HashSet<RunKey>,
    /// Runs that the history of a fork says were started, and that report to the original.
    inherited: BTreeSet<RunKey>,
}

impl Deliveries {
    /// Call before the session's entries are read anew.
    pub fn forget_entries(&mut self) {
        self.seen.clear();
        self.ledger.forget_posted();
    }

    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty() && self.unadopted.is_empty()
    }

    /// Hands a result to the outbox. A fan-out's results go all together with its last. `turn` started the run.
    pub fn post(&mut self, finished: Arc<Finished>, delivery: Delivery, turn: u32, runs: &Runs) {
        self.ledger.record_total(&finished.key, &finished.spec, &finished.outcome.snapshot);
        self.alerts.remove(&finished.key);
        let fanout = finished.spec.fanout_id();
        if fanout.is_some() && runs.iter().any(|run| run.live().is_some() && run.spec.fanout_id() == fanout) {
            return self.waiting_members.push(finished);
        }
        let mut results: Vec<_> =
            self.waiting_members.extract_if(.., |member| member.spec.fanout_id() == fanout).collect();
        results.push(finished.clone());
        let asks =
            finished.outcome.snapshot.task_update.as_ref().is_some_and(|task_update| task_update.question.is_some());
        let may_wait = !asks && results.iter().all(|result| result.outcome.reason == Reason::Completed);
        let now = Instant::now();
        for result in results {
            self.outbox.push(result.key.clone(), result, delivery, may_wait.then_some(turn), now);
        }
    }

    pub fn alert(&mut self, key: RunKey, news: String) {
        self.alerts.push(key.clone(), (key, news), Delivery::Wake, None, Instant::now());
    }

    pub(super) fn let_controller_sleep(&mut self) {
        self.outbox.quieten(|finished| finished.spec.assignment.is_some());
        self.reminder = None;
    }

    fn take_reminder(&mut self, moment: Moment, now: Instant) -> Option<String> {
        let is_due = self.reminder.as_ref().is_some_and(|(at, _)| *at <= now);
        match moment {
            Moment::Idle | Moment::Settling | Moment::BeforeRequest if is_due => return Some(self.reminder.take()?.1),
            Moment::Requesting if !is_due => self.reminder = None,
            Moment::Aborted => self.reminder = None,
            _ => {}
        }
        None
    }

    /// Takes over the results that another process left.
    pub fn adopt(&mut self) {
        for (key, finished) in std::mem::take(&mut self.unadopted) {
            self.ledger.record_total(&key, &finished.spec, &finished.outcome.snapshot);
            if self.seen.contains(&key) {
                self.unrecorded.push(key);
            } else {
                self.outbox.push(key, finished, Delivery::Quiet, None, Instant::now());
            }
        }
    }

    pub fn delivered_elsewhere(&mut self, key: &RunKey) {
        self.unadopted.remove(key);
        self.outbox.remove(key);
    }

    /// For a session that can never be opened again. They count as delivered.
    pub fn take_all(&mut self) -> Vec<Arc<Finished>> {
        let all = self.outbox.take_all();
        self.unrecorded.extend(all.iter().map(|finished| finished.key.clone()));
        all
    }

    pub fn saw(&mut self, mark: Mark, session_id: &str, runs: &mut Runs) {
        if let Mark::Started { key } | Mark::Result { key } | Mark::Spend { key, .. } = &mark {
            runs.reserve(key.id);
        }
        match mark {
            Mark::Started { key } => {
                if key.session != session_id && !self.seen.contains(&key) {
                    self.inherited.insert(key);
                }
            }
            Mark::Result { key } => {
                self.inherited.remove(&key);
                self.unrecorded.extend(self.outbox.remove(&key).then(|| key.clone()));
                self.seen.insert(key);
            }
            Mark::Alert { key } => drop(self.alerts.remove(&key)),
            Mark::Several { marks } => marks.into_iter().for_each(|mark| self.saw(mark, session_id, runs)),
            Mark::Elsewhere { keys } => self.inherited.retain(|key| !keys.contains(key)),
            Mark::Spend { key, tokens, usd } => self.ledger.saw_posted(key, tokens, usd),
        }
    }

    pub fn collect(&mut self, moment: Moment, runs: &Runs) -> Collected {
        self.turn += u32::from(moment == Moment::Requesting);
        let now = Instant::now();
        let waking_turns: Vec<_> =
            runs.live().filter(|live| live.delivery == Delivery::Wake).map(|live| live.turn).collect();
        let taken = self.outbox.take(moment, |turn| waking_turns.contains(&turn), now);
        let alerts = self.alerts.take(moment, |_| false, now);
        let reminder = self.take_reminder(moment, now);
        let reminds_at = self.reminder.as_ref().map(|(at, _)| *at);
        let ask_again_at = taken.ask_again_at.into_iter().chain(alerts.ask_again_at).chain(reminds_at).min();
        self.unrecorded.extend(taken.consumed);
        let elsewhere = (moment == Moment::Opening).then(|| std::mem::take(&mut self.inherited));
        Collected {
            results: taken.results,
            alerts: alerts.results,
            wake: taken.wake || alerts.wake || reminder.is_some() && moment != Moment::BeforeRequest,
            reminder,
            charges: self.ledger.take_owed(),
            elsewhere: elsewhere.into_iter().flatten().collect(),
            ask_again_in: ask_again_at.map(|at| at.saturating_duration_since(now)),
            expects_more: self.is_between_attempts
                || !waking_turns.is_empty()
                || self.outbox.holds_a_wake_up()
                || reminds_at.is_some(),
            ..Collected::default()
        }
    }
}
