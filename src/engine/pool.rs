//! Admission is first in, first out, but a job's next step goes first. Runs on pi share one lane, local CLIs another,
//! and each host has its own. Lock files hold the last two limits across pi processes.
//!
//! A harness with a limit of its own has a lane before the shared one, so that its queue holds up no other harness.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::run::{Refusal, limits};
use crate::store::files;
use crate::store::lock::Lock;
use crate::supervisor::suspension;

/// Another process frees its slot without telling us.
const SLOT_POLL: Duration = Duration::from_millis(200);

pub struct Pool {
    subagents: Arc<Lane>,
    harnesses: Arc<Lane>,
    by_harness: DashMap<String, Arc<Lane>>,
    by_host: DashMap<String, Arc<Lane>>,
}

struct Lane {
    /// The setting that holds its limit.
    setting: String,
    slot_folder: Option<PathBuf>,
    state: Mutex<LaneState>,
}

#[derive(Default)]
struct LaneState {
    running: usize,
    waiting: VecDeque<Waiter>,
    /// The other pi processes that held its slots when the first in the queue last looked.
    holders: Vec<Holder>,
}

struct Waiter {
    wake: Arc<Notify>,
    is_under_way: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    pid: u32,
    is_suspended: bool,
}

/// The lanes that a run has to pass, with their limits, for telling what it waits for.
#[derive(Default)]
pub struct Queue(Vec<(Arc<Lane>, usize)>);

impl Queue {
    pub fn reason(&self) -> Option<String> {
        self.0.iter().find_map(|(lane, limit)| {
            let state = lane.state.lock();
            let mut holders = state.holders.clone();
            if state.running + holders.len() < *limit {
                return None;
            }
            holders.dedup();
            let name = |Holder { pid, is_suspended }: Holder| match is_suspended {
                true => format!("a suspended pi (process {pid})"),
                false => format!("another pi (process {pid})"),
            };
            let who = holders.into_iter().map(name).chain((state.running > 0).then(|| "this pi's runs".to_owned()));
            let who = who.collect::<Vec<_>>().join(" and ");
            Some(format!("waits for {who}; {} allows {limit} at once", lane.setting))
        })
    }

    pub fn is_held_by_suspended_pi(&self) -> bool {
        self.0.iter().any(|(lane, _)| lane.state.lock().holders.iter().any(|holder| holder.is_suspended))
    }
}

/// A place in the queue, and once admitted, in the pool. Dropping it gives up either.
struct Ticket {
    lane: Arc<Lane>,
    limit: Option<usize>,
    wake: Arc<Notify>,
    is_admitted: bool,
    slot: Option<Lock>,
}

/// How many runs may work at once; `None` for no limit.
#[derive(Clone, Debug, Default)]
pub struct Admission {
    /// For a run on a CLI: its name.
    pub harness: Option<String>,
    /// A run there counts against that machine's limit, in place of this one's.
    pub host: Option<String>,
    pub shared_limit: Option<usize>,
    pub own_limit: Option<usize>,
    /// It is the next step of a job. Jobs that have begun are finished before others begin, so fewer of them conflict.
    pub is_under_way: bool,
}

/// A run's tickets.
pub struct Place {
    own: Option<Ticket>,
    shared: Option<Ticket>,
    shared_lane: Arc<Lane>,
    admission: Admission,
    /// On the harness session that the run resumes.
    pub session_lock: Option<Lock>,
}

impl Pool {
    pub fn new(slot_folder: PathBuf) -> Self {
        Self {
            subagents: Lane::new("PI_SIDEKICKS_CONCURRENCY", None),
            harnesses: Lane::new("delegate.maxConcurrent", Some(slot_folder)),
            by_harness: DashMap::new(),
            by_host: DashMap::new(),
        }
    }

    /// Admits at once if there is room.
    fn enqueue(&self, admission: &Admission) -> Place {
        let own = admission.harness.as_ref().zip(admission.own_limit).map(|(name, limit)| {
            let setting = format!("delegate.maxConcurrent.perHarness.{name}");
            let new = || Lane::new(&setting, self.harnesses.slot_folder.as_ref().map(|folder| folder.join(name)));
            self.by_harness.entry(name.clone()).or_insert_with(new).enqueue(Some(limit), admission)
        });
        let shared_lane = match (&admission.host, &admission.harness) {
            (Some(name), _) => {
                // No harness has a dot in its name.
                let folder = self.harnesses.slot_folder.as_ref().map(|folder| folder.join(format!("host.{name}")));
                let new = || Lane::new(&format!("delegate.hosts.{name}.maxConcurrent"), folder);
                self.by_host.entry(name.clone()).or_insert_with(new).clone()
            }
            (None, Some(_)) => self.harnesses.clone(),
            (None, None) => self.subagents.clone(),
        };
        let shared = own
            .as_ref()
            .is_none_or(|own| own.is_admitted)
            .then(|| shared_lane.enqueue(admission.shared_limit, admission));
        Place { own, shared, shared_lane, admission: admission.clone(), session_lock: None }
    }

    /// Refuses if the queue is full.
    pub fn enqueue_if_room(&self, admission: &Admission) -> Result<Place, Refusal> {
        let place = self.enqueue(admission);
        let waiting = |lane: &Lane| lane.state.lock().waiting.len();
        let queued = waiting(&self.subagents)
            + waiting(&self.harnesses)
            + self.by_harness.iter().chain(self.by_host.iter()).map(|lane| waiting(&lane)).sum::<usize>();
        if !place.is_admitted() && queued > limits::QUEUED_RUNS {
            let limit = limits::QUEUED_RUNS;
            return Err(Refusal::over_limit(format!(
                "The queue is at its limit of {limit} runs. Wait for some to end."
            )));
        }
        Ok(place)
    }

    /// In all pi processes that have a limit, and in this one.
    pub fn harness_runs(&self) -> usize {
        let slots = self.harnesses.slot_folder.iter().flat_map(|folder| files::list(folder));
        let held = slots.filter(|slot| matches!(Lock::try_exclusive(slot), Ok(None))).count();
        held.max(self.harnesses.state.lock().running)
    }
}

impl Lane {
    fn new(setting: &str, slot_folder: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { setting: setting.to_owned(), slot_folder, state: Mutex::default() })
    }

    fn enqueue(self: &Arc<Self>, limit: Option<usize>, &Admission { is_under_way, .. }: &Admission) -> Ticket {
        let mut ticket = Ticket { lane: self.clone(), limit, wake: Arc::default(), is_admitted: false, slot: None };
        let mut state = self.state.lock();
        let place = state.waiting.partition_point(|waiter| waiter.is_under_way || !is_under_way);
        state.waiting.insert(place, Waiter { wake: ticket.wake.clone(), is_under_way });
        drop(state);
        ticket.try_admit();
        ticket
    }
}

impl Place {
    pub fn is_admitted(&self) -> bool {
        self.shared.as_ref().is_some_and(|ticket| ticket.is_admitted)
    }

    pub fn queue(&self) -> Queue {
        let own = self.own.iter().map(|ticket| (ticket.lane.clone(), ticket.limit));
        let lanes = [(self.shared_lane.clone(), self.admission.shared_limit)].into_iter().chain(own);
        Queue(lanes.filter_map(|(lane, limit)| Some((lane, limit?))).collect())
    }

    /// Cancel safe.
    pub async fn admitted(&mut self) {
        if let Some(own) = &mut self.own {
            own.admitted().await;
        }
        let enqueue = || self.shared_lane.enqueue(self.admission.shared_limit, &self.admission);
        self.shared.get_or_insert_with(enqueue).admitted().await;
    }
}

impl Ticket {
    async fn admitted(&mut self) {
        while !self.try_admit() {
            let polls = self.lane.slot_folder.is_some() && self.is_first(&self.lane.state.lock());
            tokio::select! {
                () = self.wake.notified() => {}
                () = tokio::time::sleep(SLOT_POLL), if polls => {}
            }
        }
    }

    fn is_first(&self, state: &LaneState) -> bool {
        state.waiting.front().is_some_and(|first| Arc::ptr_eq(&first.wake, &self.wake))
    }

    fn try_admit(&mut self) -> bool {
        let state = self.lane.state.lock();
        if self.is_admitted || !self.is_first(&state) || self.limit.is_some_and(|limit| state.running >= limit) {
            return self.is_admitted;
        }
        // The display takes this lock too.
        drop(state);
        if let Some((folder, limit)) = self.lane.slot_folder.as_deref().zip(self.limit) {
            match free_slot(folder, limit) {
                Ok(None) => {
                    let holders = holders(folder, limit);
                    self.lane.state.lock().holders = holders;
                    return false;
                }
                Ok(slot) => self.slot = slot,
                Err(error) => tracing::warn!(%error, "the limit on harness runs holds only within this process"),
            }
        }
        let mut state = self.lane.state.lock();
        // A job's next step may have gone ahead meanwhile.
        if !self.is_first(&state) || self.limit.is_some_and(|limit| state.running >= limit) {
            self.slot = None;
            return false;
        }
        state.holders.clear();
        state.waiting.pop_front();
        state.running += 1;
        state.wake_first();
        self.is_admitted = true;
        true
    }
}

fn slots(folder: &Path, limit: usize) -> impl Iterator<Item = PathBuf> {
    (0..limit).map(move |number| folder.join(format!("{number}.lock")))
}

/// A slot's file holds the id of the process that took it last.
fn free_slot(folder: &Path, limit: usize) -> std::io::Result<Option<Lock>> {
    for slot in slots(folder, limit) {
        if let Some(lock) = Lock::try_exclusive(&slot)? {
            let _ = std::fs::write(slot, std::process::id().to_string());
            return Ok(Some(lock));
        }
    }
    Ok(None)
}

/// One for each slot that another process has, when all are taken.
fn holders(folder: &Path, limit: usize) -> Vec<Holder> {
    let pids = slots(folder, limit).filter_map(|slot| std::fs::read_to_string(slot).ok()?.parse().ok());
    let others = pids.filter(|pid| *pid != std::process::id());
    let mut holders: Vec<_> = others.map(|pid| Holder { pid, is_suspended: suspension::is_suspended(pid) }).collect();
    holders.sort_unstable();
    holders
}

impl LaneState {
    fn wake_first(&self) {
        if let Some(first) = self.waiting.front() {
            first.wake.notify_one();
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
            state.waiting.retain(|waiting| !Arc::ptr_eq(&waiting.wake, &self.wake));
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
            let lane = Lane::new("", None);
            let mut tickets = Vec::new();
            for step in steps {
                if step < tickets.len() {
                    tickets.remove(step);
                } else {
                    tickets.push(lane.enqueue(Some(limit), &Admission::default()));
                }
                // Youngest first, to give each a chance to jump the queue.
                for _ in 0..limit {
                    tickets.iter_mut().rev().for_each(|ticket| _ = ticket.try_admit());
                }
                assert!(tickets.iter().enumerate().all(|(place, ticket)| ticket.is_admitted == (place < limit)));
            }
        }
    }

    fn of(harness: Option<&str>, shared_limit: usize, own_limit: Option<usize>) -> Admission {
        Admission {
            harness: harness.map(String::from),
            host: None,
            shared_limit: Some(shared_limit),
            own_limit,
            is_under_way: false,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn two_pools_share_both_kinds_of_slot_and_a_full_harness_holds_up_no_other() {
        for (shared_limit, own_limit) in [(1, None), (4, Some(1))] {
            let folder = tempfile::tempdir().unwrap();
            let [ours, theirs] = [(); 2].map(|()| Pool::new(folder.path().to_owned()));
            let running = theirs.enqueue(&of(Some("claude"), shared_limit, own_limit));
            let mut waiting = ours.enqueue(&of(Some("claude"), shared_limit, own_limit));
            assert!(tokio::time::timeout(Duration::from_secs(5), waiting.admitted()).await.is_err());
            assert!(ours.enqueue(&of(None, 1, None)).is_admitted());
            assert_eq!(ours.enqueue(&of(Some("codex"), shared_limit, None)).is_admitted(), own_limit.is_some());
            assert_eq!(ours.harness_runs(), 1);
            drop(running);
            assert!(tokio::time::timeout(Duration::from_secs(5), waiting.admitted()).await.is_ok());
        }
    }

    #[test]
    fn the_next_steps_of_jobs_go_first_and_in_their_own_order() {
        let (pool, new) = (Pool::new(PathBuf::new()), of(None, 1, None));
        let step = Admission { is_under_way: true, ..new.clone() };
        let mut tickets: Vec<_> =
            [&new, &new, &step, &step].iter().map(|kind| pool.enqueue(kind).shared.unwrap()).zip(1..).collect();
        let mut order = Vec::new();
        while let Some(place) = tickets.iter_mut().position(|(ticket, _)| ticket.try_admit()) {
            order.push(tickets.remove(place).1);
        }
        assert_eq!(order, [1, 3, 4, 2]);
    }

    #[test]
    fn a_full_queue_refuses() {
        let pool = Pool::new(PathBuf::new());
        let _places: Vec<_> =
            (0..=limits::QUEUED_RUNS).map(|_| pool.enqueue_if_room(&of(None, 1, None)).unwrap()).collect();
        assert!(pool.enqueue_if_room(&of(None, 1, None)).err().unwrap().message.contains("limit of 1000"));
    }
}
