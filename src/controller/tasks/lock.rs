//! The file lock that makes one pi the controller of a project. The kernel frees it when that pi dies.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::controller::project::{LOCK_FOLDER, unwritable};
use crate::run::{Refusal, text};
use crate::store::files;
use crate::store::lock::Lock;

const VERSION: u32 = 1;

#[derive(Debug)]
pub struct ControllerLock {
    _lock: Lock,
    signed_for: Option<String>,
}

/// Apart from the lock, since Windows lets nobody read a locked file.
#[derive(Serialize, Deserialize)]
struct Holder {
    version: u32,
    pid: u32,
    session: String,
}

impl ControllerLock {
    pub fn take(project: &Path) -> Result<Self, Refusal> {
        let folder = project.join(LOCK_FOLDER);
        match Lock::try_exclusive(&folder.join("lock")).map_err(|error| unwritable(&folder, error))? {
            Some(_lock) => {
                let _ = files::write_atomically(&folder.join(".gitignore"), b"*\n");
                Ok(Self { _lock, signed_for: None })
            }
            None => Err(taken_by(&holder(project))),
        }
    }

    /// `git clean` removes the lock's file, and another pi could then make a new one.
    pub fn is_gone(project: &Path) -> bool {
        !project.join(LOCK_FOLDER).join("lock").exists()
    }

    /// Tells other processes who holds it.
    pub fn sign(&mut self, project: &Path, session: &str) {
        if self.signed_for.replace(session.to_owned()).as_deref() == Some(session) {
            return;
        }
        let holder = Holder { version: VERSION, pid: std::process::id(), session: session.to_owned() };
        let json = serde_json::to_vec(&holder).unwrap_or_default();
        let _ = files::write_atomically(&project.join(LOCK_FOLDER).join("holder.json"), &json);
    }

    /// For a process that does not hold it: who does.
    pub fn other_holder(project: &Path) -> Option<String> {
        let lock = project.join(LOCK_FOLDER).join("lock");
        (lock.is_file() && matches!(Lock::try_exclusive(&lock), Ok(None))).then(|| holder(project))
    }
}

pub fn taken_by(holder: &str) -> Refusal {
    Refusal::unavailable(format!(
        "This project's controller is {holder}. Use that pi, or run /split off there and let its tasks end."
    ))
}

fn holder(project: &Path) -> String {
    match files::read_json(&project.join(LOCK_FOLDER).join("holder.json")) {
        Some(Holder { pid, session, .. }) => {
            format!("another pi (process {pid}, session {})", text::one_line(&session, 80))
        }
        None => "another pi".to_owned(),
    }
}
