//! The RPC mode that pi and its fork omp share: commands in, and a session's events out.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::json::{self, text};
use super::pi::PiEvents;
use super::{Dialect, Effects, Stage, Verdict, Wait, wrong_session};
use crate::run::text::head;
use crate::run::{Action, Ending, Event, PermissionRequest, ToolCall};

const APPROVAL: &str = "Allow tool: ";
/// Starts the dialog by which a sandboxed agent's process puts a call to the engine. A denial's answer is its reason.
const GATE_QUESTION: &str = "pi-deputy asks: ";
const APPROVED: &str = "Approve";
const MATCHED_CHARS: usize = 200;
const DIALOGS: [&str; 4] = ["select", "confirm", "input", "editor"];

#[derive(Default)]
pub struct PiRpc {
    title: &'static str,
    resume: Option<String>,
    /// For pi itself: the model that it must have, and its thinking level if that matters.
    wanted: Option<(String, Option<String>)>,
    has_set_model: bool,
    events: PiEvents,
    /// Held back until `get_state` has confirmed the session and the model.
    prompt: Option<String>,
    early_steering: Vec<String>,
    /// By id: each open call, and its whole command or path.
    open_calls: HashMap<String, (ToolCall, String)>,
    /// Denials that the engine has recorded, and whose failed calls are still to come.
    recorded_denials: usize,
}

impl PiRpc {
    pub fn omp(resume: Option<String>) -> Self {
        Self { title: "omp", resume, ..Self::default() }
    }

    /// pi silently clamps a thinking level and matches a model loosely, so both are read back before the prompt.
    pub fn pi(session: &str, model: &str, thinking: Option<&str>) -> Self {
        let wanted = Some((model.into(), thinking.map(String::from)));
        Self { title: "pi", resume: Some(session.into()), wanted, ..Self::default() }
    }

    fn response(&mut self, response: &Value, out: &mut Effects) {
        match (text(&response["command"]), response["success"] == true) {
            ("get_state", true) => self.state(&response["data"], out),
            ("prompt", true) if response["data"]["disposition"] == "handled" => {
                out.end(Ending::error("An extension took the prompt for itself, so the model never got it."));
            }
            // One at a time, since pi does not wait for a command before it takes the next.
            ("set_model", true) => out.send(&match self.wanted.as_ref().and_then(|wanted| wanted.1.as_ref()) {
                Some(level) => json!({"type": "set_thinking_level", "level": level}),
                None => json!({"id": "state", "type": "get_state"}),
            }),
            ("set_thinking_level", _) => out.send(&json!({"id": "state", "type": "get_state"})),
            (command @ ("get_state" | "set_model" | "prompt"), false) => {
                let words = text(&response["error"]);
                out.end_with(Ending::error(format!("{} failed at {command}: {words}", self.title)), words);
            }
            _ => {}
        }
    }

    fn state(&mut self, state: &Value, out: &mut Effects) {
        let Some(prompt) = self.prompt.take() else { return };
        let id = text(&state["sessionId"]);
        // omp resumes any session whose id starts with the given one.
        if let Some(wanted) = self.resume.as_deref().filter(|wanted| *wanted != id) {
            return out.abandon(wrong_session(self.title, wanted, id));
        }
        let model = &state["model"];
        let name = model["id"].as_str().map(|id| format!("{}/{id}", text(&model["provider"])));
        let has = (name.clone().unwrap_or("no model".into()), text(&state["thinkingLevel"]).to_owned());
        let wanted = self.wanted.clone().map(|(model, thinking)| (model, thinking.unwrap_or(has.1.clone())));
        if let Some((model, thinking)) = wanted.filter(|wanted| *wanted != has) {
            if let Some((provider, id)) = model.split_once('/').filter(|_| !self.has_set_model) {
                (self.has_set_model, self.prompt) = (true, Some(prompt));
                return out.send(&json!({"type": "set_model", "provider": provider, "modelId": id}));
            }
            return out.abandon(Ending::error(format!(
                "pi was asked for {model} with reasoning {thinking}, and selected {} with reasoning {}. Nothing was sent.",
                has.0, has.1
            )));
        }
        out.events.push(Event::SessionStarted { id: id.to_owned(), model: name });
        out.events.extend(model["contextWindow"].as_u64().map(Event::ContextWindow));
        out.send(&json!({"id": "prompt", "type": "prompt", "message": prompt}));
    }

    fn dialog(&mut self, request: &Value, out: &mut Effects) {
        let (id, title) = (text(&request["id"]), text(&request["title"]));
        if let Some(Ok(asked)) =
            title.strip_prefix(GATE_QUESTION).filter(|_| self.wanted.is_some()).map(serde_json::from_str::<Value>)
        {
            let escapes_sandbox = asked["isSupervised"] != true;
            return match super::pi::permission_request(
                id.into(),
                text(&asked["name"]),
                &asked["input"],
                escapes_sandbox,
            ) {
                Some(request) => out.events.push(Event::PermissionRequested(request)),
                None => self.answer(id, Ok(()), out),
            };
        }
        let Some(approval) = title.strip_prefix(APPROVAL).filter(|_| self.wanted.is_none()) else {
            // Unanswered, it would block the session and its abort.
            out.events.push(Event::Note(format!("A dialog was dismissed, since nobody sees it: {title}")));
            return out.send(&json!({"type": "extension_ui_response", "id": id, "cancelled": true}));
        };
        let (name, details) = approval.split_once('\n').unwrap_or((approval, ""));
        // The dialog's text is truncated, and a crafted path could imitate its lines. So the request is built from the
        // arguments of every open call that matches it.
        let could_be =
            |(call, subject): &&(ToolCall, String)| call.name == name && details.contains(head(subject, MATCHED_CHARS));
        let calls: Vec<_> = self.open_calls.values().filter(could_be).collect();
        let files: Vec<_> = calls.iter().flat_map(|(call, _)| call.files.clone()).collect();
        let (action, target) = match name {
            "write" | "edit" => (Action::Write, files.join(", ")),
            "bash" if calls.is_empty() => (Action::Shell, details.to_owned()),
            "bash" => (Action::Shell, calls.iter().map(|(_, command)| command.as_str()).collect::<Vec<_>>().join("\n")),
            _ => (Action::Other, details.to_owned()),
        };
        let call = ToolCall { name: name.to_owned(), target, files };
        out.events.push(Event::PermissionRequested(PermissionRequest { id: id.to_owned(), action, call }));
    }

    /// Tracks open calls. For one that ended in the events from `first` on, adds its denial or the agent's message.
    fn track(&mut self, line: &str, first: usize, out: &mut Effects) -> serde_json::Result<()> {
        // An approval is asked for before the call's own event.
        if json::type_of(line)? == "message_end" {
            let message: Value = serde_json::from_str(line)?;
            for block in json::items(&message["message"]["content"]).filter(|block| block["type"] == "toolCall") {
                let (arguments, call) =
                    (&block["arguments"], json::tool_call_in(text(&block["name"]), &block["arguments"]));
                let subject = arguments["command"].as_str().unwrap_or(text(&arguments["path"])).to_owned();
                self.open_calls.insert(text(&block["id"]).to_owned(), (call, subject));
            }
        }
        if let Some(Event::ToolEnded { id, ok, output }) = out.events[first..].last() {
            let call = self.open_calls.remove(id).map(|(call, _)| call);
            if *ok && self.wanted.is_some() && call.as_ref().is_some_and(|call| call.name.starts_with("split_")) {
                let word = serde_json::from_str::<Value>(line)?["result"]["details"]["word"].take();
                out.events.extend(serde_json::from_value(word).map(Event::Told));
                return Ok(());
            }
            if *ok {
                // omp does not report what its sub-agents spend.
                out.events.extend(call.filter(|call| call.name == "task").map(|_| Event::Unmetered));
                return Ok(());
            }
            if output.contains("denied by user") && self.recorded_denials > 0 {
                self.recorded_denials -= 1;
            } else if let Some(call) = call.filter(|call| super::pi::is_refusal(&call.name, output)) {
                out.events.push(Event::Denied(call.to_string()));
            }
        }
        Ok(())
    }
}

impl Dialect for PiRpc {
    fn open(&mut self, prompt: &str, out: &mut Effects) {
        self.prompt = Some(prompt.to_owned());
        out.send(&json!({"id": "state", "type": "get_state"}));
    }

    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        let whole = || serde_json::from_str::<Value>(line);
        match &*json::type_of(line)? {
            "response" => self.response(&whole()?, out),
            "extension_ui_request" => {
                let request = whole()?;
                if DIALOGS.contains(&text(&request["method"])) {
                    self.dialog(&request, out);
                }
            }
            // omp's last event. pi has no `isTerminal`, and ends with `agent_settled`.
            "agent_end" if whole()?["isTerminal"] == true => out.end(self.events.take_ending()),
            _ => {
                let first = out.events.len();
                self.events.line(line, &mut out.events)?;
                self.track(line, first, out)?;
                out.close_input |= matches!(out.events.last(), Some(Event::Ended(_)));
                if self.events.has_prompt {
                    std::mem::take(&mut self.early_steering).iter().for_each(|message| self.steer(message, out));
                }
            }
        }
        Ok(())
    }

    fn stderr_line(&mut self, line: &str, out: &mut Effects) {
        out.events.extend(super::pi::refused_request(line));
    }

    fn answer(&mut self, request_id: &str, verdict: Verdict, out: &mut Effects) {
        self.recorded_denials += usize::from(verdict.is_err());
        let value = match &verdict {
            Ok(()) => APPROVED,
            Err(why) if self.wanted.is_some() => why,
            Err(_) => "Deny",
        };
        out.send(&json!({"type": "extension_ui_response", "id": request_id, "value": value}));
    }

    fn steer(&mut self, message: &str, out: &mut Effects) {
        match self.events.has_prompt {
            true => out.send(&json!({"type": "steer", "message": message})),
            false => self.early_steering.push(message.to_owned()),
        }
    }

    fn stage(&self) -> Option<Stage> {
        self.prompt.is_some().then_some(Stage { name: "start-up", wait: Wait::Handshake })
    }

    fn interrupt(&mut self, out: &mut Effects) {
        if self.events.has_prompt {
            if self.wanted.is_some() {
                out.send(&json!({"type": "clear_queue"}));
            }
            out.send(&json!({"type": "abort"}));
        }
    }
}
