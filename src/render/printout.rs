//! A command's reply where there is no UI.

use serde::{Deserialize, Serialize};
use serde_json::json;
use ts_rs::TS;

use super::reply::{Reply, ReplyKind};
use super::result::in_shell_words;

/// What pi itself writes to stdout.
#[derive(Clone, Copy, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum OutputMode {
    Text,
    Json,
}

#[derive(Default, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Printout {
    stdout: Option<String>,
    stderr: Option<String>,
    exit_code: Option<u8>,
}

impl Printout {
    pub fn saying(text: &str) -> Self {
        Self { stdout: Some(text.to_owned()), ..Self::default() }
    }

    /// For the program `pi-deputy`, whose reader is a person or a script, and has no slash commands.
    pub fn for_a_shell(reply: &Reply) -> Self {
        let text = match &reply.kind {
            _ if reply.is_for_script => reply.text.clone(),
            ReplyKind::Result { view } => view.for_a_shell().to_string(),
            ReplyKind::Diff { .. } => reply.text.clone(),
            _ => in_shell_words(&reply.text),
        };
        let printout = Self::of(&Reply { text, ..reply.clone() }, OutputMode::Text);
        Self { exit_code: matches!(reply.kind, ReplyKind::Refusal).then_some(2).or(printout.exit_code), ..printout }
    }

    pub fn of(reply: &Reply, mode: OutputMode) -> Self {
        let Reply { text, is_error, details, kind, .. } = reply;
        let has_failed = *is_error || reply.view().is_some_and(|view| !view.is_ok);
        let silent = Self { exit_code: has_failed.then_some(1), ..Self::default() };
        let line = match (kind, mode) {
            _ if reply.is_for_script => {
                let mut facts = details.as_object().cloned().unwrap_or_default();
                facts.shift_remove("deputy");
                facts.extend([("text".into(), json!(text)), ("isError".into(), json!(is_error))]);
                json!(facts).to_string()
            }
            (ReplyKind::Refusal, _) => return Self { stderr: Some(text.clone()), ..silent },
            (_, OutputMode::Text) => text.clone(),
            // It is among pi's own events.
            (ReplyKind::Result { .. }, OutputMode::Json) => return silent,
            (_, OutputMode::Json) => {
                json!({"type": "deputy-shown", "text": text, "isError": is_error, "details": details}).to_string()
            }
        };
        Self { stdout: Some(line), ..silent }
    }
}
