//! The exports for the process of a controller's agent, which needs no engine.

use napi_derive::napi;
use serde_json::Value;

use super::convert::Plain;
use crate::controller::{AgentSetup, Guard};
use crate::host::ToolDefinition;
use crate::render::Reply;

#[napi]
pub struct TeamAgent(AgentSetup);

#[napi]
impl TeamAgent {
    #[napi(constructor, catch_unwind)]
    pub fn new(setup: Plain<AgentSetup>) -> Self {
        Self(setup.0)
    }

    #[napi(catch_unwind)]
    pub fn tools(&self) -> Plain<Vec<ToolDefinition>> {
        Plain(self.0.tools())
    }

    #[napi(catch_unwind, ts_args_type = "name: string, input: unknown")]
    pub fn call_tool(&self, name: String, input: Plain<Value>) -> Plain<Reply> {
        Plain(self.0.call_tool(&name, &input.0).unwrap_or_else(Reply::from))
    }

    /// Comes before the call of any tool. Gives the reason if the call is blocked.
    #[napi(catch_unwind, ts_args_type = "name: string, input: unknown, cwd: string, home: string")]
    pub fn guard(&self, name: String, input: Plain<Value>, cwd: String, home: String) -> Option<String> {
        let guard = Guard { setup: &self.0, cwd: cwd.into(), home: home.into() };
        guard.check(&name, &input.0).err().map(|refusal| refusal.message)
    }
}
