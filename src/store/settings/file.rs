//! pi's global `settings.json`, of which two keys are ours: `delegate`, and the older `claudeDelegate`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{Settings, tolerant};
use crate::run::{slips, text};
use crate::store::files;

const KEY: &str = "delegate";
const LEGACY_KEY: &str = "claudeDelegate";
const FILE_BYTES: usize = 16_000_000;

pub struct SettingsFile(Map<String, Value>);

impl SettingsFile {
    /// Fails on a file that cannot be understood, because its caps would silently stop applying.
    pub fn load(path: &Path) -> Result<Self, String> {
        match files::read_text(path, FILE_BYTES) {
            Ok(text) => Self::parse(&text).map_err(|error| error.to_string()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self(Map::new())),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|cause| format!("Cannot read {}: {cause}. Mend that file and try again.", path.display()))
    }

    pub fn parse(text: &str) -> serde_json::Result<Self> {
        if text.trim().is_empty() { Ok(Self(Map::new())) } else { serde_json::from_str(text).map(Self) }
    }

    /// pi's own `defaultProjectTrust`, unless that is to ask.
    pub fn default_trust(&self) -> Option<bool> {
        match self.0.get("defaultProjectTrust")?.as_str()? {
            "always" => Some(true),
            "never" => Some(false),
            _ => None,
        }
    }

    /// Our keys as they are written.
    pub fn raw(&self) -> Map<String, Value> {
        [KEY, LEGACY_KEY].into_iter().filter_map(|key| Some((key.to_owned(), self.get(key)?.clone()))).collect()
    }

    pub fn settings(&self) -> Settings {
        let mut faults = tolerant::Faults::default();
        let root = if self.get(KEY).is_none() && self.get(LEGACY_KEY).is_some() { LEGACY_KEY } else { KEY };
        let mut ours = self.migrated();
        // Other extensions have a `subagents` too, so only this key of it is taken for ours.
        let cap = self.0.get("subagents").and_then(|theirs| theirs.get("maxBudgetUsd"));
        let cap = cap.map(|cap| ("subagents.maxBudgetUsd", cap, vec!["subagents", "maxBudgetUsd"]));
        let misplaced = self.0.iter().filter_map(|(key, value)| Some((key.as_str(), value, meant_path(key)?)));
        for (key, value, path) in misplaced.chain(cap) {
            let nested = path.iter().rfold(value.clone(), |inner, name| json!({*name: inner}));
            fill_in(&mut ours, nested);
            let meant: String = path.iter().map(|name| format!(", then {name:?}")).collect();
            faults.warnings.push(format!(
                "The key {:?} in settings.json is misplaced. It was read as {KEY:?}{meant}; write it that way.",
                text::one_line(key, 100)
            ));
        }
        let mut settings: Settings = tolerant::read(root, ours, &mut faults);
        let lower = |name: String| name.trim().to_lowercase();
        settings.harnesses = settings.harnesses.into_iter().map(|(name, own)| (lower(name), own)).collect();
        let limits = std::mem::take(&mut settings.max_concurrent.per_harness);
        settings.max_concurrent.per_harness = limits.into_iter().map(|(name, limit)| (lower(name), limit)).collect();
        Settings {
            warnings: faults.warnings,
            lost_limit: faults.lost_limit,
            switch_warnings: faults.of_switches,
            ..settings
        }
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    /// Our settings, with `claudeDelegate` merged in. Without a `delegate` key all of it applies, and otherwise only
    /// its model. That model is always for Claude Code only.
    fn migrated(&self) -> Value {
        let mut legacy = self.get(LEGACY_KEY).and_then(Value::as_object).cloned().unwrap_or_default();
        let model = legacy.shift_remove("model");
        legacy.shift_remove("defaultHarness");
        let mut ours = self.get(KEY).cloned().unwrap_or(legacy.into());
        if let Some(model) = model
            && let Some(Value::Object(claude)) = ["harnesses", "claude"]
                .into_iter()
                .try_fold(&mut ours, |inner, key| Some(inner.as_object_mut()?.entry(key).or_insert(json!({}))))
        {
            claude.entry("model").or_insert(model);
        }
        ours
    }
}

/// For a top-level key that is meant for us, such as `Delegate` or `delegate.maxBudgetUsd`: its place below ours.
fn meant_path(key: &str) -> Option<Vec<&str>> {
    let parts: Vec<_> = key.split('.').map(str::trim).collect();
    match slips::plain(parts[0]).as_str() {
        _ if key == KEY || key == LEGACY_KEY => None,
        "maxbudgetusd" | "sessionbudgetusd" | "editshell" => Some(parts),
        "deputy" | "pideputy" => Some(parts[1..].into()),
        first => (strsim::damerau_levenshtein(first, KEY) <= 1).then(|| parts[1..].into()),
    }
}

/// Adds what `target` lacks. Where both have a spending cap, the lower one stays.
fn fill_in(target: &mut Value, more: Value) {
    match (target, more) {
        (Value::Object(target), Value::Object(more)) => {
            for (key, value) in more {
                let (is_cap, own) = (key.ends_with("BudgetUsd"), target.entry(key).or_insert(Value::Null));
                if is_cap && value.as_f64().zip(own.as_f64()).is_some_and(|(other, own)| other < own) {
                    *own = Value::Null;
                }
                fill_in(own, value);
            }
        }
        (target @ Value::Null, more) => *target = more,
        _ => {}
    }
}

/// Writes the `delegate` key as it applies today, and keeps all else. Tells whether the file changed.
pub fn initialize(path: &Path) -> Result<bool, String> {
    let failed = |error: std::io::Error| format!("Cannot write {}: {error}.", path.display());
    let _lock = PiLock::take(path).map_err(failed)?;
    let mut file = SettingsFile::load(path)?;
    let ours = file.migrated();
    if file.get(KEY) == Some(&ours) {
        return Ok(false);
    }
    file.0.insert(KEY.into(), ours);
    files::replace(path, format!("{:#}\n", Value::from(file.0)).as_bytes()).map(|()| true).map_err(failed)
}

/// The lock that pi itself takes on the file: a folder beside it.
struct PiLock(PathBuf);

impl PiLock {
    fn take(path: &Path) -> std::io::Result<Self> {
        let lock = path.with_extension("json.lock");
        path.parent().map_or(Ok(()), files::create_folder)?;
        match std::fs::create_dir(&lock) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Err(std::io::Error::other(format!(
                "another program is writing it. Try again, or if none is, remove {}",
                lock.display()
            ))),
            made => made.map(|()| Self(lock)),
        }
    }
}

impl Drop for PiLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}
