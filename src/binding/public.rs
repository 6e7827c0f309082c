//! The API for plain Node, as in `index.d.ts`. What is here has to keep working in every later release.

use std::path::PathBuf;
use std::sync::Arc;

use napi::bindgen_prelude::Object;
use napi::{Env, Error, Result, Status};
use napi_derive::napi;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

use super::convert::{Callback, Plain, promise, tell};
use crate::app::{self, App};
use crate::delegate;
use crate::host::{Caller, Signal, TrustFacts, TypedCommand};
use crate::plan::{Origin, RunRequest};
use crate::render::{OutputMode, Reply};
use crate::run::{self, RunView, text};
use crate::store::debug_log;

/// Where a call comes from.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct Context {
    /// Any unique text. `cancel` takes it, and the run's views carry it.
    id: String,
    cwd: PathBuf,
    /// The whole environment for the run.
    #[ts(type = "Record<string, string | undefined>")]
    env: run::Env,
    /// The user trusts the project, so its templates and executable configuration may load.
    is_trusted: Option<bool>,
    /// The user consents to `allowDangerous`, and to folders outside the workspace.
    allows_danger: Option<bool>,
}

impl From<Context> for Caller {
    fn from(Context { id, cwd, env, is_trusted, allows_danger }: Context) -> Self {
        let trust = is_trusted.map(|pi_trusts| TrustFacts { pi_trusts, has_approve_flag: pi_trusts, pi_decided: true });
        Self { id, cwd, env, trust, allows_danger, ..Self::default() }
    }
}

/// A tool's result or a message's content.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    text: String,
    is_error: bool,
    /// A refusal has its code in `refused`.
    #[ts(type = "{ [name: string]: unknown; status?: Status; ok?: boolean; refused?: string }")]
    details: Value,
}

impl From<Reply> for Report {
    fn from(reply: Reply) -> Self {
        let Reply { text, is_error, details, .. } = if reply.is_for_script { reply.with("json", true) } else { reply };
        Self { text, is_error, details }
    }
}

/// A model may add keys. In a program one is a slip, and `mod: "ask"` would start a run that edits.
#[derive(Deserialize)]
pub struct ExactRequest {
    #[serde(flatten)]
    known: RunRequest,
    #[serde(flatten)]
    unknown: serde_json::Map<String, Value>,
}

/// `changed` comes at most 20 times a second. A `notice` is something that the user should know now.
#[derive(Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum News {
    Changed { runs: Vec<RunView> },
    Notice { text: String },
}

pub(super) fn app(agent_dir: String, listener: Option<Callback<Plain<News>>>) -> Arc<App> {
    App::new(agent_dir.into(), move |signal| match (&listener, signal) {
        (Some(listener), Signal::Changed { runs }) => tell(listener, News::Changed { runs }),
        (Some(listener), Signal::Notice { text }) => tell(listener, News::Notice { text }),
        _ => {}
    })
}

/// Runs, supervises and accounts for agents. Make one per process.
#[napi]
pub struct Engine(Arc<App>);

#[napi]
impl Engine {
    /// Files go under `<agentDir>/delegate`, and settings come from `<agentDir>/settings.json`.
    /// What the listener throws is ignored.
    #[napi(
        constructor,
        catch_unwind,
        ts_args_type = "agentDir: string, listener?: (news: News) => void, logFile?: string"
    )]
    pub fn new(agent_dir: String, listener: Option<Callback<Plain<News>>>, log_file: Option<String>) -> Self {
        debug_log::start(log_file.map(PathBuf::from).as_deref());
        Self(app(agent_dir, listener))
    }

    /// Runs a task on a harness. A refusal or a failed run resolves too, with `isError`.
    #[napi(
        catch_unwind,
        ts_args_type = "context: Context, request: DelegateRequest",
        ts_return_type = "Promise<Report>"
    )]
    pub fn delegate<'a>(
        &self,
        env: &'a Env,
        context: Plain<Context>,
        request: Plain<ExactRequest>,
    ) -> Result<Object<'a>> {
        let ExactRequest { known, unknown } = request.0;
        if let Some(key) = unknown.keys().next() {
            return Err(Error::new(Status::InvalidArg, format!("A request has no `{key}`. See index.d.ts.")));
        }
        let call = self.0.open_call(context.0.into());
        promise(env, async move {
            Report::from(delegate::start(&call, known, Origin::Model).await.unwrap_or_else(Reply::from))
        })
    }

    /// As a person would type it after `/delegate`, so it may set `--verify` and raise a budget.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn command<'a>(&self, env: &'a Env, context: Plain<Context>, text: String) -> Result<Object<'a>> {
        let (app, call) = (self.0.clone(), self.0.open_call(context.0.into()));
        let typed = TypedCommand { name: delegate::COMMAND_NAME.into(), text };
        promise(env, async move { Report::from(app::run_command(&app, &call, &typed, OutputMode::Text).await.reply) })
    }

    /// The modes of `delegate`, for all harnesses or one.
    #[napi(catch_unwind)]
    pub fn modes(&self, context: Plain<Context>, harness: Option<String>) -> Plain<Report> {
        // Its id may be that of a call which is under way, and which must stay open to `cancel`.
        let call = self.0.open_call(Caller { id: String::new(), ..context.0.into() });
        Plain(app::modes(&call, harness.as_deref()).into())
    }

    /// Stops what the call with this id started. Its promise still resolves.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call_id: String) {
        self.0.engine.host.calls.cancel(&call_id);
    }

    /// Ends every run as interrupted.
    #[napi(catch_unwind, ts_return_type = "Promise<null>")]
    pub fn quit<'a>(&self, env: &'a Env) -> Result<Object<'a>> {
        let engine = self.0.engine.clone();
        promise(env, async move { engine.quit().await })
    }
}

/// Text without the control characters that could act on a terminal.
#[napi(catch_unwind)]
pub fn clean_text(text: String) -> String {
    text::clean(&text).into_owned()
}
