//! An agent's spend. ACP defines only that a cost is the session's total so far. Each agent counts tokens its own way.

use serde_json::Value;

use super::config::{AcpConfig, Counting};
use crate::dialect::Effects;
use crate::dialect::json::{count, items};
use crate::run::{Event, Spend, Tokens, Usage};

#[derive(Default)]
pub struct Meter {
    pub model: Option<String>,
    spent_before: Option<f64>,
    counts_only_last_request: bool,
    counts_all_prompts: bool,
    session_usd: Option<f64>,
    /// The number of `usage_update`s. `context_tokens` is the sum of their context sizes.
    updates: u32,
    context_tokens: u64,
    /// The tokens that came with each request, and are reported already.
    by_request: Option<Tokens>,
    by_prompt: Option<Tokens>,
    /// Gemini's split of `by_prompt`. Its model `auto` stands for several, which have their own prices.
    by_model: Vec<(String, Tokens)>,
}

impl Meter {
    pub fn new(config: &AcpConfig) -> Self {
        let spent_before = if config.resume.is_some() { config.spent_usd } else { Some(0.0) };
        Self {
            spent_before,
            counts_only_last_request: matches!(config.quirks.counting, Counting::LastRequestOnly),
            counts_all_prompts: matches!(config.quirks.counting, Counting::AllPromptsSoFar),
            by_request: matches!(config.quirks.counting, Counting::InLog).then(Tokens::default),
            ..Self::default()
        }
    }

    pub fn request_ended(&mut self, tokens: Tokens, out: &mut Effects) {
        self.by_request = Some(self.by_request.unwrap_or_default() + tokens);
        out.events.push(Event::Usage(Usage { model: self.model.clone(), tokens, usd: None, turns: 1 }));
    }

    /// Devin and Qwen Code tell a request's tokens in the `_meta` of an update, with the cached ones among the input.
    pub fn read_meta(&mut self, meta: &Value, out: &mut Effects) {
        let field = |name: &str| match &meta["usage"] {
            Value::Null => &meta[format!("cognition.ai/{name}Tokens")],
            usage => &usage[format!("{name}Tokens")],
        };
        if meta.is_object() && field("input").is_u64() {
            let cache_read = count(field("cachedRead"));
            let input = count(field("input")).saturating_sub(cache_read);
            self.request_ended(Tokens { input, output: count(field("output")), cache_read, cache_write: 0 }, out);
        }
    }

    pub fn update(&mut self, update: &Value, out: &mut Effects) {
        self.updates = self.updates.saturating_add(1);
        self.context_tokens = self.context_tokens.saturating_add(count(&update["used"]));
        out.events.extend(update["size"].as_u64().map(Event::ContextWindow));
        out.events.extend(update["used"].as_u64().filter(|used| *used > 0).map(Event::ContextUsed));
        if let Some(usd) =
            update["cost"]["amount"].as_f64().filter(|usd| *usd > 0.0 && update["cost"]["currency"] == "USD")
        {
            self.session_usd = Some(usd);
            out.events.push(Event::SessionCost(usd));
            out.events.extend(self.total().map(Event::Total));
        }
    }

    pub fn prompt_ended(&mut self, result: &Value) {
        let usage = &result["usage"];
        let [input, output, cache_read, cache_write, thought, total] =
            ["input", "output", "cachedRead", "cachedWrite", "thought", "total"]
                .map(|name| count(&usage[format!("{name}Tokens")]));
        let tokens = Tokens { input, output: output.saturating_add(thought), cache_read, cache_write };
        // Only the total tells whether the input includes the cached tokens.
        let counts_cache_twice = total > 0 && tokens.total() >= total.saturating_add(cache_read);
        let input = if counts_cache_twice { input.saturating_sub(cache_read) } else { input };
        let earlier = self.by_prompt.filter(|_| !self.counts_all_prompts || tokens.total() == 0).unwrap_or_default();
        self.by_prompt = Some(earlier + Tokens { input, ..tokens }).filter(|tokens| tokens.total() > 0);
        let mut cached = cache_read;
        let share = |entry: &Value| {
            let [input, output] = ["input_tokens", "output_tokens"].map(|name| count(&entry["token_count"][name]));
            Some((entry["model"].as_str()?.to_owned(), Tokens { input, output, ..Tokens::default() }))
        };
        let mut by_model: Vec<_> = items(&result["_meta"]["quota"]["model_usage"]).filter_map(share).collect();
        // It does not say whose the cached and the thinking tokens are. Most likely they are the busiest model's.
        by_model.sort_by_key(|(_, tokens)| tokens.input);
        let mut unassigned =
            tokens.output.saturating_sub(by_model.iter().fold(0, |sum, (_, own)| own.output.saturating_add(sum)));
        for (_, own) in by_model.iter_mut().rev() {
            own.cache_read = cached.min(own.input);
            (own.input, cached) = (own.input - own.cache_read, cached - own.cache_read);
            own.output = own.output.saturating_add(std::mem::take(&mut unassigned));
        }
        self.by_model.extend(by_model);
    }

    fn total(&self) -> Option<Spend> {
        let usd = (self.session_usd? - self.spent_before?).max(0.0);
        let tokens = self.by_request.or(self.by_prompt).unwrap_or_default();
        Some(Spend { tokens, usd: Some(usd), ..Spend::default() })
    }

    pub fn close(&mut self, out: &mut Effects) {
        if self.counts_only_last_request && self.by_prompt.is_some() {
            out.events.push(Event::Note("Over ACP this harness counts the tokens of its last request only.".into()));
        }
        if self.session_usd.is_some() && self.spent_before.is_none() {
            out.events
                .push(Event::Note("The agent tells only the whole session's cost, so this run's is not known.".into()));
        }
        if let Some(total) = self.total() {
            return out.events.push(Event::Total(total));
        }
        if !self.by_model.is_empty() {
            let last = self.by_model.len() - 1;
            return out.events.extend(self.by_model.drain(..).enumerate().map(|(place, (model, tokens))| {
                Event::Usage(Usage {
                    model: Some(model),
                    tokens,
                    usd: None,
                    turns: if place == last { self.updates } else { 0 },
                })
            }));
        }
        let is_whole = self.by_prompt.is_some() && !self.counts_only_last_request;
        // No model is named unless the tokens are complete and split by kind, so that no price is estimated from them.
        let tokens = self.by_prompt.unwrap_or(Tokens { input: self.context_tokens, ..Tokens::default() });
        if self.by_request.is_none() && tokens.total() > 0 {
            let model = self.model.clone().filter(|_| is_whole);
            out.events.push(Event::Usage(Usage { model, tokens, usd: None, turns: self.updates }));
            out.events.extend((!is_whole).then_some(Event::Unmetered));
        }
    }
}
