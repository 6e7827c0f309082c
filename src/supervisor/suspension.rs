//! Ctrl-Z. A suspended pi cannot enforce a budget, so its children pause with it, and so do their time limits.
//!
//! Children have their own sessions, which the terminal's signal does not reach, and a stopped pi cannot signal them.
//! So while there are runs, a small shell watches this process, and stops and continues them with it.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const TICK: Duration = Duration::from_millis(250);
/// A longer gap between two ticks means that the process was stopped.
const LONGEST_TICK: Duration = Duration::from_millis(1500);

static WATCH: Mutex<Weak<Watch>> = Mutex::new(Weak::new());
static TIME: Mutex<Time> = Mutex::new(Time { last_tick: None, suspended: Duration::ZERO });

struct Time {
    /// `None` while there is no [`Watch`].
    last_tick: Option<std::time::Instant>,
    suspended: Duration,
}

/// While any of these exists, every process tree pauses with this process, and so does [`now`].
pub struct Watch {
    _ends_the_thread: mpsc::Sender<()>,
}

pub fn watch() -> Arc<Watch> {
    let mut current = WATCH.lock();
    current.upgrade().unwrap_or_else(|| {
        let (sender, ended) = mpsc::channel();
        let watch = Arc::new(Watch { _ends_the_thread: sender });
        *current = Arc::downgrade(&watch);
        let thread = std::thread::Builder::new().name("deputy-suspension".into()).stack_size(128 * 1024);
        if let Err(error) = thread.spawn(move || keep_watch(&ended)) {
            tracing::warn!(%error, "children will not pause with this process");
        }
        watch
    })
}

fn keep_watch(ended: &mpsc::Receiver<()>) {
    #[cfg(unix)]
    let _watcher = unix::Watcher::start(super::strategy::native().suspension_script, std::process::id())
        .inspect_err(|error| tracing::warn!(%error, "children will not pause with this process"));
    loop {
        TIME.lock().last_tick.get_or_insert_with(std::time::Instant::now);
        suspended();
        if ended.recv_timeout(TICK) != Err(mpsc::RecvTimeoutError::Timeout) {
            break;
        }
    }
    TIME.lock().last_tick = None;
}

/// The total time spent suspended. Every call checks for a new gap, so no timer fires before a suspension is counted.
fn suspended() -> Duration {
    let mut time = TIME.lock();
    if let Some(gap) = time.last_tick.map(|tick| tick.elapsed()) {
        time.last_tick = Some(std::time::Instant::now());
        time.suspended += if gap > LONGEST_TICK { gap - TICK } else { Duration::ZERO };
    }
    time.suspended
}

/// A clock that stands still while this process is suspended.
pub fn now() -> Instant {
    let suspended = suspended();
    Instant::now() - suspended
}

/// `deadline` is on the clock of [`now`].
pub async fn sleep_until(deadline: Instant) {
    while let Some(left) = deadline.checked_duration_since(now()).filter(|left| !left.is_zero()) {
        tokio::time::sleep(left).await;
    }
}

pub async fn sleep(duration: Duration) {
    match now().checked_add(duration) {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Whether another process is known to be stopped. Only Linux tells that without starting a program.
pub fn is_suspended(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
}

#[cfg(unix)]
pub(super) mod unix {
    use std::process::{Child, Command, Stdio};

    use rustix::process::{Pid, Signal};

    /// As for the keeper, the script is not on the command line, where an agent's `pkill -f` would match it.
    const SCRIPT_VARIABLE: &str = "PI_DEPUTY_WATCHER";

    /// The shell that runs `suspension.sh`, until this is dropped or the host is gone.
    pub struct Watcher(Child);

    impl Watcher {
        pub fn start(system_script: &str, host: u32) -> std::io::Result<Self> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", &format!(r#"eval "${SCRIPT_VARIABLE}""#), "pi-deputy-watcher", &host.to_string()]);
            let path = format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default());
            let script = [system_script, include_str!("suspension.sh")].concat();
            shell.env_clear().env("PATH", path).env(SCRIPT_VARIABLE, script);
            shell.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
        }
    }

    impl Drop for Watcher {
        fn drop(&mut self) {
            let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}
