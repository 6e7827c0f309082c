//! File system work on several threads. A large project is tens of thousands of small system calls.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::supervisor::priority;

const MOST_THREADS: usize = 8;
/// Adjacent items mostly share a folder. They go to one thread, since two would wait for that folder's lock.
const LONGEST_BATCH: usize = 256;

/// The results are in the order of `items`. The first error stops the other threads too.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> io::Result<R> + Sync) -> io::Result<Vec<R>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let batches: Vec<_> = items.chunks((items.len() / (4 * threads)).clamp(1, LONGEST_BATCH)).collect();
    let next = AtomicUsize::new(0);
    let take_batches = || {
        priority::lower_for_this_thread();
        let mut done = Vec::new();
        loop {
            let place = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(place) else { return done };
            let results = batch.iter().map(&work).collect::<io::Result<Vec<_>>>();
            if results.is_err() {
                next.store(batches.len(), Ordering::Relaxed);
            }
            done.push((place, results));
        }
    };
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let helpers: Vec<_> = (0..threads.min(batches.len())).map(|_| scope.spawn(take_batches)).collect();
        let done = helpers.into_iter().map(|helper| helper.join());
        done.flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_unstable_by_key(|(place, _)| *place);
    let mut all = Vec::with_capacity(items.len());
    for (_, results) in done {
        all.extend(results?);
    }
    Ok(all)
}
