//! The keys of an agent file beside its main ones. A key that limits the agent is obeyed or makes the file invalid.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::run::{Permission, RunSpec, limits, slips, text};

const MAIN_KEYS: [&str; 7] = ["description", "model", "think", "models", "artifact", "editMarkdown", "name"];
/// A misspelling of one of these is an error, since ignoring it would lift a limit.
const LIMITING_KEYS: [&str; 7] = ["permission", "harness", "sandbox", "tools", "maxBudgetUsd", "timeout", "verify"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherKeys {
    /// The lowest tier that a key of another tool's names.
    tier: Option<Permission>,
    /// The widest tier inside a list of tools.
    ceiling: Option<Permission>,
    budget_usd: Option<f64>,
    timeout_ms: Option<u64>,
    verify: Option<String>,
    pub edits_markdown: Option<bool>,
    pub ignored: Vec<String>,
}

/// A list, a word, or a map of names to whether each is on.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.trim().to_owned()],
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::Object(switches) => {
            let has_exceptions = switches.values().any(|is_on| *is_on != true);
            let is_listed = |(name, is_on): &(&String, &Value)| **is_on == true && !(*name == "*" && has_exceptions);
            switches.iter().filter(is_listed).map(|(name, _)| name.clone()).collect()
        }
        other => vec![other.to_string()],
    }
}

fn lowest<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).reduce(|one, other| if other < one { other } else { one })
}

impl OtherKeys {
    pub fn read(all: BTreeMap<String, Value>) -> Result<Self, String> {
        let mut keys = Self::default();
        for (key, value) in all.iter().filter(|(key, _)| !MAIN_KEYS.contains(&key.as_str())) {
            keys.set(&text::one_line(key, 60), value)?;
        }
        Ok(keys)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let (words, plain) = (words(value), slips::plain(key));
        let word = words.join(" ");
        if let Some(ceiling) = slips::ceiling(key, &words) {
            self.ceiling = lowest(self.ceiling, Some(ceiling?));
            return Ok(());
        }
        match plain.as_str() {
            "permission" | "harness" if key == plain && word.is_empty() => {
                return Err(format!("`{key}` needs a value"));
            }
            "permission" | "harness" if key == plain => {}
            "sandbox" | "permissionmode" => {
                self.tier = lowest(self.tier, Some(slips::foreign_tier(&word).unwrap_or(Permission::Readonly)));
            }
            "editmarkdown" => self.edits_markdown = value.as_bool(),
            "verify" => self.verify = Some(word).filter(|script| !script.is_empty()),
            "maxbudgetusd" => {
                let usd = word.trim_start_matches('$').parse().ok().filter(|usd: &f64| *usd > 0.0 && usd.is_finite());
                self.budget_usd = Some(usd.ok_or_else(|| format!("`{key}` must be dollars above 0, as in 0.50"))?);
            }
            "timeout" => {
                let seconds = text::seconds(&word).filter(|seconds| limits::TIMEOUT_SECONDS.contains(seconds));
                self.timeout_ms = Some((seconds.ok_or("`timeout` must be 10 to 7200 seconds")? * 1000.0) as u64);
            }
            _ => match slips::meant(key, LIMITING_KEYS) {
                Some(known) => return Err(format!("`{key}` is no key; write `{known}`")),
                None if slips::may_limit(key) => {
                    return Err(format!(
                        "`{key}` is no key, and may be meant as a limit. Remove it, or use `permission`, `maxBudgetUsd` or `timeout`"
                    ));
                }
                None => self.ignored.push(key.to_owned()),
            },
        }
        Ok(())
    }

    /// The agent's tier, given the one in `permission`. These keys only ever lower it.
    pub fn narrowed(&self, written: Option<Permission>, has_harness: bool) -> Option<Permission> {
        match written.or(has_harness.then_some(Permission::Readonly)) {
            Some(tier) => lowest(Some(tier), lowest(self.tier, self.ceiling)),
            // Without a tier it has pi's own tools, which a list with both a writing tool and the shell allows.
            None => lowest(
                self.tier.filter(|tier| *tier != Permission::Danger),
                self.ceiling.filter(|tier| *tier == Permission::Readonly),
            ),
        }
    }

    pub fn limit(&self, spec: &mut RunSpec) {
        spec.budget_usd = lowest(spec.budget_usd, self.budget_usd);
        spec.timeout_ms = lowest(spec.timeout_ms, self.timeout_ms);
        spec.verify = self.verify.clone().or(spec.verify.take());
    }
}
