//! The terms on which a harness session last ran. The CLIs forget them, and a resume may come from any pi session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::home::digest;
use super::lock::Lock;
use super::{Home, files};
use crate::run::{Isolation, Permission, RunSpec};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Resumable {
    pub harness: String,
    pub mode: String,
    pub permission: Option<Permission>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    /// The user's own folder, also for a run in a worktree.
    pub cwd: PathBuf,
    pub isolation: Option<Isolation>,
    pub add_dirs: Vec<PathBuf>,
    /// Folders outside `cwd` that the prompt pointed to.
    pub readable: Vec<PathBuf>,
    /// A digest of the instructions that it was given for its mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The command that checked its last run. It is named, and never run from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// What that check or a reviewer found wrong, for the session's next run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The machine that holds the session, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// With a host: from this, work can go on after the session has died there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<PathBuf>,
    /// The budget that a person gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_budget_usd: Option<f64>,
    /// What the session has cost so far, if that is known.
    pub spent_usd: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    terms: Resumable,
}

/// A harness chooses its sessions' ids, so two harnesses, or one in two projects, can choose the same.
#[derive(Clone, Copy)]
pub struct HarnessSession<'a> {
    pub harness: &'a str,
    pub cwd: &'a Path,
    pub id: &'a str,
}

impl<'a> HarnessSession<'a> {
    /// `None` for a run on no harness.
    pub fn of(spec: &'a RunSpec, id: &'a str) -> Option<Self> {
        Some(Self { harness: spec.harness()?, cwd: spec.origin(), id })
    }

    /// Keeps every other run, in any pi, out of the session. `None` if one is in it.
    pub fn lock(self, home: &Home) -> std::io::Result<Option<Lock>> {
        Lock::try_exclusive(&home.session_locks().join(self.file_name()))
    }

    fn file_name(self) -> String {
        let place = [self.harness.as_bytes(), self.cwd.as_os_str().as_encoded_bytes()].join(&0);
        format!("{}-{}", name_start(self.id), digest(&place))
    }

    /// For a session whose id another has taken.
    fn own_file(self, home: &Home) -> PathBuf {
        home.resumable().join(self.file_name()).with_extension("json")
    }

    fn is_of(self, terms: &Resumable) -> bool {
        terms.harness == self.harness && terms.cwd == self.cwd
    }
}

/// How the name of each of a session's files starts.
pub(super) fn name_start(id: &str) -> String {
    digest(id.as_bytes())
}

/// The records and locks of all sessions, by [`name_start`].
pub(super) fn files_by_session(home: &Home) -> BTreeMap<String, Vec<PathBuf>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for path in [home.resumable(), home.session_locks()].iter().flat_map(|folder| files::list(folder)) {
        let start = files::name(&path).split(['-', '.']).next().unwrap_or_default().to_owned();
        if uuid::Uuid::try_parse(&start).is_ok() {
            groups.entry(start).or_default().push(path);
        }
    }
    groups
}

fn usual_file(home: &Home, id: &str) -> PathBuf {
    home.resumable().join(name_start(id)).with_extension("json")
}

impl Resumable {
    /// Those of the session that `spec` resumes.
    pub fn before(home: &Home, spec: &RunSpec) -> Option<Self> {
        Self::load(home, HarnessSession::of(spec, spec.resume.as_ref()?)?)
    }

    pub fn digest_of(instructions: &str) -> String {
        digest(instructions.as_bytes())
    }

    /// Whether the session has these instructions already. For a record without a digest, the mode's name decides.
    pub fn knows(&self, mode: &str, instructions: &str) -> bool {
        self.mode == mode && self.instructions.as_ref().is_none_or(|known| *known == Self::digest_of(instructions))
    }

    fn load(home: &Home, session: HarnessSession) -> Option<Self> {
        let files = [usual_file(home, session.id), session.own_file(home)];
        files.iter().filter_map(|file| Self::read(file)).find(|terms| session.is_of(terms))
    }

    /// Those of all sessions with this id.
    pub fn all(home: &Home, id: &str) -> Vec<Self> {
        let start = name_start(id);
        let with_id = files::list(&home.resumable()).into_iter().filter(|file| files::name(file).starts_with(&start));
        with_id.filter_map(|file| Self::read(&file)).collect()
    }

    pub(super) fn read(file: &Path) -> Option<Self> {
        let stored: Stored = files::read_json(file)?;
        (stored.version == VERSION).then_some(stored.terms)
    }

    pub fn save(&self, home: &Home, id: &str) -> std::io::Result<()> {
        let (session, usual) = (HarnessSession { harness: &self.harness, cwd: &self.cwd, id }, usual_file(home, id));
        let json = serde_json::to_vec(&Stored { version: VERSION, terms: self.clone() })?;
        if files::write_once(&usual, &json).is_ok() {
            return Ok(());
        }
        let is_taken = Self::read(&usual).is_some_and(|terms| !session.is_of(&terms));
        let path = if is_taken { session.own_file(home) } else { usual };
        files::refuse_newer(&path, VERSION)?;
        files::write_atomically(&path, &json)
    }
}
