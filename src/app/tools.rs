//! A model's call of any of our tools.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use ts_rs::TS;

use super::control::{self, Stopper};
use super::state::App;
use super::turns::Turn;
use super::{call_shapes, parameters};
use crate::host::Caller;
use crate::plan::{Call, Origin, PlanContext, RunRequest};
use crate::render::Reply;
use crate::run::Refusal;
use crate::{controller, delegate, subagent};

#[derive(Deserialize, TS)]
pub struct ToolRequest {
    pub name: String,
    /// The parameters in the tool's schema. pi passes on others too.
    pub known: Vec<String>,
    #[ts(type = "object")]
    pub params: Map<String, Value>,
}

/// The call can be cancelled, and has its place among the others, as soon as this returns.
pub fn call_tool(app: Arc<App>, caller: Caller, request: ToolRequest) -> impl Future<Output = Reply> {
    let (call, turn) = (app.open_call(caller), app.turns.join());
    async move {
        let (turn, ToolRequest { name, mut known, params }) = (turn.await, request);
        let params = call_shapes::in_our_words(&name, params);
        known.extend(call_shapes::unlisted(&name).iter().map(|name| name.to_string()));
        let note = match parameters::check(&name, &known, &params) {
            Ok(note) => note.map(|note| format!("\n{note}")).unwrap_or_default(),
            Err(refusal) => return refusal.into(),
        };
        let reply = route(&app, &call, turn, &name, params.into()).await.unwrap_or_else(Reply::from);
        Reply { text: reply.text + &note, ..reply }
    }
}

async fn route(app: &App, call: &Call, turn: Turn, name: &str, params: Value) -> Result<Reply, Refusal> {
    let text = |name: &str| params[name].as_str().unwrap_or_default();
    match name {
        subagent::START_TOOL => return app.subagents.start(call, Refusal::read_parameters(&params)?).await,
        subagent::MESSAGE_TOOL => return control::message_in_turn(app, call, turn, text("id"), text("message")).await,
        subagent::STOP_TOOL => {
            return control::stop_in_turn(app, turn, call.session(), text("id"), Stopper::Tool).await;
        }
        subagent::LIST_TOOL => return Ok(control::list(app, call.session()).await),
        // The others can take long.
        _ => drop(turn),
    }
    match name {
        delegate::DELEGATE_TOOL => delegate::start(call, Refusal::read_parameters(&params)?, Origin::Model).await,
        delegate::CLAUDE_TOOL => {
            delegate::start(
                call,
                RunRequest { harness: Some("claude".into()), ..Refusal::read_parameters(&params)? },
                Origin::Model,
            )
            .await
        }
        delegate::CHANGES_TOOL => delegate::act_on_changes(call, text("id"), text("action")).await,
        delegate::MODES_TOOL => Ok(modes(call, params["harness"].as_str())),
        controller::TOOL_NAME => controller::call_tool(call, &app.teams, params).await,
        _ => Err(Refusal::invalid(format!("pi-deputy has no tool {name}."))),
    }
}

pub fn modes(call: &Call, harness: Option<&str>) -> Reply {
    delegate::list_modes(&PlanContext::lenient(call), harness).unwrap_or_else(Reply::from)
}
