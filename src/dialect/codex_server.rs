//! `codex app-server`: one turn of one thread, with deltas, usage for each request, and steering.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::codex::{
    Counts, RECONNECTING, end_call, failure, helpers_cut_short, quotas, rejected_patch, retrying, typed_command,
};
use super::json::{self, text};
use super::rpc::{self, Message, Rpc};
use super::{Dialect, Effects, Stage, Wait, wrong_session};
use crate::run::{Ending, Event, Tokens, ToolCall, Usage};

#[derive(Default)]
pub struct CodexServer {
    rpc: Rpc<&'static str>,
    /// The parameters of `thread/start`, or with a `threadId`, of `thread/resume`.
    thread_params: Value,
    prompt: String,
    thread: String,
    turn: Option<String>,
    /// Steering messages that wait for the turn to start. `unread` has those that were sent and not yet echoed.
    early_steering: Vec<String>,
    unread: Vec<String>,
    /// A model request is in flight. A steering message would cancel it, and its usage would never be reported.
    awaits_model: bool,
    /// The turns of this run and of its helper agents. On a resume, Codex also replays an older turn's usage.
    turns: HashSet<String>,
    /// The model of each thread. `totals` has each thread's last reported usage, to recognize a repeat.
    models: HashMap<String, String>,
    totals: HashMap<String, Value>,
    /// The items whose text came as deltas.
    streamed: HashSet<String>,
    /// The threads of the helper agents that are at work.
    busy_helpers: HashSet<String>,
    has_ended: bool,
}

/// Codex may put another sandbox in effect than the one that it was asked for, and only its echo tells.
fn wrong_sandbox(asked: &str, in_effect: &str) -> Option<String> {
    match (asked, in_effect) {
        ("workspace-write" | "danger-full-access", "readOnly") => Some(format!(
            "Codex stayed read-only although it was asked for {asked}, so the task was not started. On Windows, run \
             `codex` once to set up its sandbox. Elsewhere, look for a managed Codex configuration that forbids writing."
        )),
        ("read-only" | "workspace-write", "dangerFullAccess") => Some(format!(
            "Codex would work without a sandbox although it was asked for {asked}, so the task was not started. Check \
             Codex's configuration."
        )),
        _ => None,
    }
}

impl CodexServer {
    pub fn new(sandbox: &str, model: Option<&str>, resume: Option<&str>) -> Self {
        // No `cwd`: with one, Codex saves the project as trusted and runs its MCP servers.
        let mut thread_params = json!({"sandbox": sandbox, "approvalPolicy": "never", "model": model});
        if let Some(thread) = resume {
            (thread_params["threadId"], thread_params["excludeTurns"]) = (json!(thread), json!(true));
        }
        Self { thread_params, ..Self::default() }
    }

    fn ask(&mut self, method: &'static str, params: Value, out: &mut Effects) {
        self.rpc.request(method, method, params, out);
    }

    fn answered(&mut self, method: &str, result: &Value, out: &mut Effects) {
        match method {
            "initialize" => {
                rpc::notify("initialized", Value::Null, out);
                let method = if self.thread_params["threadId"].is_null() { "thread/start" } else { "thread/resume" };
                self.ask(method, self.thread_params.clone(), out);
            }
            "thread/start" | "thread/resume" => {
                let (id, model) = (text(&result["thread"]["id"]), result["model"].as_str().map(String::from));
                if let Some(wanted) = self.thread_params["threadId"].as_str().filter(|wanted| *wanted != id) {
                    return out.end(wrong_session("Codex", wanted, id));
                }
                if let Some(fault) =
                    wrong_sandbox(text(&self.thread_params["sandbox"]), text(&result["sandbox"]["type"]))
                {
                    return out.end(Ending::error(fault));
                }
                self.thread = id.to_owned();
                self.models.extend(model.clone().map(|model| (id.to_owned(), model)));
                out.events.push(Event::SessionStarted { id: id.to_owned(), model });
                let input = json!([{"type": "text", "text": std::mem::take(&mut self.prompt)}]);
                self.ask("turn/start", json!({"threadId": id, "input": input}), out);
            }
            _ => {}
        }
    }

    fn notified(&mut self, method: &str, params: &Value, out: &mut Effects) {
        let is_main = params["threadId"] == self.thread;
        match method {
            "turn/started" => {
                let turn = text(&params["turn"]["id"]).to_owned();
                self.turns.insert(turn.clone());
                self.turn = self.turn.take().or(is_main.then_some(turn));
                self.busy_helpers.extend((!is_main).then(|| text(&params["threadId"]).to_owned()));
            }
            "turn/completed" if !is_main => drop(self.busy_helpers.remove(text(&params["threadId"]))),
            "account/rateLimits/updated" => out.events.extend(quotas(&params["rateLimits"])),
            "thread/tokenUsage/updated" => self.usage(params, out),
            "item/started" | "item/completed" => self.item(method, params, out),
            _ if !is_main => {}
            "item/agentMessage/delta" | "item/reasoning/summaryTextDelta" => {
                self.streamed.insert(text(&params["itemId"]).to_owned());
                match (method, text(&params["delta"])) {
                    ("item/agentMessage/delta", piece) => out.text(piece),
                    (_, piece) => out.events.push(Event::Thinking(piece.to_owned())),
                }
            }
            "error" if params["willRetry"] == true => {
                let (attempt, cause) = (text(&params["error"]["message"]), text(&params["error"]["additionalDetails"]));
                retrying(attempt.trim_start_matches(RECONNECTING), cause, out);
            }
            // Codex does not always end the turn after such an error. One about steering leaves the turn as it is.
            "error" if !params["error"]["codexErrorInfo"].to_string().contains("Steer") => {
                self.fail(&params["error"], out)
            }
            "turn/completed" => match text(&params["turn"]["status"]) {
                "completed" => self.end(Ending::Completed, "", out),
                "interrupted" => self.end(Ending::aborted(), "", out),
                _ => self.fail(&params["turn"]["error"], out),
            },
            _ => {}
        }
    }

    fn fail(&mut self, error: &Value, out: &mut Effects) {
        let message = text(&error["message"]);
        self.end(failure(message), &format!("{message} {}", text(&error["codexErrorInfo"])), out);
    }

    fn end(&mut self, ending: Ending, words: &str, out: &mut Effects) {
        self.turn = None;
        if !std::mem::replace(&mut self.has_ended, true) {
            helpers_cut_short(if ending == Ending::Completed { self.busy_helpers.len() } else { 0 }, out);
            out.end_with(ending, words);
        }
    }

    fn usage(&mut self, params: &Value, out: &mut Effects) {
        let (thread, usage, is_main) =
            (text(&params["threadId"]), &params["tokenUsage"], params["threadId"] == self.thread);
        let is_repeat = self.totals.insert(thread.to_owned(), usage["total"].clone()).as_ref() == Some(&usage["total"]);
        let tokens = Counts::deserialize(&usage["last"]).map(Tokens::from).unwrap_or_default();
        if is_repeat || tokens.total() == 0 || !self.turns.contains(text(&params["turnId"])) {
            return;
        }
        self.awaits_model |= is_main && self.unread.is_empty();
        let model = self.models.get(thread).or(self.models.get(&self.thread)).cloned();
        out.events.push(Event::Usage(Usage { model, tokens, usd: None, turns: u32::from(is_main) }));
        out.events.extend(usage["modelContextWindow"].as_u64().filter(|_| is_main).map(Event::ContextWindow));
    }

    fn item(&mut self, method: &str, params: &Value, out: &mut Effects) {
        let (item, completed, is_main) =
            (&params["item"], method == "item/completed", params["threadId"] == self.thread);
        let files: Vec<_> = json::items(&item["changes"]).map(|change| text(&change["path"]).to_owned()).collect();
        let (name, target) = match text(&item["type"]) {
            "commandExecution" => ("Shell", typed_command(text(&item["command"])).to_owned()),
            "fileChange" => ("Edit", files.join(", ")),
            "webSearch" => ("Search", text(&item["query"]).to_owned()),
            "mcpToolCall" => ("MCP", text(&item["tool"]).to_owned()),
            "collabAgentToolCall" => ("Agent", text(&item["tool"]).to_owned()),
            "subAgentActivity" => {
                let model = item["model"].as_str().map(String::from);
                return self.models.extend(model.map(|model| (text(&item["agentThreadId"]).to_owned(), model)));
            }
            _ if completed && is_main => return self.message_completed(item, out),
            _ => return,
        };
        let (id, call) = (text(&item["id"]).to_owned(), ToolCall { name: name.into(), target, files });
        if !completed {
            self.awaits_model &= !is_main;
            return out.events.push(Event::ToolStarted { id, call });
        }
        let output = item["aggregatedOutput"].as_str().unwrap_or(text(&item["error"]["message"]));
        end_call(id, &call, text(&item["status"]), output, out);
    }

    fn message_completed(&mut self, item: &Value, out: &mut Effects) {
        let was_streamed = self.streamed.remove(text(&item["id"]));
        match text(&item["type"]) {
            "agentMessage" | "reasoning" if was_streamed => out.events.push(Event::TextEnded),
            "agentMessage" => out.events.extend([Event::Text(text(&item["text"]).to_owned()), Event::TextEnded]),
            "reasoning" => {
                let summary = json::items(&item["summary"]).map(text).collect::<Vec<_>>().join("\n\n");
                out.events.extend([Event::Thinking(summary), Event::TextEnded]);
            }
            "userMessage" => {
                let said = text(&item["content"][0]["text"]);
                if let Some(place) = self.unread.iter().position(|message| message == said) {
                    out.events.extend(self.awaits_model.then_some(Event::Unmetered));
                    out.events.push(Event::SteeringDelivered(self.unread.remove(place)));
                }
                self.awaits_model = true;
                std::mem::take(&mut self.early_steering).iter().for_each(|message| self.steer(message, out));
            }
            _ => {}
        }
    }
}

impl Dialect for CodexServer {
    fn open(&mut self, prompt: &str, out: &mut Effects) {
        self.prompt = prompt.to_owned();
        let client = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
        self.ask("initialize", json!({"clientInfo": client}), out);
    }

    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        match self.rpc.read(line)? {
            Message::Response(method, Ok(result)) => self.answered(method, &result, out),
            // It came too late for the turn, which is no failure of the run.
            Message::Response("turn/steer" | "turn/interrupt", Err(_)) | Message::Unmatched => {}
            Message::Response(method, Err(error)) => {
                self.end(Ending::error(format!("Codex failed at {method}: {error}")), &error, out)
            }
            Message::Notification { method, params } => self.notified(&method, &params, out),
            Message::Request { id, .. } => rpc::decline(&id, out),
        }
        Ok(())
    }

    fn stderr_line(&mut self, line: &str, out: &mut Effects) {
        out.events.extend(rejected_patch(line));
    }

    fn steer(&mut self, message: &str, out: &mut Effects) {
        let Some(turn) = self.turn.clone() else { return self.early_steering.push(message.to_owned()) };
        self.unread.push(message.to_owned());
        let input = json!([{"type": "text", "text": message}]);
        self.ask("turn/steer", json!({"threadId": self.thread, "expectedTurnId": turn, "input": input}), out);
    }

    fn stage(&self) -> Option<Stage> {
        self.rpc.oldest().filter(|_| self.turns.is_empty()).map(|name| Stage { name, wait: Wait::Handshake })
    }

    fn interrupt(&mut self, out: &mut Effects) {
        if let Some(turn) = self.turn.clone() {
            self.ask("turn/interrupt", json!({"threadId": self.thread, "turnId": turn}), out);
        }
    }
}
