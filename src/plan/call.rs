//! One tool call or typed command, from its arrival to its reply.

use std::sync::{Arc, OnceLock};

use super::trust::{Trust, TrustGate};
use crate::engine::Engine;
use crate::host::{Caller, Cancellation};
use crate::run::{Isolation, Refusal};
use crate::store::saved_trust::SavedTrust;
use crate::store::settings::{Settings, SettingsFile};
use crate::workspace::worktree::{self, Worktrees};
use crate::workspace::{self, Filters};

/// What all calls of this process share.
pub struct Calls {
    engine: Arc<Engine>,
    trust: TrustGate,
    our_tools: Vec<&'static str>,
}

pub struct Call {
    pub engine: Arc<Engine>,
    pub caller: Caller,
    pub cancellation: Cancellation,
    shared: Arc<Calls>,
    saved_trust: OnceLock<SavedTrust>,
}

impl Calls {
    pub fn new(engine: Arc<Engine>, our_tools: Vec<&'static str>) -> Arc<Self> {
        Arc::new(Self { engine, trust: TrustGate::default(), our_tools })
    }

    /// From here on, the host can cancel the call by its id.
    pub fn open(self: &Arc<Self>, caller: Caller) -> Call {
        let cancellation = self.engine.host.calls.open(&caller.id);
        Call { engine: self.engine.clone(), caller, cancellation, shared: self.clone(), saved_trust: OnceLock::new() }
    }
}

impl Call {
    /// Empty for a call that comes from no pi session.
    pub fn session(&self) -> &str {
        self.caller.session.as_deref().unwrap_or_default()
    }

    /// Reads them anew.
    pub fn settings(&self) -> Result<Arc<Settings>, Refusal> {
        SettingsFile::load(&self.engine.home.settings())
            .map(|file| file.settings().into())
            .map_err(Refusal::unavailable)
    }

    /// Asks nobody.
    pub fn trust(&self) -> Trust {
        self.shared.trust.decision(&self.caller, self.saved_trust())
    }

    fn saved_trust(&self) -> &SavedTrust {
        self.saved_trust.get_or_init(|| SavedTrust::read(&self.engine.home, &self.caller.cwd))
    }

    pub fn is_trusted(&self) -> bool {
        self.trust() == Trust::Trusted
    }

    /// Whether git may run the project's own filters.
    pub fn filters(&self) -> Filters {
        if self.is_trusted() { Filters::Run } else { Filters::Skip }
    }

    /// Whether `files` of the project may be loaded. The error is a note for the result.
    pub async fn pass_trust_gate(&self, files: &[String]) -> Result<(), String> {
        self.shared.trust.pass(&self.engine.host, &self.caller, self.saved_trust(), files).await
    }

    /// The tools of all entry points.
    pub(super) fn our_tools(&self) -> &[&'static str] {
        &self.shared.our_tools
    }

    /// Those of the caller's project.
    pub fn worktrees(&self) -> Worktrees {
        Worktrees::new(&self.engine.home, &self.caller.cwd, &self.caller.env)
    }

    /// Chooses a new worktree's folder. The run creates it.
    pub fn new_worktree(&self) -> Result<Isolation, Refusal> {
        let origin = self.caller.cwd.clone();
        match workspace::is_in_git(&origin) {
            true => Ok(Isolation::own(self.worktrees().folder().join(worktree::new_name()), origin)),
            false => Err(Refusal::unavailable(format!(
                "A worktree needs a git repository, and {} is in none. Run `git init` there first.",
                origin.display()
            ))),
        }
    }
}
