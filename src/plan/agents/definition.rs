//! An agent: its instructions, its tier and its limits. A mode's template and a controller's agent file are two
//! spellings of this.

use crate::run::{Permission, slips};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Access {
    /// No tier: a pi with its own tools and permissions.
    #[default]
    Own,
    Tier(Permission),
    /// A mode in the CLI's own words.
    Native(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentDef {
    pub name: String,
    pub description: String,
    pub access: Access,
    /// Where it runs if the request names no harness.
    pub harnesses: Vec<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub max_budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub skill: Option<String>,
    pub default_task: Option<String>,
    pub default_scope: Option<String>,
    pub verify: Option<String>,
    pub add_dirs: Vec<String>,
    pub instructions: String,
    /// One for each part of its file that is not honoured.
    pub warnings: Vec<String>,
}

/// Reads the value of a spending cap, which `key` names.
pub(super) fn dollars(key: &str, word: &str) -> Result<f64, String> {
    let usd = word.trim_start_matches('$').parse().ok().filter(|usd: &f64| *usd > 0.0 && usd.is_finite());
    usd.ok_or_else(|| format!("`{key}` must be dollars above 0, as in 0.50"))
}

/// An unknown key is an error if ignoring it could lift a limit. `limiting` are the keys that set one.
pub(super) fn check_unknown_key<'a>(key: &str, limiting: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    match slips::meant(key, limiting) {
        Some(known) => Err(format!("`{key}` is no key; write `{known}`")),
        None if slips::may_limit(key) => Err(format!(
            "`{key}` is no key, and may be meant as a limit. Remove it, or use `permission`, `maxBudgetUsd` or `timeout`"
        )),
        None => Ok(()),
    }
}
