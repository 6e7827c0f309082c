//! What each harness last said about its account's limits. The CLIs tell that only during a run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Home, files};
use crate::run::Quota;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    version: u32,
    pub seen_at: Timestamp,
    pub quotas: Vec<Quota>,
}

pub fn save(home: &Home, harness: &str, quotas: Vec<Quota>) {
    let reading = serde_json::json!(Reading { version: VERSION, seen_at: Timestamp::now(), quotas });
    if let Err(error) = files::write_atomically(&home.quota(harness), reading.to_string().as_bytes()) {
        tracing::warn!(%error, "cannot save the quota");
    }
}

/// For a harness that has just worked, and so has quota after all.
pub fn forget_if_used_up(home: &Home, harness: &str) {
    if load(home, harness).is_some_and(|reading| reading.quotas.iter().any(|quota| quota.used_percent >= 100.0)) {
        let _ = std::fs::remove_file(home.quota(harness));
    }
}

/// Without the limits that have reset since.
pub fn load(home: &Home, harness: &str) -> Option<Reading> {
    let mut reading = files::read_json::<Reading>(&home.quota(harness)).filter(|read| read.version == VERSION)?;
    reading.quotas.retain(|quota| quota.resets_at.is_none_or(|time| time > Timestamp::now()));
    (!reading.quotas.is_empty()).then_some(reading)
}
