//! `opencode run --format json`: whole blocks, each tool once it has ended, and no closing event.

use serde_json::Value;

use super::json::{self, count, text};
use super::{Dialect, Effects, refused_access, trouble, wrong_session};
use crate::run::{Ending, Event, Tokens, Usage};

#[derive(Default)]
pub struct OpenCodeRun {
    resume: Option<String>,
    /// The model that was asked for, since stdout never names one.
    model: Option<String>,
    has_started: bool,
    is_in_step: bool,
    /// How the run would have ended if nothing more came.
    ending: Option<Ending>,
    /// The note to add when a shell command is denied. This transport cannot ask for permission.
    shell_denial: Option<&'static str>,
}

/// Whether a tool's error says that a permission rule refused it.
pub fn is_opencode_denial(error: &str) -> bool {
    ["The user has specified a rule", "The user rejected permission", "Model tried to call unavailable tool"]
        .iter()
        .any(|start| error.starts_with(start))
}

/// Only OpenCode's log tells of a retry, and not how long it waits. After a usage limit that can be days.
pub fn opencode_retry(log_line: &str, out: &mut Effects) {
    let is_failed_request = log_line.contains(r#" message="stream error" "#) && log_line.contains(" small=false ");
    let Some((_, error)) = log_line.split_once(" error.error=").filter(|_| is_failed_request) else { return };
    let words = error.trim_matches('"').trim_start_matches("AI_APICallError: ");
    out.retry_in_log(words, None);
    // A sub-agent works in silence, so nothing would show that its retry has succeeded.
    out.backs_off &= !log_line.contains(" mode=subagent ");
}

impl OpenCodeRun {
    pub fn new(resume: Option<String>, model: Option<String>, shell_denial: Option<&'static str>) -> Self {
        Self { resume, model, shell_denial, ..Self::default() }
    }

    fn tool(&self, part: &Value, out: &mut Effects) {
        let (id, state) = (text(&part["callID"]).to_owned(), &part["state"]);
        let (mut call, error) = (json::tool_call_in(text(&part["tool"]), &state["input"]), text(&state["error"]));
        call.files.extend(json::items(&state["metadata"]["files"]).map(|file| text(&file["filePath"]).to_owned()));
        out.events.push(Event::ToolStarted { id: id.clone(), call: call.clone() });
        if is_opencode_denial(error) {
            out.events.push(Event::Denied(call.to_string()));
            out.events.extend(self.shell_denial.filter(|_| call.name == "bash").map(|why| Event::Note(why.into())));
        } else if call.name == "task" {
            // A sub-agent's cost appears nowhere.
            out.events.push(Event::Unmetered);
        }
        let ok = state["status"] == "completed" && count(&state["metadata"]["exit"]) == 0;
        let output = state["output"].as_str().unwrap_or(error);
        if call.name == "bash" || !ok {
            out.events.extend(refused_access::in_output(&id, output));
        }
        out.events.push(Event::ToolEnded { id, ok, output: json::shortened(output) });
    }

    fn step(&mut self, part: &Value, out: &mut Effects) {
        self.is_in_step = false;
        let counts = &part["tokens"];
        let tokens = Tokens {
            input: count(&counts["input"]),
            output: count(&counts["output"]).saturating_add(count(&counts["reasoning"])),
            cache_read: count(&counts["cache"]["read"]),
            cache_write: count(&counts["cache"]["write"]),
        };
        // OpenCode gives a model without a price the cost 0.
        let usd = part["cost"].as_f64().filter(|usd| *usd > 0.0);
        out.events.push(Event::Usage(Usage { model: self.model.clone(), tokens, usd, turns: 1 }));
        self.ending = match text(&part["reason"]) {
            "tool-calls" => None,
            "stop" => Some(Ending::Completed),
            "length" => Some(Ending::cut_off()),
            other => Some(Ending::error(format!("The model stopped for the reason {other:?}."))),
        };
    }
}

impl Dialect for OpenCodeRun {
    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        let event: Value = serde_json::from_str(line)?;
        if let Some(id) = event["sessionID"].as_str().filter(|_| !self.has_started) {
            self.has_started = true;
            match self.resume.as_deref().filter(|wanted| *wanted != id) {
                Some(wanted) => out.abandon(wrong_session("OpenCode", wanted, id)),
                None => out.events.push(Event::SessionStarted { id: id.to_owned(), model: self.model.clone() }),
            }
        }
        let part = &event["part"];
        match text(&event["type"]) {
            "step_start" => {
                self.ending = None;
                if std::mem::replace(&mut self.is_in_step, true) {
                    out.events.extend(trouble::retrying("after", "the connection broke"));
                }
            }
            // OpenCode's own message after a compaction. What came before it was the summary.
            "text" if part["synthetic"] == true => {
                self.ending = None;
                out.events.extend((part["metadata"]["compaction_continue"] == true).then_some(Event::AnswerWithdrawn));
            }
            "text" => out.events.extend([Event::Text(text(&part["text"]).to_owned()), Event::TextEnded]),
            "reasoning" => out.events.extend([Event::Thinking(text(&part["text"]).to_owned()), Event::TextEnded]),
            "tool_use" => self.tool(part, out),
            "step_finish" => self.step(part, out),
            "error" => {
                let (name, data) = (text(&event["error"]["name"]), &event["error"]["data"]);
                let status = data["statusCode"].as_u64().map(|status| format!(" {status}")).unwrap_or_default();
                let hint =
                    if name == "UnknownError" { " Check the model, which OpenCode names as provider/id." } else { "" };
                self.is_in_step = false;
                let words = format!("{name}{status}: {}", text(&data["message"]));
                out.events.push(Event::RequestFailed(trouble::in_words(&words)));
                self.ending = Some(Ending::error(words + hint));
            }
            unknown => tracing::debug!(unknown, "ignored an event"),
        }
        Ok(())
    }

    fn stderr_line(&mut self, line: &str, out: &mut Effects) {
        opencode_retry(line, out);
        // OpenCode would continue with its `build` agent, which may do anything.
        if line.contains("Falling back to default agent") {
            out.abandon(Ending::error(format!("OpenCode did not take the agent that it was given: {line}")));
        }
    }

    fn close(&mut self, out: &mut Effects) {
        out.events.extend(self.ending.take().map(Event::Ended));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_main_agents_rate_limit_counts_as_a_wait() {
        for (mode, backs_off) in [("primary", true), ("subagent", false)] {
            let mut out = Effects::default();
            let line =
                format!(r#"x message="stream error" small=false mode={mode} error.error="Rate limit exceeded.""#);
            opencode_retry(&line, &mut out);
            assert_eq!((out.backs_off, out.events.is_empty()), (backs_off, false));
        }
    }
}
