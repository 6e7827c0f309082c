//! Bulk work gives way to pi's own thread, which would otherwise wait for a core and freeze the screen.

/// At this, a core that is busy with one other program still gives the work a quarter of its time.
#[cfg(unix)]
const NICENESS: i32 = 5;

/// It cannot be raised again, and a program that the thread starts would inherit it. Only Linux has one for each thread.
pub fn lower_for_this_thread() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, NICENESS);
}

/// For the leader of a new session. It makes only raw system calls, so it is safe between fork and exec.
#[cfg(unix)]
pub(super) fn lower_for_this_session() {
    let _ = rustix::process::setpriority_process(None, NICENESS);
    // Many Linux systems share the cores equally among sessions, whatever their processes' priorities are.
    // The kernel takes ten such writes a second from ordinary users. A retry would hold up the thread that starts us.
    #[cfg(target_os = "linux")]
    if let Ok(group) = rustix::fs::open(c"/proc/self/autogroup", rustix::fs::OFlags::WRONLY, rustix::fs::Mode::empty())
    {
        let _ = rustix::io::write(group, &[b'0' + NICENESS as u8]);
    }
}
