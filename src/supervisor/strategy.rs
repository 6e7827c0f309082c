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
