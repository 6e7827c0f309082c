//! What the two sides say to each other: one JSON value on each line.
//!
//! The near side speaks first, and makes one request at a time. Any change here, or in a type that travels inside
//! these, raises [`VERSION`]. The two `Hello`s never change, so that each side can name a mismatch.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::run::{Check, Event, RunKey, RunSpec, SandboxKind, ShellPolicy};
use crate::store::settings::{HarnessSettings, TierModes, Transport};
use crate::worker::orders::Command;
use crate::workspace::worktree::{FileKind, Layout, ProjectName};

pub const VERSION: u32 = 1;
/// Small enough to cross a slow link within one heartbeat.
pub const CHUNK_BYTES: usize = 128 * 1024;

/// From the near side.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// It is repeated until it is answered, since a shell's start-up file may read from the stream.
    Hello {
        protocol: u32,
        silence_ms: u64,
    },
    Beat,
    /// Answered by `Examined`.
    Examine,
    /// Answered by `Opened`. `folder` is the same in all attempts of a run, since CLIs find a session by its path.
    Open {
        project: ProjectName,
        folder: String,
    },
    /// Answered by `Commits`.
    ListCommits {
        shallow: String,
    },
    /// Answered by `Missing`. The ids are one a line.
    FindMissing(String),
    /// A piece of the pack that the next `LayOut` takes.
    Pack(Bytes),
    /// Answered by `LaidOut`.
    LayOut(Layout),
    /// Answered by `Checked`.
    Script {
        script: String,
        below: PathBuf,
        purpose: Purpose,
    },
    /// Answered by `Events` and sets of files, and last by `Done`.
    Work(Box<Work>),
    /// For the work or the script that is under way.
    Command(Command),
    /// The last set of files is in the copy.
    Stored,
    /// As the end of the input.
    Goodbye,
}

/// From the far side. None of it is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Hello {
        protocol: u32,
        version: String,
    },
    Beat,
    /// In place of any answer.
    Failed(String),
    Examined(Examination),
    Opened {
        root: String,
    },
    Commits(Vec<String>),
    Missing(String),
    LaidOut {
        is_set_up: bool,
    },
    Checked(Check),
    Events(Vec<Event>),
    /// Its content follows.
    File {
        name: Bytes,
        kind: FileKind,
    },
    Content(Bytes),
    /// Answered by `Stored`.
    EndOfFiles,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Setup,
    Verify,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Examination {
    pub git: Option<String>,
    pub sandbox: Option<SandboxKind>,
    /// Each one that is installed: its name, its version and who pays.
    pub harnesses: Vec<[String; 3]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Work {
    pub key: RunKey,
    /// Its `cwd` is relative to the project's root.
    pub spec: RunSpec,
    pub prompt: String,
    pub settings: SharedSettings,
    pub loads_project_config: bool,
    pub may_load_all: bool,
    pub shell: ShellPolicy,
    /// The files that the prompt points to, each with its path in the prompt.
    pub attachments: Vec<(String, String)>,
    pub budget_usd: Option<f64>,
    pub spent_usd: Option<f64>,
    pub time_left: Option<Duration>,
}

/// Those of a harness's settings that hold on any machine. Its program, arguments and variables may hold keys, and
/// come from the far side's own settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct SharedSettings {
    transport: Option<Transport>,
    silence_ms: Option<u64>,
    session_persistence: Option<bool>,
    modes: Option<TierModes>,
    executable_files: Vec<String>,
}

impl SharedSettings {
    pub fn of(settings: &HarnessSettings) -> Self {
        let HarnessSettings { transport, silence_ms, session_persistence, modes, executable_files, .. } =
            settings.clone();
        Self { transport, silence_ms, session_persistence, modes, executable_files }
    }

    pub fn apply_to(self, own: &mut HarnessSettings) {
        (own.transport, own.session_persistence) = (self.transport, self.session_persistence);
        own.silence_ms = self.silence_ms.or(own.silence_ms);
        own.modes = self.modes.or(own.modes.take());
        own.executable_files.extend(self.executable_files);
    }
}

/// As base64, because a launcher may put a terminal between the two sides.
#[derive(Debug)]
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}
