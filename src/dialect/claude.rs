//! Claude Code's `stream-json`, in both directions.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{self, Str, text};
use super::refused_access::blocked_by_sandbox;
use super::{Dialect, Effects, Verdict, trouble};
use crate::run::{
    Action, Ending, Event, FailureKind, Payer, PermissionRequest, Quota, Reason, Reset, Spend, Tokens, ToolCall,
    Trouble, Usage,
};

#[derive(Default)]
pub struct ClaudeStream {
    resumed: bool,
    has_started: bool,
    /// The model as the user names it. A response may name it otherwise.
    model: String,
    /// Steering messages that Claude has not echoed.
    unread: Vec<String>,
    /// How a turn ended while a steering message was unread. It is the run's ending unless another turn follows.
    ending: Option<Ending>,
    /// The spend of the turns that have ended.
    spent: Spend,
    message_id: String,
    /// How the latest message arrived. `None` before the first.
    delivery: Option<Delivery>,
    request: Usage,
    open_calls: HashMap<String, ToolCall>,
    denied_calls: HashSet<String>,
    /// By request id: the call's id, and its input, which an approval must send back.
    open_requests: HashMap<String, (String, Value)>,
}

#[derive(PartialEq)]
enum Delivery {
    /// As deltas, which the message's `assistant` events only repeat.
    Streamed,
    Whole,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    event: Option<StreamEvent<'a>>,
    /// Nearly every line is a delta, so the fields that a delta lacks are boxed to keep this struct cheap to move.
    #[serde(borrow)]
    message: Option<Box<Message<'a>>>,
    /// Set on the output of Claude's own subagents.
    #[serde(borrow)]
    parent_tool_use_id: Option<Str<'a>>,
}

#[derive(Deserialize)]
struct StreamEvent<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    message: Option<Box<Message<'a>>>,
    usage: Option<Box<Counts>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    text: Option<Str<'a>>,
    #[serde(borrow)]
    thinking: Option<Str<'a>>,
    #[serde(borrow)]
    stop_reason: Option<Str<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    #[serde(borrow)]
    id: Str<'a>,
    #[serde(borrow)]
    model: Str<'a>,
    #[serde(borrow, deserialize_with = "json::list_or_text")]
    content: Vec<Block<'a>>,
    usage: Option<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    #[serde(borrow, alias = "thinking")]
    text: Option<&'a RawValue>,
    #[serde(alias = "tool_use_id")]
    id: String,
    name: String,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
struct Counts {
    #[serde(alias = "inputTokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "outputTokens")]
    output_tokens: Option<u64>,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u64>,
    #[serde(alias = "cacheCreationInputTokens")]
    cache_creation_input_tokens: Option<u64>,
}

impl Counts {
    fn over(self, earlier: Tokens) -> Tokens {
        Tokens {
            input: self.input_tokens.unwrap_or(earlier.input),
            output: self.output_tokens.unwrap_or(earlier.output),
            cache_read: self.cache_read_input_tokens.unwrap_or(earlier.cache_read),
            cache_write: self.cache_creation_input_tokens.unwrap_or(earlier.cache_write),
        }
    }
}

impl Dialect for ClaudeStream {
    fn open(&mut self, prompt: &str, out: &mut Effects) {
        // Without `client_composed`, Claude runs a leading `/command` and inlines each `@path`.
        out.send(&json!({"type": "user", "message": {"role": "user", "content": prompt}, "client_composed": true}));
    }

    fn steer(&mut self, message: &str, out: &mut Effects) {
        self.unread.push(message.to_owned());
        self.open(message, out);
    }

    fn close(&mut self, out: &mut Effects) {
        out.events.extend(self.ending.take().map(Event::Ended));
    }

    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        match &*json::type_of(line)? {
            "stream_event" => self.stream_event(serde_json::from_str(line)?, out),
            "assistant" => self.assistant(serde_json::from_str(line)?, out)?,
            "user" if !self.unread.is_empty() && line.contains(r#""isReplay":true"#) => {
                self.echo(&serde_json::from_str(line)?, out)
            }
            "user" => self.tool_results(serde_json::from_str(line)?, out),
            "system" => self.system(&serde_json::from_str(line)?, out),
            "control_request" => self.control_request(&serde_json::from_str(line)?, out),
            "rate_limit_event" => rate_limits(&serde_json::from_str::<Value>(line)?["rate_limit_info"], out),
            "result" => self.result(&serde_json::from_str(line)?, out),
            unknown => tracing::debug!(unknown, "ignored an event"),
        }
        Ok(())
    }

    fn answer(&mut self, request_id: &str, verdict: Verdict, out: &mut Effects) {
        let Some((call_id, input)) = self.open_requests.remove(request_id) else { return };
        let response = match verdict {
            Ok(()) => json!({"behavior": "allow", "updatedInput": input}),
            Err(reason) => {
                // The engine has recorded this denial already.
                self.denied_calls.insert(call_id);
                json!({"behavior": "deny", "message": reason})
            }
        };
        let response = json!({"subtype": "success", "request_id": request_id, "response": response});
        out.send(&json!({"type": "control_response", "response": response}));
    }

    fn interrupt(&mut self, out: &mut Effects) {
        // Unlike a signal, this is answered with a result that has the cost.
        if self.has_started {
            out.send(&json!({"type": "control_request", "request_id": "stop", "request": {"subtype": "interrupt"}}));
        }
    }
}

impl ClaudeStream {
    pub fn new(resume: Option<&str>) -> Self {
        Self { resumed: resume.is_some(), ..Self::default() }
    }

    fn echo(&mut self, event: &Value, out: &mut Effects) {
        let content = &event["message"]["content"];
        let said: String = json::items(content).map(|block| text(&block["text"])).chain([text(content)]).collect();
        for message in self.unread.extract_if(.., |message| said.contains(message.trim())) {
            self.ending = None;
            out.events.push(Event::SteeringDelivered(message));
        }
    }

    fn begin_message(&mut self, message: &Message, delivery: Delivery) {
        (self.message_id, self.delivery) = (message.id.to_string(), Some(delivery));
        let tokens = message.usage.map(|counts| counts.over(Tokens::default())).unwrap_or_default();
        let model = Some(message.model.to_string()).filter(|model| !model.is_empty());
        self.request = Usage { model, tokens, usd: None, turns: 1 };
    }

    fn stream_event(&mut self, line: Line, out: &mut Effects) {
        let (Some(event), None) = (line.event, line.parent_tool_use_id) else { return };
        match (&*event.r#type, event.delta) {
            ("content_block_delta", Some(Delta { text: Some(text), .. })) => out.text(&text),
            ("content_block_delta", Some(Delta { thinking: Some(text), .. })) => {
                out.events.push(Event::Thinking(text.into()))
            }
            ("message_start", _) => self.begin_message(&event.message.unwrap_or_default(), Delivery::Streamed),
            ("message_delta", Some(Delta { stop_reason: Some(_), .. })) => {
                if let Some(counts) = event.usage {
                    self.request.tokens = counts.over(self.request.tokens);
                }
                out.events.extend([Event::TextEnded, Event::Usage(self.request.clone())]);
            }
            _ => {}
        }
    }

    fn assistant(&mut self, line: Line, out: &mut Effects) -> serde_json::Result<()> {
        // An API error also comes as a message from this model; the result repeats it.
        let Some(message) = line.message.filter(|message| &*message.model != "<synthetic>") else { return Ok(()) };
        let is_main = line.parent_tool_use_id.is_none();
        // What was streamed of a broken response comes once more, under this prefix.
        if is_main && (message.id.is_empty() || message.id.trim_start_matches("msg_cut_") != self.message_id) {
            // Claude falls back to a request without streaming when a stream fails.
            self.begin_message(&message, Delivery::Whole);
            out.events.push(Event::Usage(self.request.clone()));
        }
        let is_new = is_main && self.delivery != Some(Delivery::Streamed);
        for block in message.content {
            let text = || block.text.map_or(Ok(String::new()), |raw| serde_json::from_str(raw.get()));
            match &*block.r#type {
                "text" if is_new => out.events.extend([Event::Text(text()?), Event::TextEnded]),
                "thinking" if is_new => out.events.push(Event::Thinking(text()?)),
                "tool_use" => {
                    let call = json::tool_call(block.name, block.input);
                    self.open_calls.insert(block.id.clone(), call.clone());
                    out.events.push(Event::ToolStarted { id: block.id, call });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn tool_results(&mut self, line: Line, out: &mut Effects) {
        let blocks = line.message.unwrap_or_default().content;
        for block in blocks.into_iter().filter(|block| &*block.r#type == "tool_result") {
            let (ok, output) = (block.is_error != Some(true), json::preview(block.content));
            // Neither a tool that the tier removed nor a blocked write is in Claude's own list of denials.
            let whole = block.content.map_or("", RawValue::get);
            if !ok && (output.contains("No such tool available") || blocked_by_sandbox(whole)) {
                self.deny_open_call(&block.id, out);
            }
            self.open_calls.remove(&block.id);
            out.events.push(Event::ToolEnded { id: block.id, ok, output });
        }
    }

    fn deny_open_call(&mut self, id: &str, out: &mut Effects) {
        if let Some(call) = self.open_calls.get(id).cloned() {
            self.deny(id, &call, out);
        }
    }

    fn deny(&mut self, id: &str, call: &ToolCall, out: &mut Effects) {
        if self.denied_calls.insert(id.to_owned()) {
            out.events.push(Event::Denied(call.to_string()));
        }
    }

    fn system(&mut self, event: &Value, out: &mut Effects) {
        match text(&event["subtype"]) {
            "init" if !std::mem::replace(&mut self.has_started, true) => {
                self.model = text(&event["model"]).to_owned();
                let (id, model) = (text(&event["session_id"]).to_owned(), event["model"].as_str().map(String::from));
                let key = event["apiKeySource"].as_str().filter(|source| *source != "none");
                out.events.push(Event::SessionStarted { id, model });
                out.events.extend(key.map(|source| Event::PaidBy(Payer::Key(source.to_owned()))));
            }
            "api_retry" => {
                let words = match event["error_status"].as_u64() {
                    Some(status) => format!("{} ({status})", text(&event["error"]).replace('_', " ")),
                    None => "no connection".to_owned(),
                };
                out.events.extend(trouble::retrying(&format!("{}/{}", event["attempt"], event["max_retries"]), &words));
            }
            "permission_denied" => self.deny_open_call(text(&event["tool_use_id"]), out),
            "model_fallback" => out.events.push(Event::Note("Claude Code fell back to another model.".into())),
            _ => {}
        }
    }

    fn control_request(&mut self, event: &Value, out: &mut Effects) {
        let (id, request) = (text(&event["request_id"]), &event["request"]);
        if request["subtype"] != "can_use_tool" {
            // Left unanswered, it would hold the run until its timeout.
            let response = json!({"subtype": "error", "request_id": id, "error": "not supported"});
            return out.send(&json!({"type": "control_response", "response": response}));
        }
        let (name, input) = (text(&request["tool_name"]), &request["input"]);
        // A person approves this, so it is never shortened.
        let (action, target) = match name {
            "Bash" | "PowerShell" | "Monitor" if input["command"].is_string() => {
                (Action::Shell, text(&input["command"]).into())
            }
            "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => {
                (Action::ProtectedWrite, json::tool_call_in(name, input).target)
            }
            _ => (Action::Other, input.to_string()),
        };
        self.open_requests.insert(id.to_owned(), (text(&request["tool_use_id"]).to_owned(), input.clone()));
        let call = ToolCall { name: name.to_owned(), target, files: Vec::new() };
        out.events.push(Event::PermissionRequested(PermissionRequest { id: id.to_owned(), action, call }));
    }

    fn result(&mut self, result: &Value, out: &mut Effects) {
        let ending = ending(result);
        // After an interrupt, the list also holds calls that were merely cancelled.
        if ending != Ending::aborted() {
            for denial in json::items(&result["permission_denials"]).filter(|denial| denial.is_object()) {
                let call = json::tool_call_in(text(&denial["tool_name"]), &denial["tool_input"]);
                self.deny(text(&denial["tool_use_id"]), &call, out);
            }
        }
        let names = [self.model.as_str(), self.request.model.as_deref().unwrap_or_default()];
        let by_name = names.into_iter().map(|name| &result["modelUsage"][name]);
        let only = result["modelUsage"]
            .as_object()
            .filter(|models| models.len() == 1)
            .and_then(|models| models.values().next());
        let window = by_name.chain(only).find_map(|usage| usage["contextWindow"].as_u64());
        out.events.extend(window.map(Event::ContextWindow));
        if let Some(turn) = self.total(result) {
            self.spent += turn;
            out.events.push(Event::Total(self.spent));
        }
        if self.delivery.is_none() && ending == Ending::Completed {
            out.events.extend([Event::Text(text(&result["result"]).to_owned()), Event::TextEnded]);
        }
        if self.unread.is_empty() || ending != Ending::Completed {
            out.end_with(ending, &format!("{} {}", result["api_error_status"], error_words(result)));
        } else {
            // Claude still takes what it has queued, and then exits.
            (self.ending, out.close_input) = (Some(ending), true);
        }
    }

    /// The turn's spend. `modelUsage` covers the whole session, so it is used only for the first turn of a new one.
    fn total(&self, result: &Value) -> Option<Spend> {
        let of_session = result["modelUsage"].as_object().filter(|_| !self.resumed && self.spent.usd.is_none());
        let by_model = result["model_usage_since_last_result"].as_object().or(of_session)?;
        let incomplete = result["terminal_reason"] == "aborted_streaming";
        let mut total = Spend { usd: Some(0.0), incomplete, ..Spend::default() };
        for usage in by_model.values() {
            total += Spend {
                tokens: Counts::deserialize(usage).ok()?.over(Tokens::default()),
                usd: Some(usage["costUSD"].as_f64()?),
                estimated: usage["costBasis"] == "unknown",
                incomplete: false,
            };
        }
        Some(total)
    }
}

fn error_words(result: &Value) -> String {
    let errors = json::items(&result["errors"]).chain([&result["result"], &result["error"]]).map(text);
    errors.filter(|error| !error.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Only a subscription has these. With extra usage switched on, a run goes on past a rejection.
fn rate_limits(info: &Value, out: &mut Effects) {
    let is_rejected = info["status"] == "rejected" && info["isUsingOverage"] != true;
    let quota = |(name, window): (&str, &Value)| {
        let used = window["utilization"].as_f64().filter(|used| *used < 1.0 || is_rejected);
        let name = name.replace("five_hour", "5 hours").replace("seven_day", "7 days").replace('_', ", ");
        Some(Quota { window: name, used_percent: 100.0 * used?, resets_at: trouble::epoch(&window["resetsAt"]) })
    };
    let mut windows = info["unifiedWindows"].as_object().cloned().unwrap_or_default();
    if let Some(name) = info["rateLimitType"].as_str().filter(|_| is_rejected || info["utilization"].is_number()) {
        let used = if is_rejected { json!(1) } else { info["utilization"].clone() };
        windows.insert(name.to_owned(), json!({"utilization": used, "resetsAt": info["resetsAt"]}));
    }
    out.events
        .push(Event::Quotas(windows.iter().map(|(name, window)| (name.as_str(), window)).filter_map(quota).collect()));
    if is_rejected {
        let reset = trouble::epoch(&info["resetsAt"]).map(Reset::At);
        out.events.push(Event::RequestFailed(Some(Trouble { kind: FailureKind::UsageLimit, reset })));
    }
}

/// `subtype` is `success` even after an API error, and the exit code is 0 even after an interrupt.
fn ending(result: &Value) -> Ending {
    if result["is_error"] != true {
        return match text(&result["stop_reason"]) {
            "max_tokens" => Ending::cut_off(),
            "refusal" => Ending::error("The model refused the task."),
            _ => Ending::Completed,
        };
    }
    // In pi, `/login` is pi's own command.
    let message = error_words(result).replace(" · Please run /login", "").replace("Please run /login · ", "");
    match text(&result["terminal_reason"]) {
        "budget_exhausted" => Ending::Failed(Reason::BudgetExceeded, format!("The budget ran out. {message}")),
        reason if reason.starts_with("aborted") => Ending::aborted(),
        _ if message.contains("output token maximum") => Ending::cut_off(),
        _ if message.is_empty() => Ending::error(format!("The run failed: {}.", text(&result["subtype"]))),
        _ => Ending::error(message),
    }
}
