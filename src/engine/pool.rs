//! Admission: first in, first out, in two lanes. Harness runs also share lock files with other pi processes.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::run::{Refusal, limits};
use crate::store::lock::Lock;

/// Another process frees its slot without telling us.
const SLOT_POLL: Duration = Duration::from_millis(200);

pub struct Pool {
    sidekicks: Arc<Lane>,
    harnesses: Arc<Lane>,
}

struct Lane {
    slot_folder: Option<PathBuf>,
    state: Mutex<LaneState>,
}

#[derive(Default)]
struct LaneState {
    running: usize,
    waiting: VecDeque<Arc<Notify>>,
}

/// A place in the queue, and once admitted, in the pool. Dropping it gives up either.
pub struct Ticket {
    lane: Arc<Lane>,
    limit: Option<usize>,
    wake: Arc<Notify>,
    is_admitted: bool,
    slot: Option<Lock>,
}

impl Pool {
    pub fn new(slot_folder: PathBuf) -> Self {
        let lane = |slot_folder| Arc::new(Lane { slot_folder, state: Mutex::default() });
        Self { sidekicks: lane(None), harnesses: lane(Some(slot_folder)) }
    }

    /// Admits at once if there is room. A `limit` of `None` is no limit.
    pub fn enqueue(&self, is_sidekick: bool, limit: Option<usize>) -> Ticket {
        let lane = if is_sidekick { &self.sidekicks } else { &self.harnesses };
        let mut ticket = Ticket { lane: lane.clone(), limit, wake: Arc::default(), is_admitted: false, slot: None };
        lane.state.lock().waiting.push_back(ticket.wake.clone());
        ticket.try_admit();
        ticket
    }

    /// For new work, which can still be turned away.
    pub fn enqueue_if_room(&self, is_sidekick: bool, limit: Option<usize>) -> Result<Ticket, Refusal> {
        let ticket = self.enqueue(is_sidekick, limit);
        let queued: usize = [&self.sidekicks, &self.harnesses].iter().map(|lane| lane.state.lock().waiting.len()).sum();
        if !ticket.is_admitted && queued > limits::QUEUED_RUNS {
            let limit = limits::QUEUED_RUNS;
            return Err(Refusal::over_limit(format!(
                "The queue is at its limit of {limit} runs. Wait for some to end."
            )));
        }
        Ok(ticket)
    }
}

impl Ticket {
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Cancel safe.
    pub async fn admitted(&mut self) {
        while !self.try_admit() {
            let polls = self.lane.slot_folder.is_some() && self.is_first(&self.lane.state.lock());
            tokio::select! {
                () = self.wake.notified() => {}
                () = tokio::time::sleep(SLOT_POLL), if polls => {}
            }
        }
    }

    fn is_first(&self, state: &LaneState) -> bool {
        state.waiting.front().is_some_and(|first| Arc::ptr_eq(first, &self.wake))
    }

    fn try_admit(&mut self) -> bool {
        let mut state = self.lane.state.lock();
        if self.is_admitted || !self.is_first(&state) || self.limit.is_some_and(|limit| state.running >= limit) {
            return self.is_admitted;
        }
        if let Some((folder, limit)) = self.lane.slot_folder.as_deref().zip(self.limit) {
            match free_slot(folder, limit) {
                Ok(None) => return false,
                Ok(slot) => self.slot = slot,
                Err(error) => tracing::warn!(%error, "the limit on harness runs holds only within this process"),
            }
        }
        state.waiting.pop_front();
        state.running += 1;
        state.wake_first();
        self.is_admitted = true;
        true
    }
}

fn free_slot(folder: &Path, limit: usize) -> std::io::Result<Option<Lock>> {
    (0..limit).find_map(|number| Lock::try_exclusive(&folder.join(format!("{number}.lock"))).transpose()).transpose()
}

impl LaneState {
    fn wake_first(&self) {
        if let Some(first) = self.waiting.front() {
            first.notify_one();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.slot = None;
        let mut state = self.lane.state.lock();
        if self.is_admitted {
            state.running -= 1;
        } else {
            state.waiting.retain(|waiting| !Arc::ptr_eq(waiting, &self.wake));
        }
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn the_oldest_tickets_run_and_no_others(limit in 1usize..5, steps in proptest::collection::vec(0usize..30, 0..80)) {
            let pool = Pool::new(PathBuf::new());
            let mut tickets = Vec::new();
            for step in steps {
                if step < tickets.len() {
                    tickets.remove(step);
                } else {
                    tickets.push(pool.enqueue(true, Some(limit)));
                }
                // Youngest first, to give each a chance to jump the queue.
                for _ in 0..limit {
                    tickets.iter_mut().rev().for_each(|ticket| _ = ticket.try_admit());
                }
                assert!(tickets.iter().enumerate().all(|(place, ticket)| ticket.is_admitted == (place < limit)));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn two_pools_share_the_harness_slots() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Pool::new(folder.path().to_owned()));
        let running = theirs.enqueue(false, Some(1));
        let mut waiting = ours.enqueue(false, Some(1));
        assert!(tokio::time::timeout(Duration::from_secs(5), waiting.admitted()).await.is_err());
        assert!(ours.enqueue(true, Some(1)).is_admitted());
        drop(running);
        assert!(tokio::time::timeout(Duration::from_secs(5), waiting.admitted()).await.is_ok());
    }

    #[test]
    fn a_full_queue_refuses() {
        let pool = Pool::new(PathBuf::new());
        let _tickets: Vec<_> =
            (0..=limits::QUEUED_RUNS).map(|_| pool.enqueue_if_room(true, Some(1)).unwrap()).collect();
        assert!(pool.enqueue_if_room(true, Some(1)).err().unwrap().message.contains("limit of 1000"));
    }
}
