//! The trust gate. A project counts as trusted only after an explicit decision, because pi reports any folder
//! without files that pi itself protects as trusted.

use std::collections::HashMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::Deserialize;
use ts_rs::TS;

use super::host::Asker;
use super::{Caller, Engine, Signal};

const REFUSE: &str = "No, run without them";
const FOR_NOW: &str = "Trust until pi quits";
const ALWAYS: &str = "Trust and remember";

#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TrustFacts {
    /// What pi reports, which is also true where nobody was asked.
    pi_trusts: bool,
    /// A decision saved for this folder or one above it, or `--approve`.
    approved: bool,
    /// The folder had protected files when pi opened it, so pi's answer was a decision.
    pi_decided: bool,
    /// The user's global `defaultProjectTrust`.
    default_trust: String,
}

impl TrustFacts {
    pub fn decided(is_trusted: bool) -> Self {
        Self { pi_trusts: is_trusted, approved: is_trusted, ..Self::default() }
    }

    fn decision(&self) -> Option<bool> {
        match self.default_trust.as_str() {
            _ if !self.pi_trusts => Some(false),
            _ if self.approved || self.pi_decided => Some(true),
            "always" => Some(true),
            "never" => Some(false),
            _ => None,
        }
    }
}

/// The answers given in this process, so that nobody is asked twice.
#[derive(Default)]
pub struct Decisions {
    answers: Mutex<HashMap<PathBuf, bool>>,
    asking: tokio::sync::Mutex<()>,
}

impl Engine {
    /// `None` if nobody has decided yet.
    pub fn trust_decision(&self, caller: &Caller) -> Option<bool> {
        let of_pi = caller.trust.as_ref().map_or(Some(false), TrustFacts::decision);
        of_pi.or_else(|| self.trust.answers.lock().get(&caller.cwd).copied())
    }

    /// Whether `files` of the project may be loaded, asking once if nobody has decided. The error is a note for the
    /// result.
    pub async fn pass_trust_gate(&self, caller: &Caller, files: &[String]) -> Result<(), String> {
        let _only_asker = self.trust.asking.lock().await;
        let files = files.join(", ");
        if self.trust_decision(caller).is_none() && self.host.has_ui() {
            let title = format!("Trust the project {}?", caller.cwd.display());
            let body = format!("These files can run commands and widen what an agent may do:\n{files}");
            let choice =
                self.host.choose(Asker::Request, &title, &body, &[REFUSE, FOR_NOW, ALWAYS]).await.unwrap_or(REFUSE);
            self.trust.answers.lock().insert(caller.cwd.clone(), choice != REFUSE);
            if choice == ALWAYS {
                self.host.signal(Signal::SaveTrust { cwd: caller.cwd.clone() });
            }
        }
        match self.trust_decision(caller) {
            Some(true) => Ok(()),
            _ => Err(format!(
                "Skipped {files}, because the project is not trusted. To load them, use /trust or start pi with --approve."
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pis_default_is_no_decision() {
        let unasked = TrustFacts { pi_trusts: true, ..TrustFacts::default() };
        assert_eq!(unasked.decision(), None);
        assert_eq!(TrustFacts { approved: true, ..unasked.clone() }.decision(), Some(true));
        assert_eq!(TrustFacts { pi_decided: true, ..unasked.clone() }.decision(), Some(true));
        assert_eq!(TrustFacts { default_trust: "always".into(), ..unasked.clone() }.decision(), Some(true));
        assert_eq!(TrustFacts { default_trust: "never".into(), ..unasked.clone() }.decision(), Some(false));
        assert_eq!(TrustFacts { pi_trusts: false, approved: true, ..unasked }.decision(), Some(false));
    }
}
