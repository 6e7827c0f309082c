//! Tokens and money. A cost is reported, estimated, incomplete or unknown, and never a made-up zero.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// Four counts that do not overlap: `input` excludes cached tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", default)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    pub fn prompt(self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(self) -> u64 {
        self.prompt().saturating_add(self.output)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input: operation(self.input, other.input),
            output: operation(self.output, other.output),
            cache_read: operation(self.cache_read, other.cache_read),
            cache_write: operation(self.cache_write, other.cache_write),
        }
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", default)]
pub struct Spend {
    pub tokens: Tokens,
    pub usd: Option<f64>,
    /// Priced by us, or guessed by the worker.
    pub estimated: bool,
    /// More may have been spent than is counted here.
    pub incomplete: bool,
}

impl Spend {
    pub fn of_usd(usd: f64) -> Self {
        Self { usd: Some(usd), ..Self::default() }
    }

    fn is_unpriced(&self) -> bool {
        self.usd.is_none() && self.tokens.total() > 0
    }

    /// What has been added to `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        let usd = self.usd.map(|usd| (usd - earlier.usd.unwrap_or(0.0)).max(0.0));
        Self { tokens: self.tokens.saturating_sub(earlier.tokens), usd, ..self }
    }

    /// `$0.123`, `~$0.123` when estimated, with `+` when incomplete, or `$—`.
    pub fn cost_text(&self) -> String {
        self.with_decimals(2)
    }

    /// As [`Self::cost_text`], with as many places as pi's footer has.
    pub fn exact_cost_text(&self) -> String {
        self.with_decimals(3)
    }

    fn with_decimals(&self, from_a_dollar_up: usize) -> String {
        let Some(usd) = self.usd else { return "$—".into() };
        let about = if self.estimated { "~" } else { "" };
        let more = if self.incomplete { "+" } else { "" };
        let decimals = match usd {
            usd if usd >= 0.9995 => from_a_dollar_up,
            usd if usd >= 0.0005 || usd == 0.0 => 3,
            // Three places would round real spend to zero.
            usd => (-usd.log10()).ceil().min(9.0) as usize,
        };
        format!("{about}${usd:.decimals$}{more}")
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        let partly_priced = (self.is_unpriced() && other.usd.is_some()) || (other.is_unpriced() && self.usd.is_some());
        self.incomplete |= other.incomplete || partly_priced;
        self.estimated |= other.estimated;
        self.tokens = self.tokens + other.tokens;
        self.usd = [self.usd, other.usd].into_iter().flatten().reduce(f64::add);
    }
}

impl std::iter::Sum for Spend {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total += part;
            total
        })
    }
}

/// Dollars per million tokens, as in pi's model list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", default)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    /// For a tier: the prompt size above which it applies.
    #[ts(optional)]
    input_tokens_above: Option<u64>,
    #[ts(optional)]
    tiers: Option<Vec<Price>>,
}

impl Price {
    /// pi lists a model that has no price with zeros.
    pub fn is_listed(&self) -> bool {
        self.input > 0.0 || self.output > 0.0
    }

    /// Tiers apply per request, so for several, their average size chooses the tier.
    pub fn of(&self, tokens: Tokens, requests: u32) -> f64 {
        let prompt = tokens.prompt() / u64::from(requests.max(1));
        let reached = self.tiers.iter().flatten().filter(|tier| Some(prompt) > tier.input_tokens_above);
        let rates = reached.max_by_key(|tier| tier.input_tokens_above).unwrap_or(self);
        (rates.input * tokens.input as f64
            + rates.output * tokens.output as f64
            + rates.cache_read * tokens.cache_read as f64
            + rates.cache_write * tokens.cache_write as f64)
            / 1e6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spend(input: u64, usd: Option<f64>) -> Spend {
        Spend { tokens: Tokens { input, ..Tokens::default() }, usd, ..Spend::default() }
    }

    #[test]
    fn each_kind_of_cost_reads_differently() {
        assert_eq!(spend(1, None).cost_text(), "$—");
        assert_eq!(spend(0, Some(0.0)).cost_text(), "$0.000");
        assert_eq!(spend(1, Some(0.00004)).cost_text(), "$0.00004");
        assert_eq!(spend(1, Some(12.345_6)).cost_text(), "$12.35");
        assert_eq!(Spend { estimated: true, incomplete: true, ..spend(1, Some(0.25)) }.cost_text(), "~$0.250+");
    }

    #[test]
    fn a_sum_with_an_unpriced_part_is_incomplete() {
        let mut sum = Spend::default();
        sum += spend(10, Some(0.5));
        assert_eq!(sum.cost_text(), "$0.500");
        sum += spend(10, None);
        assert_eq!((sum.cost_text().as_str(), sum.tokens.input), ("$0.500+", 20));
    }

    #[test]
    fn a_tier_applies_only_above_its_threshold() {
        let price: Price =
            serde_json::from_str(r#"{"input":1,"output":2,"tiers":[{"inputTokensAbove":1000,"input":10}]}"#).unwrap();
        assert_eq!(price.of(spend(1000, None).tokens, 1), 0.001);
        assert_eq!(price.of(spend(2000, None).tokens, 1), 0.02);
        assert_eq!(price.of(spend(2000, None).tokens, 2), 0.002);
    }
}
