//! The cap on all that one session delegates.

use super::{Run, Session};
use crate::engine::Engine;
use crate::engine::task::Control;
use crate::run::{Reason, Refusal, Spend};

impl Run {
    /// By all its attempts.
    pub fn spent(&self) -> Spend {
        [self.spent_earlier, self.snapshot(|snapshot| snapshot.spend)].into_iter().sum()
    }
}

impl Session {
    fn spent(&self) -> Spend {
        self.runs.values().map(Run::spent).sum()
    }

    pub fn check_budget(&self, cap: Option<f64>) -> Result<(), Refusal> {
        match cap.map(|cap| (cap, self.spent())) {
            Some((cap, spent)) if spent.usd.is_some_and(|usd| usd >= cap) => Err(Refusal::over_limit(format!(
                "This session's runs have spent {}, and delegate.sessionBudgetUsd is ${cap}. Raise that setting, or start a new session.",
                spent.cost_text()
            ))),
            _ => Ok(()),
        }
    }
}

impl Engine {
    pub(in crate::engine) fn left_of_session_budget(&self, session_id: &str, cap: f64) -> f64 {
        cap - self.session(session_id).and_then(|session| session.lock().spent().usd).unwrap_or(0.0)
    }

    /// Once the cap is reached, stops every run of the session, the queued ones too.
    pub(in crate::engine) fn keep_session_to(&self, session_id: &str, cap: f64) {
        let Some(session) = self.session(session_id) else { return };
        let session = session.lock();
        if let Err(spent) = session.check_budget(Some(cap)) {
            session.live().for_each(|live| {
                drop(live.controls.send(Control::Stop(Reason::BudgetExceeded, spent.message.clone())))
            });
        }
    }
}
