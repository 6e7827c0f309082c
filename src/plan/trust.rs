//! The trust gate. A project counts as trusted only after an explicit decision, because pi reports any folder
//! without files that pi itself protects as trusted.

use std::collections::HashMap;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::host::{Asker, Caller, Host, Signal, TrustFacts};
use crate::store::saved_trust::SavedTrust;
use crate::workspace::verify::PROJECT_FILE;

const REFUSE: &str = "No, run without them";
const FOR_NOW: &str = "Trust until pi quits";
const ALWAYS: &str = "Trust and remember";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    Trusted,
    Refused,
    Undecided,
}

/// Keeps the answers given in this process, so that nobody is asked twice.
#[derive(Default)]
pub struct TrustGate {
    answers: Mutex<HashMap<PathBuf, Trust>>,
    asking: tokio::sync::Mutex<()>,
}

fn decided_in_pi(facts: &TrustFacts, saved: &SavedTrust) -> Trust {
    let explicit = if facts.has_approve_flag { Some(true) } else { saved.decision };
    match saved.default {
        _ if !facts.pi_trusts || explicit == Some(false) => Trust::Refused,
        _ if explicit == Some(true) || facts.pi_decided => Trust::Trusted,
        Some(true) => Trust::Trusted,
        Some(false) => Trust::Refused,
        None => Trust::Undecided,
    }
}

impl TrustGate {
    pub fn decision(&self, caller: &Caller, saved: &SavedTrust) -> Trust {
        match caller.trust.as_ref().map_or(Trust::Refused, |facts| decided_in_pi(facts, saved)) {
            Trust::Undecided => self.answers.lock().get(&caller.cwd).copied().unwrap_or(Trust::Undecided),
            decided => decided,
        }
    }

    /// Asks once if nobody has decided.
    pub async fn pass(&self, host: &Host, caller: &Caller, saved: &SavedTrust, files: &[String]) -> Result<(), String> {
        let _only_asker = self.asking.lock().await;
        let files = files.join(", ");
        if self.decision(caller, saved) == Trust::Undecided && host.has_ui() {
            let title = format!("Trust the project {}?", caller.cwd.display());
            let has_unlisted_commands = caller.cwd.join(PROJECT_FILE).exists() && !files.contains(PROJECT_FILE);
            let others =
                if has_unlisted_commands { format!(", such as those in {PROJECT_FILE}") } else { String::new() };
            let body = format!(
                "These files can run commands and widen what an agent may do:\n{files}\n\
                 Trust also covers the project's other agents, hooks and commands{others}."
            );
            let choice = host.choose(Asker::Request, &title, &body, &[REFUSE, FOR_NOW, ALWAYS]).await.unwrap_or(REFUSE);
            let answer = if choice == REFUSE { Trust::Refused } else { Trust::Trusted };
            self.answers.lock().insert(caller.cwd.clone(), answer);
            if choice == ALWAYS {
                host.signal(Signal::SaveTrust { cwd: caller.cwd.clone() });
            }
        }
        match self.decision(caller, saved) {
            Trust::Trusted => Ok(()),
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
        let unasked = || TrustFacts { pi_trusts: true, ..TrustFacts::default() };
        let decided = || TrustFacts { pi_decided: true, ..unasked() };
        for (facts, decision, default, trust) in [
            (unasked(), None, None, Trust::Undecided),
            (unasked(), Some(true), None, Trust::Trusted),
            (decided(), Some(false), None, Trust::Refused),
            (TrustFacts { has_approve_flag: true, ..unasked() }, Some(false), None, Trust::Trusted),
            (decided(), None, None, Trust::Trusted),
            (unasked(), None, Some(true), Trust::Trusted),
            (unasked(), None, Some(false), Trust::Refused),
            (TrustFacts::default(), Some(true), None, Trust::Refused),
        ] {
            let saved = SavedTrust { decision, default };
            assert_eq!(decided_in_pi(&facts, &saved), trust, "{facts:?} {saved:?}");
        }
    }
}
