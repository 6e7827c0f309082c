//! The spend that pi's footer does not show yet. The session's own usage entries are the record of what was posted, so an amount
//! is counted once, whenever pi dies.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use ts_rs::TS;

use crate::run::{RunKey, RunSnapshot, RunSpec, Tokens};

/// Below this, a difference is rounding.
const NEGLIGIBLE_USD: f64 = 1e-9;

/// An amount to add to the session's totals. An unknown cost adds 0, since the footer takes only numbers.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Charge {
    pub key: RunKey,
    pub provider: String,
    pub model: String,
    pub tokens: Tokens,
    pub usd: f64,
}

#[derive(Default)]
pub struct Ledger {
    posted: HashMap<RunKey, (Tokens, f64)>,
    /// Attempts whose total may have grown.
    totals: BTreeMap<RunKey, Charge>,
}

impl Ledger {
    /// Call before the session's entries are read anew.
    pub fn forget_posted(&mut self) {
        self.posted.clear();
    }

    pub fn saw_posted(&mut self, key: RunKey, tokens: Tokens, usd: f64) {
        let posted = self.posted.entry(key).or_default();
        *posted = (posted.0 + tokens, posted.1 + usd);
    }

    pub fn record_total(&mut self, key: &RunKey, spec: &RunSpec, snapshot: &RunSnapshot) {
        let model = snapshot.model.as_deref().or(spec.model.as_deref()).unwrap_or("unknown");
        let (provider, model) = match spec.harness().filter(|_| !spec.runs_on_pi()) {
            Some(name) => (name, model),
            None => model.split_once('/').unwrap_or(("pi", model)),
        };
        let (tokens, usd) = (snapshot.spend.tokens, snapshot.spend.usd.unwrap_or(0.0));
        self.totals.insert(
            key.clone(),
            Charge { key: key.clone(), provider: provider.into(), model: model.into(), tokens, usd },
        );
    }

    /// The caller posts these, and reports them through [`Self::saw_posted`] before it takes again.
    pub fn take_owed(&mut self) -> Vec<Charge> {
        let owed = std::mem::take(&mut self.totals).into_values().map(|total| {
            let (tokens, usd) = self.posted.get(&total.key).copied().unwrap_or_default();
            Charge { tokens: total.tokens.saturating_sub(tokens), usd: (total.usd - usd).max(0.0), ..total }
        });
        owed.filter(|charge| charge.tokens.total() > 0 || charge.usd > NEGLIGIBLE_USD).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Spend;
    use crate::testing::{key, subagent_spec};

    #[test]
    fn only_what_the_session_lacks_is_owed() {
        let tokens = |input| Tokens { input, ..Tokens::default() };
        let snapshot = RunSnapshot {
            spend: Spend { tokens: tokens(30), usd: Some(0.75), ..Spend::default() },
            ..RunSnapshot::default()
        };
        let mut ledger = Ledger::default();
        ledger.saw_posted(key(1), tokens(10), 0.25);
        ledger.record_total(&key(1), &subagent_spec(), &snapshot);
        let owed = Charge { key: key(1), provider: "acme".into(), model: "small".into(), tokens: tokens(20), usd: 0.5 };
        assert_eq!(ledger.take_owed(), [owed]);
        ledger.saw_posted(key(1), tokens(20), 0.5);
        ledger.record_total(&key(1), &subagent_spec(), &snapshot);
        assert_eq!(ledger.take_owed(), []);
    }
}
