//! Has the kernel limit where a process tree can write. Reading and the network stay open.

mod bubblewrap;
#[cfg(target_os = "linux")]
mod landlock;
mod rules;
mod seatbelt;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use self::bubblewrap::Bubblewrap;
pub use self::rules::{Access, Rules};
use crate::run::SandboxKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mechanism {
    Bubblewrap(Bubblewrap),
    Landlock,
    Seatbelt,
}

impl Mechanism {
    pub fn kind(&self) -> SandboxKind {
        match self {
            Self::Bubblewrap(_) => SandboxKind::Bubblewrap,
            Self::Landlock => SandboxKind::Landlock,
            Self::Seatbelt => SandboxKind::Seatbelt,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    pub mechanism: Mechanism,
    pub rules: Rules,
    /// It becomes `TMPDIR`. The rules must let it be written.
    pub temporary: Option<PathBuf>,
}

impl Sandbox {
    /// Whether the kernel refuses to make or change `path`, which has no links in it.
    pub fn blocks(&self, path: &Path) -> bool {
        match (self.rules.access(path), &self.mechanism) {
            (Access::ReadOnly, _) => true,
            (_, Mechanism::Landlock) => path.parent().is_some_and(|folder| self.rules.has_read_only_below(folder)),
            (access, _) => access == Access::Guarded,
        }
    }

    /// The words that go before the command. Landlock needs none.
    pub(super) fn launcher(&self) -> Vec<OsString> {
        let (program, args) = match &self.mechanism {
            Mechanism::Bubblewrap(bubblewrap) => (bubblewrap.program.clone().into(), bubblewrap.args(&self.rules)),
            Mechanism::Seatbelt => (seatbelt::PROGRAM.into(), seatbelt::args(&self.rules)),
            Mechanism::Landlock => return Vec::new(),
        };
        [vec![program], args, vec!["--".into()]].concat()
    }

    /// Calls `spawn`, which starts the command behind its [`Self::launcher`].
    pub(super) fn start<T: Send>(&self, spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        match self.mechanism {
            #[cfg(target_os = "linux")]
            Mechanism::Landlock => landlock::restricted(&self.rules, spawn),
            #[cfg(not(target_os = "linux"))]
            Mechanism::Landlock => Err(io::ErrorKind::Unsupported.into()),
            _ => spawn(),
        }
    }
}
