//! The Agent Client Protocol, version 1: one client for every agent that speaks it.
//!
//! The stages are `initialize`; `session/new`, `session/resume` or `session/load`; the mode and other options; and
//! `session/prompt`. A failure at any of them ends the run, so a failed resume never becomes a new session.

mod config;
mod meter;
mod options;
mod tools;

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

pub use self::config::{AcpConfig, Counting, Logged, Quirks};
use self::meter::Meter;
use self::tools::Tools;
use super::json::{self, text};
use super::rpc::{self, Message, Rpc};
use super::{Dialect, Effects, Stage, Verdict, Wait, trouble};
use crate::run::{Ending, Event, FailureKind, Reason};

const VERSION: u64 = 1;
/// How the error ends by which an agent demands `authenticate`.
const AUTH_REQUIRED: &str = "(code -32000)";
/// What Copilot says in place of an answer when a refusal ends its turn.
const CANCELLED_NOTICE: &str = "Info: Operation cancelled by user";
const ASK_FOR_ANSWER: &str = "Your last call was refused, and that ended your turn. Do not try it again, or another way to the same end. Finish what you can without it, then give your answer and say what is left undone.";

enum Purpose {
    Initialize,
    Authenticate,
    Session(&'static str),
    Configure(&'static str),
    Prompt { steering: Option<String> },
}

pub struct Acp {
    config: AcpConfig,
    rpc: Rpc<Purpose>,
    prompt: Option<String>,
    session: Option<String>,
    /// The agent's answer to `initialize`.
    agent: Value,
    has_authenticated: bool,
    /// Requests still to make before the prompt.
    configuration: VecDeque<(&'static str, Value)>,
    early_steering: Vec<String>,
    has_ended: bool,
    /// It reads as an error, and is one if the turn ends with it.
    held_text: Option<String>,
    /// We have refused a call, and the model has said nothing since.
    is_cut_short: bool,
    /// The agent is asked for its answer only once, and not after a stop.
    may_ask_for_answer: bool,
    /// The unanswered permission requests, each as its id and parameters. The key is the id as JSON text.
    open_requests: HashMap<String, (Value, Value)>,
    tools: Tools,
    meter: Meter,
}

impl Purpose {
    fn method(&self) -> &'static str {
        match self {
            Self::Initialize => "initialize",
            Self::Authenticate => "authenticate",
            Self::Session(method) | Self::Configure(method) => method,
            Self::Prompt { .. } => "session/prompt",
        }
    }
}

impl Acp {
    pub fn new(config: AcpConfig) -> Self {
        Self {
            meter: Meter::new(&config),
            tools: Tools::new(config.quirks.is_denial),
            config,
            rpc: Rpc::default(),
            prompt: None,
            session: None,
            agent: Value::Null,
            has_authenticated: false,
            configuration: VecDeque::new(),
            early_steering: Vec::new(),
            has_ended: false,
            held_text: None,
            is_cut_short: false,
            may_ask_for_answer: true,
            open_requests: HashMap::new(),
        }
    }

    fn ask(&mut self, purpose: Purpose, mut params: Value, out: &mut Effects) {
        if let Some(session) = &self.session {
            params["sessionId"] = json!(session);
        }
        let method = purpose.method();
        self.rpc.request(purpose, method, params, out);
    }

    fn is_prompting(&self) -> bool {
        self.prompt.is_none() && !self.has_ended
    }

    fn end(&mut self, ending: Ending, out: &mut Effects) {
        self.has_ended = true;
        self.meter.close(out);
        out.end(ending);
    }

    fn answered(&mut self, purpose: Purpose, result: &Value, out: &mut Effects) -> Result<(), String> {
        match purpose {
            Purpose::Initialize => {
                self.agent = result.clone();
                self.open_session(result, out)?;
            }
            Purpose::Authenticate => self.open_session(&self.agent.clone(), out)?,
            Purpose::Session(_) => self.session_opened(result, out)?,
            Purpose::Configure(_) => self.configure_or_prompt(out),
            Purpose::Prompt { steering } => {
                let ending = ending(text(&result["stopReason"]));
                let was_read = ending == Ending::Completed;
                out.events.extend(steering.filter(|_| was_read).map(Event::SteeringDelivered));
                if self.rpc.oldest().is_none() || !was_read {
                    self.meter.prompt_ended(result);
                    self.turn_ended(ending, out);
                }
            }
        }
        Ok(())
    }

    /// Some agents end the turn at a refusal, before the model has seen it.
    fn turn_ended(&mut self, ending: Ending, out: &mut Effects) {
        if let Some(words) = self.held_text.take().as_deref().and_then(self.config.quirks.error_in) {
            out.events.push(Event::RequestFailed(trouble::in_words(words)));
            return self.end(Ending::error(words), out);
        }
        let is_by_refusal = self.is_cut_short && [Ending::Completed, Ending::aborted()].contains(&ending);
        if !is_by_refusal || !std::mem::take(&mut self.may_ask_for_answer) {
            return self.end(ending, out);
        }
        let title = &self.config.title;
        out.events
            .push(Event::Note(format!("{title} ended its turn at a denied call, and was asked once for its answer.")));
        self.send_prompt(ASK_FOR_ANSWER, None, out);
    }

    fn send_prompt(&mut self, text: &str, steering: Option<String>, out: &mut Effects) {
        self.ask(Purpose::Prompt { steering }, json!({"prompt": [{"type": "text", "text": text}]}), out);
    }

    /// Signs in once if the agent demands that. A method may open a browser, so only the user's or the only one is used.
    fn refused(&mut self, purpose: &Purpose, words: String, out: &mut Effects) -> Result<(), String> {
        let needs_sign_in = matches!(purpose, Purpose::Session(_)) && words.ends_with(AUTH_REQUIRED);
        let offered: Vec<_> =
            json::items(&self.agent["authMethods"]).map(|method| text(&method["id"]).to_owned()).collect();
        let only = offered.first().filter(|_| offered.len() == 1).cloned();
        if let Some(method) =
            self.config.auth_method.clone().or(only).filter(|_| needs_sign_in && !self.has_authenticated)
        {
            (self.has_authenticated, self.session) = (true, None);
            self.ask(Purpose::Authenticate, json!({"methodId": method}), out);
            return Ok(());
        }
        let is_signed_out = needs_sign_in || matches!(purpose, Purpose::Authenticate);
        let trouble = is_signed_out.then(|| FailureKind::SignIn.into()).or_else(|| trouble::in_words(&words));
        out.events.push(Event::RequestFailed(trouble));
        Err(match needs_sign_in && !self.has_authenticated && !offered.is_empty() {
            true => format!("{words}. The setting authMethod can name one of: {}.", offered.join(", ")),
            false => words,
        })
    }

    fn open_session(&mut self, agent: &Value, out: &mut Effects) -> Result<(), String> {
        if agent["protocolVersion"] != VERSION {
            return Err(format!("it speaks ACP version {}, and pi-deputy speaks {VERSION}.", agent["protocolVersion"]));
        }
        let abilities = &agent["agentCapabilities"];
        let has = |name: &str| !matches!(abilities["sessionCapabilities"][name], Value::Null | Value::Bool(false));
        let mut params = json!({"cwd": self.config.cwd.to_string_lossy(), "mcpServers": []});
        match (self.config.add_dirs.as_slice(), has("additionalDirectories")) {
            ([], _) => {}
            (dirs, true) => params["additionalDirectories"] = dirs.iter().map(|dir| dir.to_string_lossy()).collect(),
            (_, false) => out.events.push(self.unsupported("addDirs")),
        }
        let method = match &self.config.resume {
            None => "session/new",
            Some(_) if has("resume") => "session/resume",
            Some(_) if abilities["loadSession"] == true => "session/load",
            Some(_) => return Err("it cannot continue a session. Start a new one.".into()),
        };
        self.session = self.config.resume.clone();
        self.ask(Purpose::Session(method), params, out);
        Ok(())
    }

    fn session_opened(&mut self, session: &Value, out: &mut Effects) -> Result<(), String> {
        let id = match (session["sessionId"].as_str(), self.session.as_deref()) {
            (Some(began), Some(wanted)) if began != wanted => {
                return Err(format!("it began {began} instead of {wanted}."));
            }
            (began, wanted) => began.or(wanted).ok_or("it named no session.")?.to_owned(),
        };
        self.session = Some(id.clone());
        // The model first, since the other options can depend on it.
        if let Some(model) = &self.config.model {
            match options::model(session, model, &self.config.quirks)? {
                Some(request) => self.configuration.push_back(request),
                None => out.events.push(self.unsupported("model")),
            }
        }
        let chosen = self.config.model.clone().filter(|_| !self.configuration.is_empty());
        self.meter.model = chosen.or_else(|| options::current_model(session, &self.config.quirks));
        let neutral = self.config.quirks.neutral_mode.filter(|_| self.config.resume.is_some());
        self.configuration.extend(neutral.map(|mode| options::mode(session, mode)).transpose()?);
        // Always set the mode: an agent restores an earlier one or its default, and may silently accept an unknown one.
        self.configuration.extend(self.config.mode.as_ref().map(|mode| options::mode(session, mode)).transpose()?);
        if let Some(level) = &self.config.thinking {
            match options::thinking(session, level) {
                Some(request) => self.configuration.push_back(request),
                None => out.events.push(self.unsupported(&format!("thinking \"{level}\""))),
            }
        }
        out.events.push(Event::SessionStarted { id, model: self.meter.model.clone() });
        self.configure_or_prompt(out);
        Ok(())
    }

    fn unsupported(&self, what: &str) -> Event {
        Event::Note(format!("{} does not support {what}, so it was left out.", self.config.title))
    }

    fn configure_or_prompt(&mut self, out: &mut Effects) {
        if let Some((method, params)) = self.configuration.pop_front() {
            return self.ask(Purpose::Configure(method), params, out);
        }
        let prompt = self.prompt.take().unwrap_or_default();
        self.send_prompt(&prompt, None, out);
        std::mem::take(&mut self.early_steering).iter().for_each(|message| self.steer(message, out));
    }

    fn update(&mut self, mut update: Value, out: &mut Effects) {
        (self.config.quirks.mend_update)(&mut update);
        let update = &update;
        self.meter.read_meta(&update["_meta"], out);
        match text(&update["sessionUpdate"]) {
            _ if update["content"]["text"] == CANCELLED_NOTICE => {}
            "agent_message_chunk" => {
                let piece = text(&update["content"]["text"]);
                self.is_cut_short &= piece.trim().is_empty();
                self.release_held_text(out);
                match (self.config.quirks.error_in)(piece) {
                    Some(_) => self.held_text = Some(piece.to_owned()),
                    None => out.text(piece),
                }
            }
            "agent_thought_chunk" => {
                let thought = text(&update["content"]["text"]);
                // Gemini CLI tells of a retry so.
                match thought.strip_prefix("[Retry ").and_then(|rest| rest.split_once("] ")) {
                    Some((attempt, words)) => out.events.extend(trouble::retrying(attempt, words)),
                    None => out.events.push(Event::Thinking(thought.to_owned())),
                }
            }
            "tool_call" | "tool_call_update" => {
                self.release_held_text(out);
                self.tools.update(update, out);
            }
            "usage_update" => self.meter.update(update, out),
            _ => {}
        }
    }

    fn release_held_text(&mut self, out: &mut Effects) {
        self.held_text.take().inspect(|text| out.text(text));
    }

    fn respond(&mut self, request_id: &str, kinds: &[&str], out: &mut Effects) -> Option<Value> {
        let (id, request) = self.open_requests.remove(request_id)?;
        // Options are chosen by kind, since ids differ between agents. An agent may save an "always" kind.
        let chosen =
            kinds.iter().find_map(|kind| json::items(&request["options"]).find(|option| option["kind"] == *kind));
        if chosen.is_some_and(|option| option["kind"] == "allow_always") {
            let title = &self.config.title;
            out.events.push(Event::Note(format!("{title} offered only a lasting approval, so it may not ask again.")));
        }
        let outcome = match chosen {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        };
        rpc::respond(&id, json!({"outcome": outcome}), out);
        Some(request)
    }
}

impl Dialect for Acp {
    fn open(&mut self, prompt: &str, out: &mut Effects) {
        self.prompt = Some(prompt.to_owned());
        let client = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client});
        self.ask(Purpose::Initialize, params, out);
    }

    fn line(&mut self, line: &str, out: &mut Effects) -> serde_json::Result<()> {
        match self.rpc.read(line)? {
            _ if self.has_ended => {}
            Message::Response(purpose, result) => {
                let method = purpose.method();
                let answered = match result {
                    Ok(result) => self.answered(purpose, &result, out),
                    Err(words) => self.refused(&purpose, words, out),
                };
                if let Err(error) = answered {
                    self.end(Ending::error(format!("{} failed at {method}: {error}", self.config.title)), out);
                }
            }
            // What comes before the prompt is replayed history, or an echo of the mode.
            Message::Notification { method, mut params } if method == "session/update" && self.is_prompting() => {
                if params["sessionId"].as_str().is_none_or(|id| Some(id) == self.session.as_deref()) {
                    self.update(params.get_mut("update").map(Value::take).unwrap_or_default(), out);
                }
            }
            Message::Request { id, method, params } if method == "session/request_permission" => {
                self.tools.permission_requested(id.to_string(), &params["toolCall"], out);
                self.open_requests.insert(id.to_string(), (id, params));
            }
            Message::Request { id, method, params } => match (self.config.quirks.answer_request)(&method, &params, out)
            {
                Some(result) => rpc::respond(&id, result, out),
                None => rpc::decline(&id, out),
            },
            Message::Notification { .. } | Message::Unmatched => {}
        }
        Ok(())
    }

    fn stderr_line(&mut self, line: &str, out: &mut Effects) {
        (self.config.quirks.read_retry)(line, out);
    }

    fn log_line(&mut self, line: &str, out: &mut Effects) {
        let line = serde_json::from_str(line).unwrap_or_default();
        match (self.config.quirks.read_log)(&line) {
            Some(Logged::Request(tokens)) => self.meter.request_ended(tokens, out),
            Some(Logged::Retry { words, wait }) if !self.has_ended => out.retry_in_log(words, wait),
            // It may be read after the turn's end, which it then corrects.
            Some(Logged::TurnFailed(words)) => {
                self.has_ended = true;
                out.end_with(Ending::error(words), words);
            }
            _ => {}
        }
    }

    fn answer(&mut self, request_id: &str, verdict: Verdict, out: &mut Effects) {
        let kinds: &[_] = if verdict.is_ok() { &["allow_once", "allow_always"] } else { &["reject_once"] };
        let request = self.respond(request_id, kinds, out);
        if let Some(request) = request.filter(|_| verdict.is_err()) {
            self.is_cut_short = true;
            self.tools.denied(&request["toolCall"], out);
        }
    }

    fn steer(&mut self, message: &str, out: &mut Effects) {
        match (self.config.takes_steering, self.is_prompting()) {
            (false, _) => {}
            (true, false) => self.early_steering.push(message.to_owned()),
            (true, true) => self.send_prompt(message, Some(message.to_owned()), out),
        }
    }

    fn stage(&self) -> Option<Stage> {
        let purpose = self.rpc.oldest().filter(|_| !self.has_ended)?;
        let wait = match purpose {
            _ if !self.open_requests.is_empty() || self.tools.is_busy() => Wait::Open,
            Purpose::Prompt { .. } => Wait::WhileTalking,
            _ => Wait::Handshake,
        };
        Some(Stage { name: purpose.method(), wait })
    }

    fn interrupt(&mut self, out: &mut Effects) {
        self.may_ask_for_answer = false;
        if self.is_prompting() {
            rpc::notify("session/cancel", json!({"sessionId": self.session}), out);
            for request_id in self.open_requests.keys().cloned().collect::<Vec<_>>() {
                self.respond(&request_id, &[], out);
            }
        }
    }

    fn close(&mut self, out: &mut Effects) {
        if self.is_prompting() {
            self.meter.close(out);
        }
    }
}

fn ending(stop_reason: &str) -> Ending {
    match stop_reason {
        "end_turn" => Ending::Completed,
        "cancelled" => Ending::aborted(),
        "max_tokens" => Ending::cut_off(),
        "max_turn_requests" => Ending::Failed(Reason::CutOff, "The agent stopped at its own limit of requests.".into()),
        "refusal" => Ending::error("The model refused the task."),
        other => Ending::error(format!("The agent stopped for the unknown reason {other:?}.")),
    }
}
