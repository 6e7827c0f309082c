//! Which of pi's models a run gets. A name must match exactly one model that the user can call. A size is chosen
//! among the models of the caller's provider, by words in their ids and then by price.

use serde::Deserialize;
use ts_rs::TS;

use crate::run::{ModelSize, Refusal, slips, text};

const LISTED_CANDIDATES: usize = 20;
/// Words in model ids that tell their size, the surest first.
const SIZE_WORDS: [&[&str]; 3] = [
    &["haiku", "luna", "lite", "mini", "flash", "small", "nano"],
    &["sonnet", "sol", "medium"],
    &["opus", "astra", "large", "ultra"],
];
/// A model that is found by its price alone costs at most this many times the current one.
const DEAREST_FACTOR: f64 = 5.0;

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
    /// Of a million tokens in and a million out, in dollars.
    #[serde(default)]
    price: f64,
}

impl AvailableModel {
    pub fn full_id(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    fn has_word(&self, wanted: &str) -> bool {
        self.id.split(|c: char| !c.is_alphabetic()).any(|word| word.eq_ignore_ascii_case(wanted))
    }

    /// The numbers in its id, without dates. Of two that are alike, the shorter id is the plainer model.
    fn newness(&self) -> (Vec<u32>, std::cmp::Reverse<usize>) {
        let numbers = self.id.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        (numbers.take_while(|number| *number < 20).collect(), std::cmp::Reverse(self.id.len()))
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
    /// Those of the caller's provider, and where that resells others' models, of the same maker.
    fn beside_current(&self) -> Vec<&AvailableModel> {
        let maker = |full_id: &str| full_id.rsplit_once('/').map(|(maker, _)| maker.to_owned());
        let current = self.current.as_deref().and_then(maker);
        self.available.iter().filter(|model| maker(&model.full_id()) == current).collect()
    }

    /// One of the caller's provider. `name` is how the size was asked for, which may be a model's own word.
    pub fn of_size(&self, size: ModelSize, name: &str) -> Option<String> {
        let mut own = self.beside_current();
        let current = *own.iter().find(|model| Some(model.full_id()) == self.current)?;
        own.retain(|model| size != ModelSize::Economy || current.price == 0.0 || model.price <= current.price);
        let with_word = |word: &str| {
            let newest =
                || own.iter().copied().filter(|model| model.has_word(word)).max_by_key(|model| model.newness());
            Some(current).filter(|current| current.has_word(word)).or_else(newest)
        };
        let by_word =
            ModelSize::claude_family(name).iter().chain(size.pick(SIZE_WORDS)).find_map(|word| with_word(word));
        let priced =
            own.iter().copied().filter(|model| model.price > 0.0 && model.price <= DEAREST_FACTOR * current.price);
        let by_price = || match size {
            ModelSize::Economy => {
                priced.filter(|model| model.price < current.price).min_by(|a, b| a.price.total_cmp(&b.price))
            }
            ModelSize::Balanced => Some(current),
            ModelSize::Max => {
                priced.filter(|model| model.price > current.price).max_by(|a, b| a.price.total_cmp(&b.price))
            }
        };
        by_word.or_else(by_price).map(AvailableModel::full_id)
    }

    /// For a name from another tool's file: a `provider/id`, or the whole id or name of one of the caller's provider.
    pub fn exactly(&self, name: &str) -> Option<String> {
        let is_named = |model: &&AvailableModel| {
            [&model.id, &model.name].iter().any(|own| slips::plain(own) == slips::plain(name))
        };
        let in_full = self.available.iter().find(|model| model.full_id() == name);
        in_full.or_else(|| self.beside_current().into_iter().find(is_named)).map(AvailableModel::full_id)
    }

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
    fn a_size_is_found_with_the_callers_provider_and_no_other() {
        let listed = "anthropic/claude-3-5-haiku-20241022=5 anthropic/claude-haiku-4-5=6 anthropic/claude-haiku-4-5-20251001=6 \
            anthropic/claude-sonnet-4-5=18 anthropic/claude-opus-4-1=90 anthropic/claude-opus-5=30 openai/gpt-5=11 openai/gpt-5-mini=2 \
            openai/gpt-4o-mini=1 openai/o1-pro=750 hub/acme/one=1 hub/acme/two=2 hub/acme/three=4 hub/anthropic/haiku=1 local/only=0";
        let model = |entry: &str| {
            let ((provider, id), price) =
                entry.split_once('=').map(|(id, price)| (id.split_once('/').unwrap(), price)).unwrap();
            AvailableModel { provider: provider.into(), id: id.into(), name: id.into(), price: price.parse().unwrap() }
        };
        let available: Vec<_> = listed.split_whitespace().map(model).collect();
        for (current, name, expected) in [
            ("anthropic/claude-sonnet-4-5", "economy", Some("anthropic/claude-haiku-4-5")),
            ("anthropic/claude-sonnet-4-5", "Opus", Some("anthropic/claude-opus-5")),
            ("anthropic/claude-opus-4-1", "max", Some("anthropic/claude-opus-4-1")),
            ("openai/gpt-5", "haiku", Some("openai/gpt-5-mini")),
            ("openai/gpt-5", "sonnet", Some("openai/gpt-5")),
            ("openai/gpt-5", "max", None),
            ("hub/acme/two", "haiku", Some("hub/acme/one")),
            ("hub/acme/two", "max", Some("hub/acme/three")),
            ("local/only", "economy", None),
        ] {
            let models = Models { current: Some(current.into()), thinking: None, available: available.clone() };
            assert_eq!(models.of_size(ModelSize::named(name).unwrap(), name).as_deref(), expected, "{current} {name}");
        }
    }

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
            price: 0.0,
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
