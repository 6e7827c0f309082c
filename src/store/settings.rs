//! The `delegate` key of the user's global `settings.json`, read afresh for each request.
//!
//! A wrong value is left out and named in a warning; the other values still apply.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use super::files;
use crate::run::{ShellPolicy, limits};

const SETTINGS_FILE_BYTES: usize = 16_000_000;

/// What can be set for all harnesses, and for one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HarnessSettings {
    pub model: Option<String>,
    pub timeout_ms: Option<u64>,
    pub max_budget_usd: Option<f64>,
    pub edit_shell: Option<ShellPolicy>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    pub default_harness: Option<String>,
    pub default_mode: Option<String>,
    max_concurrent: Option<usize>,
    shared: HarnessSettings,
    harnesses: BTreeMap<String, HarnessSettings>,
    pub excluded_extensions: Vec<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    /// Fails on a file that cannot be understood, because its caps would silently stop applying.
    pub fn load(path: &Path) -> Result<Self, String> {
        match files::read_text(path, SETTINGS_FILE_BYTES) {
            Ok(text) => Self::parse(&text).map_err(|error| error.to_string()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|cause| format!("Cannot read {}: {cause}. Mend that file and try again.", path.display()))
    }

    fn parse(text: &str) -> serde_json::Result<Self> {
        let mut file: Map<String, Value> =
            if text.trim().is_empty() { Map::new() } else { serde_json::from_str(text)? };
        let mut warnings = Vec::new();
        let mut root = Section::new("delegate".into(), file.remove("delegate"), &mut warnings);
        let mut settings = Self {
            default_harness: root.read("defaultHarness", "a name", name),
            default_mode: root.read("defaultMode", "a name", name),
            max_concurrent: root.read("maxConcurrent", "a whole number (0 for no limit)", |value| {
                whole_number(value.get("global").unwrap_or(value)).map(|limit| limit as usize)
            }),
            shared: root.harness_settings(),
            ..Self::default()
        };
        let mut harnesses = root.section("harnesses");
        for harness in harnesses.fields.keys().cloned().collect::<Vec<_>>() {
            settings.harnesses.insert(harness.to_lowercase(), harnesses.section(&harness).harness_settings());
        }
        drop(harnesses);
        let excluded = root.section("subagents").read("excludeExtensions", "a list of names", names);
        drop(root);
        Ok(Self { excluded_extensions: excluded.unwrap_or_default(), warnings, ..settings })
    }

    pub fn for_harness(&self, harness: &str) -> HarnessSettings {
        let own = self.harnesses.get(harness).cloned().unwrap_or_default();
        HarnessSettings {
            model: own.model.or_else(|| self.shared.model.clone()),
            timeout_ms: own.timeout_ms.or(self.shared.timeout_ms),
            max_budget_usd: own.max_budget_usd.or(self.shared.max_budget_usd),
            edit_shell: own.edit_shell.or(self.shared.edit_shell),
        }
    }

    /// `None` means no limit.
    pub fn harness_runs_at_once(&self) -> Option<usize> {
        Some(self.max_concurrent.unwrap_or(limits::HARNESS_RUNS_AT_ONCE)).filter(|limit| *limit > 0)
    }

    pub fn harness_names(&self) -> impl Iterator<Item = &str> {
        self.harnesses.keys().map(String::as_str)
    }
}

/// One JSON object being read. Keys that are still there when it is dropped are unknown.
struct Section<'a> {
    path: String,
    fields: Map<String, Value>,
    warnings: &'a mut Vec<String>,
}

impl<'a> Section<'a> {
    fn new(path: String, value: Option<Value>, warnings: &'a mut Vec<String>) -> Self {
        let fields = match value {
            Some(Value::Object(fields)) => fields,
            None | Some(Value::Null) => Map::new(),
            Some(other) => {
                warnings.push(format!("The setting {path} was ignored: {other} is not an object."));
                Map::new()
            }
        };
        Self { path, fields, warnings }
    }

    fn section(&mut self, key: &str) -> Section<'_> {
        Section::new(format!("{}.{key}", self.path), self.fields.shift_remove(key), self.warnings)
    }

    fn read<T>(&mut self, key: &str, expected: &str, convert: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let value = self.fields.shift_remove(key).filter(|value| !value.is_null())?;
        let converted = convert(&value);
        if converted.is_none() {
            self.warnings.push(format!("The setting {}.{key} was ignored: {value} is not {expected}.", self.path));
        }
        converted
    }

    fn harness_settings(&mut self) -> HarnessSettings {
        HarnessSettings {
            model: self.read("model", "a model name", name),
            timeout_ms: self.read("timeoutMs", "a whole number above 0", |v| whole_number(v).filter(|ms| *ms > 0)),
            max_budget_usd: self.read("maxBudgetUsd", "a number above 0", |v| number(v).filter(|usd| *usd > 0.0)),
            edit_shell: self.read("editShell", "ask, allow or deny", |v| match name(v)?.to_lowercase().as_str() {
                "ask" => Some(ShellPolicy::Ask),
                "allow" => Some(ShellPolicy::Allow),
                "deny" => Some(ShellPolicy::Deny),
                _ => None,
            }),
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let unknown =
            self.fields.keys().map(|key| format!("The setting {}.{key} is unknown and was ignored.", self.path));
        self.warnings.extend(unknown);
    }
}

fn name(value: &Value) -> Option<String> {
    Some(value.as_str()?.trim().to_owned()).filter(|name| !name.is_empty())
}

fn names(value: &Value) -> Option<Vec<String>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(name).collect()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

fn whole_number(value: &Value) -> Option<u64> {
    number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harness_overrides_the_shared_values() {
        let text = r#"{"delegate":{"model":"a","maxBudgetUsd":"2.5","maxConcurrent":0,
            "harnesses":{"Codex":{"model":"b","editShell":"Deny"}}}}"#;
        let settings = Settings::parse(text).unwrap();
        let codex = HarnessSettings {
            model: Some("b".into()),
            timeout_ms: None,
            max_budget_usd: Some(2.5),
            edit_shell: Some(ShellPolicy::Deny),
        };
        assert_eq!(settings.for_harness("codex"), codex);
        assert_eq!(settings.for_harness("claude").model.as_deref(), Some("a"));
        assert_eq!((settings.harness_runs_at_once(), settings.warnings), (None, vec![]));
    }

    #[test]
    fn wrong_values_and_keys_are_named_and_the_rest_applies() {
        let text = r#"{"delegate":{"timeoutMs":-1,"defaultMode":"ask","harnesses":{"claude":{"modle":"x"}}}}"#;
        let settings = Settings::parse(text).unwrap();
        assert_eq!(settings.default_mode.as_deref(), Some("ask"));
        assert_eq!(
            settings.warnings,
            [
                "The setting delegate.timeoutMs was ignored: -1 is not a whole number above 0.",
                "The setting delegate.harnesses.claude.modle is unknown and was ignored."
            ]
        );
    }

    #[test]
    fn a_broken_file_is_an_error_with_its_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("settings.json");
        assert_eq!(Settings::load(&path), Ok(Settings::default()));
        std::fs::write(&path, "{\n\"delegate\": {,}}").unwrap();
        assert!(Settings::load(&path).unwrap_err().contains("line 2"));
    }
}
