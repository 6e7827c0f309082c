//! Finds the sandbox mechanism of this machine, by starting a command in each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};

use super::capture::capture;
use super::command::{Command, find_program};
use super::sandbox::{Access, Bubblewrap, Mechanism, Rules, Sandbox};
use crate::run::Env;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
const TRIAL_OUTPUT_BYTES: usize = 10_000;

/// By the `bwrap` on PATH. A machine without any mechanism is tried again, since that may have been a passing fault.
static FOUND: Mutex<BTreeMap<Option<PathBuf>, Mechanism>> = Mutex::const_new(BTreeMap::new());

/// The best one that works.
pub async fn find_mechanism(env: &Env) -> Option<Mechanism> {
    let (bwrap, mut found) = (find_program("bwrap", env), FOUND.lock().await);
    if let Some(known) = found.get(&bwrap) {
        return Some(known.clone());
    }
    for mechanism in candidates(bwrap.as_deref()) {
        if works(&mechanism).await {
            return Some(found.entry(bwrap).or_insert(mechanism).clone());
        }
    }
    None
}

/// Whether this machine forbids user namespaces, as many containers do. False if that cannot be found out.
pub async fn forbids_user_namespaces() -> bool {
    static IS_FORBIDDEN: OnceCell<bool> = OnceCell::const_new();
    let trial = || async {
        let mut unshare = Command::new("/usr/bin/unshare".into(), Path::new("/"), Env::new());
        unshare.args(["--map-root-user", "--mount", "/bin/sh", "-c", ":"]);
        capture(&unshare, TRIAL_OUTPUT_BYTES, TRIAL_TIMEOUT).await.is_ok_and(|ended| ended.code == Some(1))
    };
    cfg!(target_os = "linux") && *IS_FORBIDDEN.get_or_init(trial).await
}

fn candidates(bwrap: Option<&Path>) -> Vec<Mechanism> {
    #[cfg(unix)]
    let is_root = rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    let is_root = false;
    let ways = bwrap.into_iter().flat_map(|program| Bubblewrap::ways(program, is_root));
    match std::env::consts::OS {
        "linux" => ways.map(Mechanism::Bubblewrap).chain([Mechanism::Landlock]).collect(),
        "macos" => vec![Mechanism::Seatbelt],
        _ => Vec::new(),
    }
}

async fn works(mechanism: &Mechanism) -> bool {
    let sandbox = Sandbox { mechanism: mechanism.clone(), rules: Rules::everywhere(Access::ReadOnly), temporary: None };
    let trial = Command { sandbox: Some(sandbox), ..Command::shell(": >/dev/null", Path::new("/"), Env::new()) };
    let outcome = capture(&trial, TRIAL_OUTPUT_BYTES, TRIAL_TIMEOUT).await.map(|ended| (ended.code, ended.stderr));
    tracing::debug!(?mechanism, ?outcome, "tried a sandbox");
    matches!(outcome, Ok((Some(0), _)))
}
