//! Which of pi's models a run gets. A name matches only models that the user can call, and never by a guess.

use serde::Deserialize;
use ts_rs::TS;

use crate::run::{Refusal, text};

const LISTED_CANDIDATES: usize = 20;

#[derive(Clone, Debug, Default, Deserialize, TS)]
#[ts(optional_fields)]
pub struct Models {
    /// The caller's own, as `provider/id`.
    pub current: Option<String>,
    pub thinking: Option<String>,
    /// Those that the user can call.
    pub available: Vec<AvailableModel>,
}

#[derive(Clone, Debug, Deserialize, TS)]
pub struct AvailableModel {
    provider: String,
    id: String,
    name: String,
}

impl AvailableModel {
    pub fn full_id(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    /// `x-20251001` beside `x` is the same model twice.
    fn is_snapshot_of(&self, other: &Self) -> bool {
        let suffix = self.id.strip_prefix(&other.id).filter(|_| self.provider == other.provider);
        suffix.is_some_and(|date| {
            date.len() >= "-20251001".len() && date.bytes().all(|b| b.is_ascii_digit() || b == b'-')
        })
    }
}

impl Models {
    /// As `provider/id`. `name` is that, or a part of an id or a name; without one it is the caller's model.
    pub fn resolve(&self, name: Option<&str>) -> Result<String, Refusal> {
        match name.map(str::trim).filter(|name| !name.is_empty()) {
            Some(name) => find(name, &self.available),
            None => self
                .current
                .clone()
                .ok_or_else(|| Refusal::unavailable("No model is selected. Choose one with /model.")),
        }
    }
}

fn find(name: &str, available: &[AvailableModel]) -> Result<String, Refusal> {
    let wanted = name.to_lowercase();
    let closest_first: [&dyn Fn(&AvailableModel) -> bool; 4] = [
        &|model| model.full_id().to_lowercase() == wanted,
        &|model| model.id.to_lowercase() == wanted,
        &|model| model.full_id().to_lowercase().contains(&wanted),
        &|model| model.name.to_lowercase().contains(&wanted),
    ];
    let mut rounds =
        closest_first.iter().map(|matches| available.iter().filter(|model| matches(model)).collect::<Vec<_>>());
    let found = rounds.find(|found| !found.is_empty()).unwrap_or_default();
    let distinct: Vec<_> =
        found.iter().copied().filter(|model| !found.iter().any(|other| model.is_snapshot_of(other))).collect();
    let name = text::one_line(name, 60);
    match distinct[..] {
        [only] => Ok(only.full_id()),
        [] => Err(Refusal::invalid(format!(
            "No model that you can call matches {name:?}. Available: {}.",
            listed(available.iter())
        ))),
        _ => Err(Refusal::invalid(format!(
            "{name:?} matches several models. Name one of: {}.",
            listed(distinct.into_iter())
        ))),
    }
}

fn listed<'a>(models: impl ExactSizeIterator<Item = &'a AvailableModel>) -> String {
    let unlisted = models.len().saturating_sub(LISTED_CANDIDATES);
    let more = (unlisted > 0).then(|| format!("and {unlisted} more"));
    models.take(LISTED_CANDIDATES).map(AvailableModel::full_id).chain(more).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_kind_of_match_wins_and_a_tie_is_refused() {
        let available = [
            ("acme", "haiku-4", "Small"),
            ("acme", "haiku-4-20251001", "Small"),
            ("acme", "gpt-5", "Large"),
            ("acme", "gpt-5-mini", "Tiny One"),
            ("hub", "acme/gpt-5", "Large"),
        ]
        .map(|(provider, id, name)| AvailableModel {
            provider: provider.into(),
            id: id.into(),
            name: name.into(),
        });
        let found = |name| find(name, &available).unwrap_or_else(|refusal| refusal.message);
        assert_eq!(
            ["acme/gpt-5", "GPT-5", "haiku", "tiny one"].map(found),
            ["acme/gpt-5", "acme/gpt-5", "acme/haiku-4", "acme/gpt-5-mini"]
        );
        assert!(found("gpt").ends_with("Name one of: acme/gpt-5, acme/gpt-5-mini, hub/acme/gpt-5."));
        assert!(found("acme/opus").contains("Available: acme/haiku-4,"));
    }
}
