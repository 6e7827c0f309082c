//! Why a request was turned down before any run started.

use serde::Serialize;

use super::limits::TASK_BYTES;

/// Programs see these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RefusalKind {
    /// The request itself is wrong.
    Invalid,
    Limit,
    Consent,
    /// The request is fine, but something that it needs is missing or in use.
    Unavailable,
    Cancelled,
}

/// `message` says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

impl Refusal {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Invalid, message: message.into() }
    }

    pub fn over_limit(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Limit, message: message.into() }
    }

    pub fn no_consent(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Consent, message: message.into() }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Unavailable, message: message.into() }
    }

    pub fn cancelled() -> Self {
        Self { kind: RefusalKind::Cancelled, message: "Cancelled before anything was started.".into() }
    }

    /// The same refusal, with its message in other words.
    pub fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { kind: self.kind, message: reword(self.message) }
    }

    pub fn read_parameters<T: serde::de::DeserializeOwned>(params: &serde_json::Value) -> Result<T, Self> {
        serde_path_to_error::deserialize(params)
            .map_err(|error| Self::invalid(format!("The parameters are not valid: {error}.")))
    }

    /// Checks a task or a message, which `noun` names.
    pub fn check_prompt(noun: &str, text: &str) -> Result<(), Self> {
        if text.trim().is_empty() {
            return Err(Self::invalid(format!("The {noun} is empty. Say what the agent should do.")));
        }
        if text.len() > TASK_BYTES {
            return Err(Self::over_limit(format!(
                "The {noun} is {} bytes, over the limit of {} MB. Put the material in a file and name the file.",
                text.len(),
                TASK_BYTES / 1_000_000
            )));
        }
        Ok(())
    }
}
