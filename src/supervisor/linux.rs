//! How a keeper finds its processes on Linux: it is a child subreaper, so none can get away.
//!
//! The subreaper flag survives exec, so no helper executable is needed. Making pi the subreaper would not survive
//! pi's death, and a process group misses every descendant that calls setsid.

use std::time::Duration;

use super::strategy::Strategy;

pub fn strategy() -> Strategy {
    Strategy {
        shell: "/bin/sh",
        script: include_str!("linux.sh").into(),
        suspension_script: include_str!("suspension_linux.sh"),
        tick: Duration::from_millis(20),
        before_exec: || Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?),
    }
}
