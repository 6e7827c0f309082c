//! Tool calls, which an agent describes piece by piece, and not always from their start.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::dialect::json::{self, items, text};
use crate::dialect::{Effects, refused_access};
use crate::run::{Action, Event, PermissionRequest, ToolCall};

pub struct Tools {
    is_denial: fn(&str) -> bool,
    open: HashMap<String, Tool>,
    /// Calls that we refused. Their `ToolEnded` event has been sent already.
    denied: HashSet<String>,
}

#[derive(Default)]
struct Tool {
    kind: String,
    title: String,
    command: Option<String>,
    paths: Vec<String>,
    is_announced: bool,
    /// OpenCode's `task` tool, whose cost it does not report.
    is_sub_agent: bool,
}

impl Tool {
    fn merge(&mut self, update: &Value) {
        for (field, key) in [(&mut self.kind, "kind"), (&mut self.title, "title")] {
            if let Some(value) = update[key].as_str() {
                *field = value.to_owned();
            }
        }
        self.is_sub_agent |= self.title == "task";
        self.command = update["rawInput"]["command"].as_str().map(String::from).or(self.command.take());
        let moved = items(&update["rawInput"]["files"]).map(|file| &file["movePath"]);
        let named = items(&update["locations"]).chain(items(&update["content"])).map(|place| &place["path"]);
        let mut paths: Vec<_> = named.chain(moved).filter_map(Value::as_str).map(String::from).collect();
        paths.sort_unstable();
        paths.dedup();
        if !paths.is_empty() {
            self.paths = paths;
        }
    }

    fn action(&self) -> Action {
        match self.kind.as_str() {
            "execute" => Action::Shell,
            "edit" | "delete" | "move" => Action::Write,
            // Switching the mode would change the run's tier.
            "switch_mode" => Action::ProtectedWrite,
            _ => Action::Other,
        }
    }

    fn call(&self) -> ToolCall {
        let target = match self.action() {
            Action::Shell => self.command.as_ref().unwrap_or(&self.title).clone(),
            Action::Write if !self.paths.is_empty() => self.paths.join(", "),
            _ if self.paths.is_empty() || self.paths.iter().any(|path| path.ends_with(&self.title)) => {
                self.title.clone()
            }
            _ => format!("{} {}", self.title, self.paths.join(", ")),
        };
        let files = if self.action() == Action::Write { self.paths.clone() } else { Vec::new() };
        ToolCall { name: if self.kind.is_empty() { "tool" } else { &self.kind }.to_owned(), target, files }
    }

    fn announce(&mut self, id: &str, out: &mut Effects) {
        if !std::mem::replace(&mut self.is_announced, true) {
            out.events.extend([Event::TextEnded, Event::ToolStarted { id: id.to_owned(), call: self.call() }]);
        }
    }
}

/// Gemini CLI and Qwen Code pass on a command's output as their terminal has wrapped it, also in the middle of a path.
fn unwrapped(output: &str) -> String {
    const COLUMNS: usize = 80;
    output.lines().flat_map(|line| [line, if line.chars().count() == COLUMNS { "" } else { "\n" }]).collect()
}

impl Tools {
    pub fn new(is_denial: fn(&str) -> bool) -> Self {
        Self { is_denial, open: HashMap::new(), denied: HashSet::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn update(&mut self, update: &Value, out: &mut Effects) {
        let (id, status) = (text(&update["toolCallId"]), text(&update["status"]));
        if self.denied.contains(id) {
            return;
        }
        let tool = self.open.entry(id.to_owned()).or_default();
        tool.merge(update);
        // A pending call may still lack its arguments.
        if status != "pending" {
            tool.announce(id, out);
        }
        if matches!(status, "completed" | "failed") {
            let output: String = items(&update["content"]).map(|part| text(&part["content"]["text"])).collect();
            if status == "failed" && (self.is_denial)(&output) {
                let call = tool.call();
                let target = if call.target.is_empty() { output.clone() } else { call.target };
                out.events.push(Event::Denied(ToolCall { target, ..call }.to_string()));
            }
            // Some agents call a command completed whatever its exit code.
            if status == "failed" || tool.action() == Action::Shell {
                out.events.extend(refused_access::in_output(id, &unwrapped(&output)));
            }
            out.events.extend((tool.is_sub_agent && status == "completed").then_some(Event::Unmetered));
            let ok = status == "completed" && json::count(&update["rawOutput"]["metadata"]["exit"]) == 0;
            out.events.push(Event::ToolEnded { id: id.to_owned(), ok, output: json::shortened(&output) });
            self.open.remove(id);
        }
    }

    pub fn permission_requested(&mut self, request_id: String, call: &Value, out: &mut Effects) {
        let id = text(&call["toolCallId"]);
        let tool = self.open.entry(id.to_owned()).or_default();
        tool.merge(call);
        tool.announce(id, out);
        // "Allow for the rest of the run" goes by the call's name, so add the title: one kind covers many tools.
        let mut call = tool.call();
        if tool.action() == Action::Other {
            call.name = format!("{} {}", call.name, tool.title);
        }
        out.events.push(Event::PermissionRequested(PermissionRequest { id: request_id, action: tool.action(), call }));
    }

    /// Ends a call that we refused, since not every agent reports its end.
    pub fn denied(&mut self, call: &Value, out: &mut Effects) {
        let id = text(&call["toolCallId"]).to_owned();
        self.open.remove(&id);
        self.denied.insert(id.clone());
        out.events.push(Event::ToolEnded { id, ok: false, output: String::new() });
    }
}
