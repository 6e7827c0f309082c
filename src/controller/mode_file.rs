//! `.pi/split-mode.json`: whether new sessions start as the controller, and the settings of the summaries.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::pretty;
use super::project::{MODE_FILE, unwritable};
use crate::harness;
use crate::run::{Refusal, thinking_level};
use crate::store::files;

const INTERVAL_SECONDS: std::ops::RangeInclusive<u64> = 1..=86_400;

pub struct ModeFile(Map<String, Value>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SummarySettings {
    pub enabled: bool,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub interval_seconds: Option<u64>,
    pub reasoning: Option<String>,
}

impl SummarySettings {
    /// With its reasoning level filled in. The error is a sentence.
    pub fn checked(self) -> Result<Self, String> {
        let reasoning =
            thinking_level(self.reasoning.as_deref()).map_err(|refusal| refusal.message)?.or(Some("off".into()));
        if self.interval_seconds.is_some_and(|seconds| !INTERVAL_SECONDS.contains(&seconds)) {
            return Err(format!("The interval must be 1 to {} seconds.", INTERVAL_SECONDS.end()));
        }
        if self.enabled && (self.provider.is_none() || self.model.is_none() || self.interval_seconds.is_none()) {
            return Err("Summaries need a model and an interval: /split summary on provider/model 30".into());
        }
        Ok(Self { reasoning, ..self })
    }

    pub fn full_model(&self) -> String {
        format!("{}/{}", self.provider.as_deref().unwrap_or_default(), self.model.as_deref().unwrap_or_default())
    }
}

/// People put quotes around a number or a `true`.
fn unquoted(value: &Value) -> Value {
    value.as_str().and_then(|text| text.to_lowercase().parse().ok()).unwrap_or_else(|| value.clone())
}

impl ModeFile {
    /// A missing file is an empty one.
    pub fn load(project: &Path) -> Result<Self, Refusal> {
        harness::read_json_config(&project.join(MODE_FILE)).map(Self).map_err(Refusal::unavailable)
    }

    pub fn is_enabled(&self) -> bool {
        self.0.get("enabled").is_some_and(|enabled| unquoted(enabled) == true)
    }

    /// As written, and not yet checked.
    pub fn summary(&self) -> Result<SummarySettings, String> {
        let written = self.0.get("summary").filter(|summary| !summary.is_null());
        written.map_or(Ok(SummarySettings::default()), |summary| {
            let mut summary = summary.clone();
            for (_, value) in summary
                .as_object_mut()
                .into_iter()
                .flatten()
                .filter(|(key, _)| ["enabled", "intervalSeconds"].contains(&key.as_str()))
            {
                *value = unquoted(value);
            }
            serde_path_to_error::deserialize(&summary)
                .map_err(|error| format!("`summary` in {MODE_FILE} is not valid: {error}."))
        })
    }

    /// Its other keys stay. A link in its place is replaced, since a repository could aim it at any file.
    pub fn set(mut self, project: &Path, key: &str, value: Value) -> Result<(), Refusal> {
        if self.0.insert(key.to_owned(), value.clone()) == Some(value) {
            return Ok(());
        }
        let path = project.join(MODE_FILE);
        let write = if path.is_symlink() { files::write_atomically } else { files::replace };
        pretty(&self.0).and_then(|json| write(&path, &json)).map_err(|error| unwritable(&path, error))
    }
}
