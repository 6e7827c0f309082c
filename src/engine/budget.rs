//! The cap on all that one session delegates.

use super::Engine;
use super::run_task::Control;
use super::session::{Run, Session};
use crate::run::{Reason, Refusal, Spend};

impl Run {
    /// By all its attempts.
    pub fn spent(&self) -> Spend {
        [self.spent_earlier, self.standing(|standing| standing.spend)].into_iter().sum()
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
    pub(super) fn left_of_session_budget(&self, session_id: &str, cap: f64) -> f64 {
        cap - self.session(session_id).and_then(|session| session.lock().spent().usd).unwrap_or(0.0)
    }

    /// Once the cap is reached, stops every run of the session, the queued ones too.
    pub(super) fn keep_session_to(&self, session_id: &str, cap: f64) {
        let Some(session) = self.session(session_id) else { return };
        let session = session.lock();
        if let Err(spent) = session.check_budget(Some(cap)) {
            session.live().for_each(|live| {
                drop(live.controls.send(Control::Stop(Reason::BudgetExceeded, spent.message.clone())))
            });
        }
    }
}
