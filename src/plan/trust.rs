//! The trust gate. A project counts as trusted only after an explicit decision, because pi reports any folder
//! without files that pi itself protects as trusted.

use std::collections::HashMap;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::host::{Asker, Caller, Host, Signal, TrustFacts};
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

fn decided_in_pi(facts: &TrustFacts) -> Trust {
    let explicit = if facts.has_approve_flag { Some(true) } else { facts.saved };
    match facts.default_trust.as_str() {
        _ if !facts.pi_trusts || explicit == Some(false) => Trust::Refused,
        _ if explicit == Some(true) || facts.pi_decided => Trust::Trusted,
        "always" => Trust::Trusted,
        "never" => Trust::Refused,
        _ => Trust::Undecided,
    }
}

impl TrustGate {
    pub fn decision(&self, caller: &Caller) -> Trust {
        match caller.trust.as_ref().map_or(Trust::Refused, decided_in_pi) {
            Trust::Undecided => self.answers.lock().get(&caller.cwd).copied().unwrap_or(Trust::Undecided),
            decided => decided,
        }
    }

    /// Asks once if nobody has decided.
    pub async fn pass(&self, host: &Host, caller: &Caller, files: &[String]) -> Result<(), String> {
        let _only_asker = self.asking.lock().await;
        let files = files.join(", ");
        if self.decision(caller) == Trust::Undecided && host.has_ui() {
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
        match self.decision(caller) {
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
        for (facts, trust) in [
            (unasked(), Trust::Undecided),
            (TrustFacts { saved: Some(true), ..unasked() }, Trust::Trusted),
            (TrustFacts { saved: Some(false), pi_decided: true, ..unasked() }, Trust::Refused),
            (TrustFacts { saved: Some(false), has_approve_flag: true, ..unasked() }, Trust::Trusted),
            (TrustFacts { pi_decided: true, ..unasked() }, Trust::Trusted),
            (TrustFacts { default_trust: "always".into(), ..unasked() }, Trust::Trusted),
            (TrustFacts { default_trust: "never".into(), ..unasked() }, Trust::Refused),
            (TrustFacts { pi_trusts: false, saved: Some(true), ..unasked() }, Trust::Refused),
        ] {
            assert_eq!(decided_in_pi(&facts), trust, "{facts:?}");
        }
    }
}
