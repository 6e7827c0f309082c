//! Amp's `--stream-json`. It is Claude Code's format without deltas, cost, or any input after the prompt.

use serde_json::Value;

use super::json::{self, text};
use super::{ClaudeStream, Dialect, Effects, wrong_session};
use crate::run::{Ending, Event};

pub struct AmpStream {
    stream: ClaudeStream,
    resume: Option<String>,
    /// `None` if the tier allows every tool.
    allowed_tools: Option<Vec<&'static str>>,
}

impl AmpStream {
    pub fn new(resume: Option<String>, allowed_tools: Option<Vec<&'static str>>) -> Self {
        Self { stream: ClaudeStream::new(resume.as_deref()), resume, allowed_tools }
    }

    /// Fails a run in the wrong session or with tools outside its tier. Only `init` shows if Amp took our settings.
    fn check_init(&self, init: &Value) -> Option<Ending> {
        let id = text(&init["session_id"]);
        if let Some(wanted) = self.resume.as_deref().filter(|wanted| *wanted != id) {
            return Some(wrong_session("Amp", wanted, id));
        }
        let allowed = self.allowed_tools.as_ref()?;
        let extra: Vec<_> = json::items(&init["tools"]).map(text).filter(|tool| !allowed.contains(tool)).collect();
        let stopped =
            || Ending::error(format!("Amp was stopped, because it has tools outside the tier: {}.", extra.join(", ")));
        (!extra.is_empty()).then(stopped)
    }
}

impl Dialect for AmpStream {
    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        let event: Value = serde_json::from_str(line)?;
        if let Some(fault) = (event["subtype"] == "init").then(|| self.check_init(&event)).flatten() {
            out.abandon(fault);
            return Ok(());
        }
        let denials = json::items(&event["permission_denials"]).filter_map(Value::as_str);
        out.events.extend(denials.map(|call| Event::Denied(call.to_owned())));
        self.stream.line(line, out)
    }
}
