//! `codex exec --json`, joined with the session log ("rollout") that Codex writes as it goes.
//!
//! Stdout names no model and gives usage once, summed over all resumes, and not at all after a failure. The log has
//! each request's model and tokens, so usage comes from there, and from stdout only when the log gave none.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{self, Str};
use super::refused_access::blocked_by_sandbox;
use super::{Dialect, Effects, trouble, wrong_session};
use crate::run::{Ending, Event, Quota, Tokens, ToolCall, Usage};

pub(super) const RECONNECTING: &str = "Reconnecting... ";

#[derive(Default)]
pub struct CodexExec {
    resume: Option<String>,
    open_items: HashSet<String>,
    model: Option<String>,
    log_gave_usage: bool,
    turn_total: Option<Tokens>,
    /// The turns that have begun in the logs and not ended: the run's own, and its helper agents'.
    open_turns: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    r#type: String,
    thread_id: String,
    message: String,
    error: Option<Failure>,
    usage: Option<Counts>,
    #[serde(borrow)]
    item: Item<'a>,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item<'a> {
    id: String,
    #[serde(borrow)]
    r#type: Str<'a>,
    #[serde(alias = "message")]
    text: String,
    #[serde(alias = "query", alias = "tool")]
    command: String,
    #[serde(borrow)]
    aggregated_output: Option<&'a RawValue>,
    changes: Vec<Change>,
    error: Option<Failure>,
    #[serde(borrow)]
    status: Str<'a>,
}

#[derive(Deserialize)]
struct Change {
    path: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Counts {
    #[serde(alias = "inputTokens")]
    input_tokens: u64,
    #[serde(alias = "cachedInputTokens")]
    cached_input_tokens: u64,
    #[serde(alias = "cacheWriteInputTokens")]
    cache_write_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    output_tokens: u64,
}

impl From<Counts> for Tokens {
    fn from(counts: Counts) -> Self {
        let (cache_read, cache_write) = (counts.cached_input_tokens, counts.cache_write_input_tokens);
        // Codex's input includes both kinds of cached tokens, as its output includes reasoning.
        let input = counts.input_tokens.saturating_sub(cache_read).saturating_sub(cache_write);
        Self { input, output: counts.output_tokens, cache_read, cache_write }
    }
}

#[derive(Deserialize)]
struct LogLine<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    payload: LogPayload,
}

#[derive(Deserialize)]
struct LogPayload {
    thread_id: Option<String>,
    session_id: Option<String>,
    model: Option<String>,
    usage: Option<Counts>,
    model_context_window: Option<u64>,
    r#type: Option<String>,
    #[serde(default)]
    rate_limits: Value,
}

impl CodexExec {
    pub fn new(resume: Option<String>) -> Self {
        Self { resume, ..Self::default() }
    }

    fn thread_started(&mut self, id: String, out: &mut Effects) {
        match &self.resume {
            Some(wanted) if !wanted.eq_ignore_ascii_case(&id) => out.abandon(wrong_session("Codex", wanted, &id)),
            _ => out.events.push(Event::SessionStarted { id, model: None }),
        }
    }

    fn item(&mut self, line: Line, out: &mut Effects) {
        let (item, completed) = (line.item, line.r#type == "item.completed");
        let files: Vec<_> = item.changes.into_iter().map(|change| change.path).collect();
        let (name, target) = match &*item.r#type {
            "agent_message" if completed => return out.events.extend([Event::Text(item.text), Event::TextEnded]),
            "reasoning" if completed => return out.events.extend([Event::Thinking(item.text), Event::TextEnded]),
            "error" if completed => return out.events.push(Event::Note(format!("Codex warned: {}", item.text))),
            "command_execution" => ("Shell", typed_command(&item.command).to_owned()),
            "file_change" => ("Edit", files.join(", ")),
            "web_search" => ("Search", item.command),
            "mcp_tool_call" => ("MCP", item.command),
            "collab_tool_call" => ("Agent", item.command),
            _ => return,
        };
        let call = ToolCall { name: name.into(), target, files };
        if self.open_items.insert(item.id.clone()) {
            out.events.push(Event::ToolStarted { id: item.id.clone(), call: call.clone() });
        }
        if completed {
            self.open_items.remove(&item.id);
            let output = item.aggregated_output.and_then(|raw| serde_json::from_str(raw.get()).ok());
            let output: String = output.or(item.error.map(|error| error.message)).unwrap_or_default();
            end_call(item.id, &call, &item.status, &output, out);
        }
    }
}

impl Dialect for CodexExec {
    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        let parsed = || serde_json::from_str::<Line>(line);
        match &*json::type_of(line)? {
            "thread.started" => self.thread_started(parsed()?.thread_id, out),
            "item.started" | "item.completed" => self.item(parsed()?, out),
            // Any other error is repeated by `turn.failed`.
            "error" => {
                let message = parsed()?.message;
                if let Some((attempt, words)) = message.strip_prefix(RECONNECTING).and_then(|rest| rest.split_once(' '))
                {
                    retrying(attempt, words, out);
                }
            }
            "turn.completed" => {
                self.turn_total = parsed()?.usage.map(Tokens::from);
                out.events.push(Event::Ended(Ending::Completed));
            }
            "turn.failed" => {
                let words = parsed()?.error.map(|error| error.message).unwrap_or_default();
                out.end_with(failure(&words), &words);
            }
            unknown => tracing::debug!(unknown, "ignored an event"),
        }
        Ok(())
    }

    fn stderr_line(&mut self, line: &str, out: &mut Effects) {
        out.events.extend(rejected_patch(line));
    }

    fn log_line(&mut self, line: &str, out: &mut Effects) {
        let Ok(LogLine { r#type, payload }) = serde_json::from_str(line) else { return };
        out.events.extend(quotas(&payload.rate_limits));
        match payload.r#type.as_deref() {
            Some("task_started") => self.open_turns += 1,
            Some("task_complete") => self.open_turns -= 1,
            _ => {}
        }
        match (&*r#type, payload.usage) {
            ("turn_context", _) => self.model = payload.model,
            ("token_usage_record", Some(counts)) => {
                self.log_gave_usage = true;
                out.events.push(Event::Usage(Usage {
                    model: payload.model.or_else(|| self.model.clone()),
                    tokens: counts.into(),
                    usd: None,
                    turns: u32::from(payload.thread_id == payload.session_id),
                }));
            }
            _ => out.events.extend(payload.model_context_window.map(Event::ContextWindow)),
        }
    }

    fn close(&mut self, out: &mut Effects) {
        if self.turn_total.is_some() {
            helpers_cut_short(self.open_turns.try_into().unwrap_or(0), out);
        }
        match self.turn_total.filter(|_| !self.log_gave_usage) {
            Some(tokens) if self.resume.is_none() => {
                out.events.push(Event::Usage(Usage { model: self.model.clone(), tokens, usd: None, turns: 0 }));
            }
            Some(_) => {
                out.events.push(Event::Note("Codex's session log was not found, so the spend is unknown.".into()))
            }
            None => {}
        }
    }
}

pub(super) fn end_call(id: String, call: &ToolCall, status: &str, output: &str, out: &mut Effects) {
    let is_refused =
        call.name == "MCP" && ["approval", "rejected", "cancelled"].iter().any(|sign| output.contains(sign));
    let is_denied = status == "declined" || status == "failed" && (is_refused || blocked_by_sandbox(output));
    out.events.extend(is_denied.then(|| Event::Denied(call.to_string())));
    out.events.push(Event::ToolEnded {
        id,
        ok: !matches!(status, "failed" | "declined"),
        output: json::shortened(output),
    });
}

/// Codex has reported the broken response's whole messages, and the next response says them again.
pub(super) fn retrying(attempt: &str, words: &str, out: &mut Effects) {
    out.events.push(Event::ResponseDropped);
    out.events.extend(trouble::retrying(attempt, words));
}

pub(super) fn helpers_cut_short(count: usize, out: &mut Effects) {
    if count > 0 {
        let helpers = crate::run::text::count(count, "helper agent");
        let note = format!("Codex answered without waiting for {helpers}, whose work was cut short.");
        out.events.extend([Event::Note(note), Event::Unmetered]);
    }
}

/// The server and the log have the same fields, spelled differently.
pub(super) fn quotas(limits: &Value) -> Option<Event> {
    #[derive(Deserialize)]
    struct Window {
        #[serde(alias = "usedPercent")]
        used_percent: f64,
        #[serde(alias = "windowDurationMins")]
        window_minutes: Option<usize>,
        #[serde(alias = "resetsAt", default)]
        resets_at: Value,
    }
    let quota = |name: &str| {
        let Window { used_percent, window_minutes, resets_at } = Window::deserialize(&limits[name]).ok()?;
        let window = match window_minutes.map(|minutes| minutes / 60) {
            None | Some(0) => name.to_owned(),
            Some(hours @ ..48) => crate::run::text::count(hours, "hour"),
            Some(hours) => crate::run::text::count(hours / 24, "day"),
        };
        Some(Quota { window, used_percent, resets_at: trouble::epoch(&resets_at) })
    };
    limits.is_object().then(|| Event::Quotas(["primary", "secondary"].into_iter().filter_map(quota).collect()))
}

pub(super) fn failure(message: &str) -> Ending {
    match message {
        "" => Ending::error("Codex failed and gave no reason."),
        _ if message.contains("max_output_tokens") => Ending::cut_off(),
        _ => Ending::error(message),
    }
}

/// Codex reports a rejected patch only on stderr.
pub(super) fn rejected_patch(stderr_line: &str) -> Option<Event> {
    stderr_line.split_once("patch rejected: ").map(|(_, reason)| Event::Denied(format!("Edit: {reason}")))
}

/// Removes the shell that Codex wraps around a command: `/bin/bash -lc 'git diff'` gives `git diff`.
pub(super) fn typed_command(command: &str) -> &str {
    let wrapped = command.split_once(" -lc ").filter(|(shell, _)| !shell.contains(' '));
    let Some((_, script)) = wrapped else { return command };
    let inside = |quote| script.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"')).unwrap_or(script)
}
