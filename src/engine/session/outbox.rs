//! When each result goes to its parent. A result stays here until it has been seen in the session's entries.
//!
//! No I/O and no clock: time is an argument.

use std::time::{Duration, Instant};

use serde::Deserialize;
use ts_rs::TS;

use crate::run::RunKey;
use crate::run::limits::SHARED_WAKE_UP_WAIT;

/// A result that is still not in an idle session after this long was dropped by pi.
const RESEND_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// As the result of the tool call that waits for it.
    Caller,
    /// As a message that starts a turn.
    Wake,
    /// As a message that the next turn will read.
    Quiet,
}

/// What the parent is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum Moment {
    /// Its session is starting, so no turn can be started yet.
    Opening,
    Idle,
    /// In a request, a tool call or a compaction.
    Busy,
    /// About to make a request, which will hold whatever is sent now.
    BeforeRequest,
    /// Making that request.
    Requesting,
    /// About to go idle, unless it is told to go on.
    Settling,
    /// Just interrupted by the user.
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Waiting,
    Returned,
    Sent(Instant),
}

#[derive(Debug)]
struct Item<T> {
    key: RunKey,
    result: T,
    stage: Stage,
    wakes: bool,
    /// For a success: the parent's turn that started it, and how long it may wait for the others from that turn.
    patience: Option<(u32, Instant)>,
}

#[derive(Debug)]
pub struct Outbox<T> {
    items: Vec<Item<T>>,
    /// A result that should wake the parent is in the session, but no request has held it yet.
    has_unread: bool,
}

#[derive(Debug)]
pub struct Taken<T> {
    pub results: Vec<T>,
    pub wake: bool,
    /// Results that a tool call returned and that left no mark, as when a script made the call.
    pub consumed: Vec<RunKey>,
    pub ask_again_at: Option<Instant>,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Self { items: Vec::new(), has_unread: false }
    }
}

impl<T: Clone> Outbox<T> {
    /// `success_of_turn` is the parent's turn that started the run. A result without it never waits for others.
    pub fn push(&mut self, key: RunKey, result: T, delivery: Delivery, success_of_turn: Option<u32>, now: Instant) {
        self.items.push(Item {
            key,
            result,
            stage: if delivery == Delivery::Caller { Stage::Returned } else { Stage::Waiting },
            wakes: delivery == Delivery::Wake,
            patience: success_of_turn.map(|turn| (turn, now + SHARED_WAKE_UP_WAIT)),
        });
    }

    /// Tells whether it was here.
    pub fn remove(&mut self, key: &RunKey) -> bool {
        self.items.extract_if(.., |item| item.key == *key).count() > 0
    }

    /// For a session that can never be opened again.
    pub fn take_all(&mut self) -> Vec<T> {
        self.items.drain(..).map(|item| item.result).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Those that `is_meant` picks will wait for the parent's next turn.
    pub fn quieten(&mut self, is_meant: impl Fn(&T) -> bool) {
        self.items.iter_mut().filter(|item| is_meant(&item.result)).for_each(|item| item.wakes = false);
    }

    pub fn holds_a_wake_up(&self) -> bool {
        self.items.iter().any(|item| item.wakes && item.stage == Stage::Waiting)
    }

    /// Call after removing all that was seen in the session. `turn_is_running` tells whether a turn has live runs.
    pub fn take(&mut self, moment: Moment, turn_is_running: impl Fn(u32) -> bool, now: Instant) -> Taken<T> {
        let mut consumed = Vec::new();
        if matches!(moment, Moment::BeforeRequest | Moment::Settling) {
            consumed.extend(self.items.extract_if(.., |item| item.stage == Stage::Returned).map(|item| item.key));
        }
        for item in &mut self.items {
            let is_lost = match (item.stage, moment) {
                (Stage::Returned | Stage::Sent(_), Moment::Opening) | (Stage::Returned, Moment::Aborted) => true,
                (Stage::Sent(at), Moment::Idle) => now >= at + RESEND_AFTER,
                _ => false,
            };
            if is_lost {
                (item.stage, item.wakes) = (Stage::Waiting, false);
            }
        }

        let due_at =
            |item: &Item<T>| item.patience.filter(|(turn, _)| turn_is_running(*turn)).map_or(now, |(_, end)| end);
        let waking = self.items.iter().filter(|item| item.wakes && item.stage == Stage::Waiting);
        let wake_at = waking.map(due_at).min();
        let wake = match moment {
            Moment::Idle => wake_at.is_some_and(|at| at <= now),
            Moment::Settling => wake_at.is_some_and(|at| at <= now) || self.has_unread,
            _ => false,
        };
        let goes_now = |item: &Item<T>| match moment {
            Moment::Busy | Moment::Requesting => false,
            Moment::BeforeRequest | Moment::Aborted => true,
            Moment::Opening | Moment::Idle | Moment::Settling => wake || !item.wakes,
        };
        match moment {
            Moment::BeforeRequest => self.has_unread |= wake_at.is_some(),
            Moment::Busy => {}
            _ => self.has_unread = false,
        }
        let mut results = Vec::new();
        for item in self.items.iter_mut().filter(|item| item.stage == Stage::Waiting && goes_now(item)) {
            item.stage = Stage::Sent(now);
            results.push(item.result.clone());
        }

        let next_look = |item: &Item<T>| match item.stage {
            Stage::Waiting if item.wakes => Some(due_at(item)),
            Stage::Waiting => Some(now),
            Stage::Sent(at) => Some(at + RESEND_AFTER),
            Stage::Returned => None,
        };
        Taken { results, wake, consumed, ask_again_at: self.items.iter().filter_map(next_look).min() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::key;

    fn with(results: &[(u32, Delivery, Option<u32>)], now: Instant) -> Outbox<u32> {
        let mut outbox = Outbox::default();
        results.iter().for_each(|&(id, delivery, turn)| outbox.push(key(id), id, delivery, turn, now));
        outbox
    }

    fn take(outbox: &mut Outbox<u32>, moment: Moment, siblings: bool, now: Instant) -> (Vec<u32>, bool) {
        let taken = outbox.take(moment, |_| siblings, now);
        taken.results.iter().for_each(|id| assert!(outbox.remove(&key(*id))));
        (taken.results, taken.wake)
    }

    #[test]
    fn a_success_waits_for_its_siblings_but_not_for_long() {
        let now = Instant::now();
        let mut outbox = with(&[(1, Delivery::Wake, Some(0)), (2, Delivery::Quiet, None)], now);
        assert_eq!(take(&mut outbox, Moment::Idle, true, now), (vec![2], false));
        assert_eq!(outbox.take(Moment::Settling, |_| true, now).ask_again_at, Some(now + SHARED_WAKE_UP_WAIT));
        assert_eq!(take(&mut outbox, Moment::Idle, true, now + SHARED_WAKE_UP_WAIT), (vec![1], true));
    }

    #[test]
    fn a_failure_wakes_at_once_and_takes_the_others_along() {
        let now = Instant::now();
        let mut outbox = with(&[(1, Delivery::Wake, Some(0)), (2, Delivery::Wake, None)], now);
        assert_eq!(take(&mut outbox, Moment::Idle, true, now), (vec![1, 2], true));
    }

    #[test]
    fn a_busy_parent_goes_on_only_if_no_request_held_the_result() {
        let now = Instant::now();
        for request_follows in [true, false] {
            let mut outbox = with(&[(1, Delivery::Wake, Some(0))], now);
            assert_eq!(take(&mut outbox, Moment::Busy, true, now), (vec![], false));
            assert_eq!(take(&mut outbox, Moment::BeforeRequest, true, now), (vec![1], false));
            if request_follows {
                take(&mut outbox, Moment::Requesting, true, now);
            }
            assert_eq!(take(&mut outbox, Moment::Settling, true, now), (vec![], !request_follows));
        }
    }

    #[test]
    fn after_esc_nothing_is_lost_and_nothing_wakes() {
        let now = Instant::now();
        let mut outbox = with(&[(1, Delivery::Wake, None), (2, Delivery::Caller, None)], now);
        assert_eq!(take(&mut outbox, Moment::Aborted, false, now), (vec![1, 2], false));
    }

    fn moments() -> impl Strategy<Value = Moment> {
        use Moment::*;
        proptest::sample::select(vec![Opening, Idle, Busy, BeforeRequest, Requesting, Settling, Aborted])
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn each_result_arrives_once_even_if_pi_drops_sends(
            steps in proptest::collection::vec((moments(), 0usize..5, any::<[bool; 2]>(), 0u64..4000), 0..60)
        ) {
            let (mut outbox, mut now, mut pushed, mut arrived) = (Outbox::default(), Instant::now(), Vec::new(), Vec::new());
            let calm = [Moment::BeforeRequest, Moment::Idle].map(|moment| (moment, 4, [false; 2], 20_000));
            for (id, (moment, kind, [siblings, dropped], ms)) in (1..).zip(steps.into_iter().chain(calm)) {
                now += Duration::from_millis(ms);
                if let Some(delivery) = [Delivery::Wake, Delivery::Quiet, Delivery::Caller].get(kind) {
                    outbox.push(key(id), id, *delivery, siblings.then_some(0), now);
                    pushed.push(id);
                }
                let taken = outbox.take(moment, |_| siblings, now);
                assert!(!taken.wake || matches!(moment, Moment::Idle | Moment::Settling));
                arrived.extend(taken.consumed.iter().map(|key| key.id.0));
                for id in taken.results.into_iter().filter(|_| !dropped) {
                    arrived.push(id);
                    outbox.remove(&key(id));
                }
            }
            arrived.sort_unstable();
            assert_eq!(arrived, pushed);
        }
    }
}
