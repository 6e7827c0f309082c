//! The events of a pi session, in the shape that pi's SDK and its JSON mode share.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{self, Str};
use super::{refused_access, trouble};
use crate::run::{Action, Ending, Event, FailureKind, PermissionRequest, Reset, Tokens, Trouble, Usage};

/// Starts the output of a call that an agent's guards blocked.
pub const GUARD_DENIAL: &str = "Blocked by the controller's guards:";

/// Those of pi's tools that change nothing.
pub const READING_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];
/// pi's own, and those of common extensions.
pub const SHELL_TOOLS: [&str; 5] = ["bash", "powershell", "exec_command", "shell_command", "write_stdin"];

#[derive(Default)]
pub struct PiEvents {
    pub has_prompt: bool,
    streamed_text: bool,
    last_answer: Option<Ending>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line<'a> {
    #[serde(borrow)]
    assistant_message_event: Option<Delta<'a>>,
    #[serde(borrow)]
    message: Message<'a>,
    #[serde(borrow, alias = "entry")]
    result: Message<'a>,
    tool_call_id: String,
    tool_name: String,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    is_error: bool,
    attempt: u32,
    max_attempts: u32,
    error_message: String,
    aborted: bool,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    #[serde(default)]
    delta: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Message<'a> {
    #[serde(borrow)]
    role: Str<'a>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    provider: Option<String>,
    model: Option<String>,
    usage: Option<BilledUsage>,
    #[serde(borrow)]
    stop_reason: Str<'a>,
    error_message: Option<String>,
}

#[derive(Deserialize)]
struct BilledUsage {
    #[serde(flatten)]
    tokens: Tokens,
    cost: Option<Cost>,
}

#[derive(Deserialize)]
struct Cost {
    total: f64,
}

impl Message<'_> {
    fn text(&self) -> String {
        #[derive(Deserialize)]
        struct Block {
            #[serde(default)]
            text: String,
        }
        let json = self.content.map_or("", RawValue::get);
        match serde_json::from_str::<Vec<Block>>(json) {
            Ok(blocks) => blocks.into_iter().map(|block| block.text).collect(),
            Err(_) => serde_json::from_str(json).unwrap_or_default(),
        }
    }

    fn usage(&self) -> Option<Event> {
        let billed = self.usage.as_ref()?;
        // pi gives a model without a price the cost 0.
        let usd = billed.cost.as_ref().map(|cost| cost.total).filter(|usd| *usd > 0.0);
        let model = self.provider.as_ref().zip(self.model.as_ref()).map(|(provider, id)| format!("{provider}/{id}"));
        let usage = Usage { model, tokens: billed.tokens, usd, turns: u32::from(&*self.role == "assistant") };
        (billed.tokens.total() > 0 || usd.is_some()).then_some(Event::Usage(usage))
    }
}

impl PiEvents {
    /// How the session's last answer ended.
    pub(super) fn take_ending(&mut self) -> Ending {
        self.last_answer.take().unwrap_or_else(|| Ending::error("The session ended without asking its model."))
    }

    pub fn line(&mut self, line: &str, events: &mut Vec<Event>) -> serde_json::Result<()> {
        let parsed = || serde_json::from_str::<Line>(line);
        match &*json::type_of(line)? {
            "message_update" => match parsed()?.assistant_message_event {
                Some(Delta { r#type, delta }) if &*r#type == "text_delta" => {
                    self.streamed_text = true;
                    events.push(Event::Text(delta));
                }
                Some(Delta { r#type, delta }) if &*r#type == "thinking_delta" => events.push(Event::Thinking(delta)),
                _ => {}
            },
            "message_end" => self.message(&parsed()?.message, events),
            "tool_execution_start" => {
                let line = parsed()?;
                let call = json::tool_call(line.tool_name, line.args);
                events.push(Event::ToolStarted { id: line.tool_call_id, call });
            }
            "tool_execution_end" => {
                let line = parsed()?;
                if line.tool_name == "bash" || line.is_error {
                    events.extend(refused_access::in_output(&line.tool_call_id, &line.result.text()));
                }
                let output = json::preview(line.result.content);
                events.push(Event::ToolEnded { id: line.tool_call_id, ok: !line.is_error, output });
            }
            "auto_retry_start" => {
                let line = parsed()?;
                events
                    .extend(trouble::retrying(&format!("{}/{}", line.attempt, line.max_attempts), &line.error_message));
            }
            "after_provider_response" => events.extend(refused_request(line)),
            "compaction_end" | "entry_appended" => events.extend(parsed()?.result.usage()),
            "agent_settled" => {
                events.push(Event::Ended(if parsed()?.aborted { Ending::aborted() } else { self.take_ending() }));
            }
            _ => {}
        }
        Ok(())
    }

    fn message(&mut self, message: &Message, events: &mut Vec<Event>) {
        match &*message.role {
            "user" if std::mem::replace(&mut self.has_prompt, true) => {
                events.push(Event::SteeringDelivered(message.text()))
            }
            "assistant" => {
                // A provider may deliver its answer whole, without deltas.
                if !std::mem::take(&mut self.streamed_text) {
                    events.push(Event::Text(message.text()));
                }
                let ending = match &*message.stop_reason {
                    "error" => {
                        let words = message.error_message.as_deref().unwrap_or("The provider gave no reason.");
                        events.push(Event::RequestFailed(trouble::in_words(words)));
                        Ending::error(words)
                    }
                    "aborted" => Ending::aborted(),
                    reason => {
                        events.push(Event::TextEnded);
                        if reason == "length" { Ending::cut_off() } else { Ending::Completed }
                    }
                };
                self.last_answer = Some(ending);
            }
            _ => {}
        }
        events.extend(message.usage());
    }
}

/// The shim passes on the headers of a 429, which say more than pi's message does.
pub fn refused_request(line: &str) -> Option<Event> {
    let response = serde_json::from_str::<Value>(line).ok().filter(|line| line["type"] == "after_provider_response")?;
    let number = |name: &str| response["headers"][name].as_str()?.parse::<u64>().ok();
    let trouble = match response["headers"]["anthropic-ratelimit-unified-status"] == "rejected" {
        true => {
            let reset = trouble::epoch(&number("anthropic-ratelimit-unified-reset").into()).map(Reset::At);
            Trouble { kind: FailureKind::UsageLimit, reset }
        }
        false => trouble::limit_for(Duration::from_secs(number("retry-after")?)),
    };
    Some(Event::RequestFailed(Some(trouble)))
}

/// The files that a call of one of pi's file tools, or of a common extension's `apply_patch`, would change.
pub fn files_written<'a>(tool: &str, input: &'a Value) -> Vec<&'a str> {
    const PATCH_HEADINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let named = ["path", "file_path"].into_iter().map(|key| json::text(&input[key])).filter(|name| !name.is_empty());
    let lines = json::strings(input).into_iter().flat_map(str::lines);
    let patched = lines.filter_map(|line| PATCH_HEADINGS.iter().find_map(|heading| line.trim().strip_prefix(heading)));
    match tool {
        "edit" | "write" => named.collect(),
        "apply_patch" => named.chain(patched.map(str::trim)).collect(),
        _ => Vec::new(),
    }
}

/// How a pi session's call is put to the engine's gate. `None` for a call that only reads.
/// `escapes_sandbox` means that the run's commands belong in a sandbox, and that this tool would not use it.
pub fn permission_request(id: String, name: &str, input: &Value, escapes_sandbox: bool) -> Option<PermissionRequest> {
    let mut call = json::tool_call_in(name, input);
    call.files = files_written(name, input).into_iter().map(String::from).collect();
    let takes_a_command = ["command", "commands", "cmd", "script"].iter().any(|key| !input[key].is_null());
    let action = match name {
        _ if READING_TOOLS.contains(&name) => return None,
        _ if escapes_sandbox && (SHELL_TOOLS.contains(&name) || takes_a_command) => Action::ForeignShell,
        "write" | "edit" => Action::Write,
        "bash" | "powershell" => Action::Shell,
        _ => Action::Other,
    };
    // A person approves this, so it is never shortened.
    match (name, action) {
        ("bash" | "powershell", _) => call.target = json::text(&input["command"]).to_owned(),
        (_, Action::Write) => {}
        _ => call.target = input.to_string(),
    }
    Some(PermissionRequest { id, action, call })
}

/// Whether a failed call's output says that the session lacks the tool, or that its own rules refused the call.
pub fn is_refusal(tool: &str, output: &str) -> bool {
    output.starts_with(&format!("Tool {tool} not found"))
        || output.contains("is blocked by user policy")
        || output.starts_with(GUARD_DENIAL)
}
