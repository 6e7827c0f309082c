//! The part of a keeper that differs between Unix systems: how it finds the processes of its tree.

use std::io;
use std::time::Duration;

pub struct Strategy {
    pub shell: &'static str,
    /// Defines the functions that `keeper.sh` asks for.
    pub script: String,
    /// Defines the functions that `suspension.sh` asks for.
    pub suspension_script: &'static str,
    /// Between two rounds of signals.
    pub tick: Duration,
    /// Runs between fork and exec, so it may make only raw system calls.
    pub before_exec: fn() -> io::Result<()>,
}

#[cfg(target_os = "linux")]
pub use linux as native;
#[cfg(target_os = "macos")]
pub use macos as native;

/// On Linux the keeper is a child subreaper, so no process can get away.
///
/// The subreaper flag survives exec, so no helper executable is needed. Making pi the subreaper would not survive
/// pi's death, and a process group misses every descendant that calls setsid.
#[cfg(target_os = "linux")]
pub fn linux() -> Strategy {
    Strategy {
        shell: "/bin/sh",
        script: include_str!("linux.sh").into(),
        suspension_script: include_str!("suspension_linux.sh"),
        tick: Duration::from_millis(20),
        before_exec: || Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?),
    }
}

/// macOS has no subreaper and no `/proc`, so the keeper finds its processes in the output of `ps`.
///
/// A process gets away if it has left its parent and its group, and its environment does not show the tree's mark:
/// because it emptied or overwrote it, or because it is one of Apple's own programs, whose environment is hidden.
/// Nothing here needs macOS, so the tests run it on Linux too.
#[cfg(any(target_os = "macos", test))]
pub fn macos() -> Strategy {
    // The flags of `ps` for every process, at full width, with its environment.
    let listing = if cfg!(target_os = "macos") { "-axwwE" } else { "axwwe" };
    // In the name and not the value, so that a tree inside another has both marks.
    let mark = format!("PI_DEPUTY_TREE_{}", uuid::Uuid::new_v4().simple());
    Strategy {
        shell: "/bin/sh",
        script: format!("keeper_mark={mark} keeper_listing={listing}\n{}", include_str!("macos.sh")),
        suspension_script: include_str!("suspension_macos.sh"),
        // Each round runs `ps`.
        tick: Duration::from_millis(100),
        before_exec: || Ok(()),
    }
}
