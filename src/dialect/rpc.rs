//! The client's side of JSON-RPC, one message a line.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Effects, json};

const METHOD_NOT_FOUND: i32 = -32601;

/// Each request is stored with a `Purpose`, which is handed back with its response.
pub struct Rpc<Purpose> {
    last_id: u64,
    open: BTreeMap<u64, Purpose>,
}

pub enum Message<Purpose> {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    Response(Purpose, Result<Value, String>),
    /// A response to nothing that we asked.
    Unmatched,
}

impl<Purpose> Default for Rpc<Purpose> {
    fn default() -> Self {
        Self { last_id: 0, open: BTreeMap::new() }
    }
}

impl<Purpose> Rpc<Purpose> {
    pub fn request(&mut self, purpose: Purpose, method: &str, params: Value, out: &mut Effects) {
        self.last_id += 1;
        self.open.insert(self.last_id, purpose);
        out.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    /// The request that has waited longest.
    pub fn oldest(&self) -> Option<&Purpose> {
        self.open.values().next()
    }

    pub fn read(&mut self, line: &str) -> serde_json::Result<Message<Purpose>> {
        let mut message: serde_json::Map<String, Value> = serde_json::from_str(line)?;
        let mut take = |key| message.remove(key).filter(|value| !value.is_null());
        // The other side's request ids overlap ours, so only `method` tells a request from a response.
        Ok(match (take("method"), take("id")) {
            (Some(Value::String(method)), id) => match (id, take("params").unwrap_or_default()) {
                (Some(id), params) => Message::Request { id, method, params },
                (None, params) => Message::Notification { method, params },
            },
            (_, id) => match id.and_then(|id| self.open.remove(&id.as_u64()?)) {
                Some(purpose) => {
                    let error = take("error").map(|error| described(&error));
                    Message::Response(purpose, error.map_or_else(|| Ok(take("result").unwrap_or_default()), Err))
                }
                None => Message::Unmatched,
            },
        })
    }
}

fn described(error: &Value) -> String {
    let details = [&error["data"]["details"], &error["data"]].into_iter().find_map(Value::as_str);
    let details = details.map(|details| format!(": {details}")).unwrap_or_default();
    format!("{}{details} (code {})", json::text(&error["message"]), error["code"])
}

pub fn notify(method: &str, params: Value, out: &mut Effects) {
    out.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}

pub fn respond(id: &Value, result: Value, out: &mut Effects) {
    out.send(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
}

/// Left unanswered, a request would hold the run until its timeout.
pub fn decline(id: &Value, out: &mut Effects) {
    out.send(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}));
}
