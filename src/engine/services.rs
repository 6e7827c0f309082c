//! What all runs of this process share.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::known_limits::KnownLimits;
use super::pool::Pool;
use super::progress::Edits;
use crate::host::Host;
use crate::store::Home;
use crate::store::lock::Owner;
use crate::worker::PiSessions;

pub struct Services {
    pub home: Home,
    pub host: Arc<Host>,
    pub pool: Pool,
    pub edits: Edits,
    pub known_limits: KnownLimits,
    pub pi_sessions: PiSessions,
    /// This process's name in the journals.
    pub owner_name: String,
    /// Claimed by the first run, so that a pi which delegates nothing writes nothing.
    owner: Mutex<Option<Owner>>,
}

impl Services {
    pub fn new(home: Home, host: Arc<Host>) -> Self {
        let (pool, pi_sessions) = (Pool::new(home.slots()), PiSessions::new(host.clone()));
        Self {
            home,
            host,
            pool,
            pi_sessions,
            edits: Edits::default(),
            known_limits: KnownLimits::default(),
            owner_name: Owner::new_name(),
            owner: Mutex::default(),
        }
    }

    /// Shows other pi processes that our runs are alive. Returns the folder for scratch files.
    pub fn claim_ownership(&self) -> PathBuf {
        let mut owner = self.owner.lock();
        if !owner.as_ref().is_some_and(|owner| owner.scratch().exists()) {
            *owner = None;
            let claimed = Owner::claim(&self.home.owners(), &self.owner_name);
            *owner = claimed.inspect_err(|error| tracing::warn!(%error, "cannot claim ownership")).ok();
        }
        owner.as_ref().map_or_else(std::env::temp_dir, |owner| owner.scratch().to_owned())
    }

    pub fn give_up_ownership(&self) {
        *self.owner.lock() = None;
    }
}
