//! Bulk work gives way to pi's own thread, which would otherwise wait for a core and freeze the screen.

/// At this, a busy core still gives the work about a sixth of its time.
#[cfg(unix)]
const NICENESS: i32 = 7;

/// For a thread that ends with its work, since the priority cannot be raised again. Only Linux has one for each thread.
pub fn lower_for_this_thread() {
    #[cfg(target_os = "linux")]
    lower_for_this_process();
}

/// Only raw system calls, so it is safe between fork and exec.
#[cfg(unix)]
pub(super) fn lower_for_this_process() {
    let _ = rustix::process::nice(NICENESS);
}
