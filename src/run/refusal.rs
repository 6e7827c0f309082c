//! Why a request was turned down before any run started.

use super::limits::TASK_BYTES;

/// A stable code, and a sentence that says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    /// The request itself is wrong.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: "invalid", message: message.into() }
    }

    pub fn over_limit(message: impl Into<String>) -> Self {
        Self { code: "limit", message: message.into() }
    }

    pub fn no_consent(message: impl Into<String>) -> Self {
        Self { code: "consent", message: message.into() }
    }

    /// The request is fine, but something it needs is missing or in use.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { code: "unavailable", message: message.into() }
    }

    pub fn cancelled() -> Self {
        Self { code: "cancelled", message: "Cancelled before anything was started.".into() }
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
