//! The engine as the shim drives it. It ships with the shim, so it may change in any release.

use std::path::PathBuf;
use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, Object};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Result};
use napi_derive::napi;
use serde_json::{Map, Value};

use super::convert::{Callback, Plain, promise, runtime, tell};
use crate::app::{self, Mail, Offer, ParameterCheck, TakenName};
use crate::controller::{self, AgentCall, AgentSetup, SplitRequest, TeamNews, TeamView};
use crate::delegate;
use crate::engine::{self, Board, Caller, Moment, Report, RunView, SessionInfo, ShellCommand, Signal, SubagentReport};
use crate::plan::DelegateRequest;
use crate::run::RunKey;
use crate::run::command::{Completion, TypedCommand};
use crate::store::debug_log;
use crate::subagent::{self, SubagentRequest};
use crate::workspace::worktree::Worktrees;

/// The engine of a pi process, to which its sessions attach.
#[napi]
pub struct PiEngine(Arc<engine::Engine>);

#[napi]
impl PiEngine {
    #[napi(
        constructor,
        catch_unwind,
        ts_args_type = "agentDir: string, listener: (signal: Signal) => void, logFile?: string"
    )]
    pub fn new(agent_dir: String, listener: Callback<Plain<Signal>>, log_file: Option<String>) -> Self {
        debug_log::start(log_file.map(PathBuf::from).as_deref());
        Self(engine::Engine::new(agent_dir.into(), move |signal| tell(&listener, signal)))
    }

    /// Runs a task on a harness. A refusal or a failed run resolves too, with `isError`.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn delegate<'a>(
        &self,
        env: &'a Env,
        caller: Plain<Caller>,
        request: Plain<DelegateRequest>,
    ) -> Result<Object<'a>> {
        promise(env, delegate::call_tool(self.0.clone(), self.0.open_call(&caller.0.id), caller.0, request.0))
    }

    /// As `delegate`, for a typed command. In a session, the result also comes through `collect`.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn command<'a>(&self, env: &'a Env, caller: Plain<Caller>, typed: Plain<TypedCommand>) -> Result<Object<'a>> {
        promise(env, delegate::run_command(self.0.clone(), self.0.open_call(&caller.0.id), caller.0, typed.0))
    }

    /// The tools and commands to register in the caller's session.
    #[napi(catch_unwind)]
    pub fn offer(&self, caller: Plain<Caller>, taken: Plain<Vec<TakenName>>) -> Plain<Offer> {
        Plain(app::offer(&self.0, &caller.0, &taken.0))
    }

    /// The warnings for our names that other extensions have taken over.
    #[napi(catch_unwind)]
    pub fn lost(&self, names: Plain<Vec<TakenName>>) -> Vec<String> {
        app::warnings(&names.0)
    }

    /// Comes before each call of one of our tools. `known` are the parameters in its schema.
    #[napi(catch_unwind, ts_args_type = "tool: string, known: Array<string>, given: object")]
    pub fn check_parameters(
        &self,
        tool: String,
        known: Vec<String>,
        given: Plain<Map<String, Value>>,
    ) -> Plain<ParameterCheck> {
        Plain(app::check_parameters(&tool, &known, &given.0))
    }

    /// Suggestions for a command that is being typed.
    #[napi(catch_unwind)]
    pub fn complete(&self, caller: Plain<Caller>, typed: Plain<TypedCommand>) -> Plain<Vec<Completion>> {
        Plain(app::complete(&self.0, &caller.0, &typed.0))
    }

    /// The modes of `delegate`, for all harnesses or one.
    #[napi(catch_unwind)]
    pub fn modes(&self, caller: Plain<Caller>, harness: Option<String>) -> Plain<Report> {
        Plain(app::modes(&self.0, &caller.0, harness.as_deref()))
    }

    /// With `autoDelegateHints`: the user's message with a hint, if it calls for one.
    #[napi(catch_unwind)]
    pub fn hint(&self, message: String) -> Option<String> {
        delegate::hint(&self.0, &message)
    }

    /// Stops what the call with this id started. Its promise still resolves.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call_id: String) {
        self.0.cancel(&call_id);
    }

    /// Ends every run as interrupted.
    #[napi(catch_unwind, ts_return_type = "Promise<null>")]
    pub fn quit<'a>(&self, env: &'a Env) -> Result<Object<'a>> {
        let engine = self.0.clone();
        promise(env, async move { engine.quit().await })
    }

    /// Answers a `dialog` or `price` signal.
    #[napi(catch_unwind, ts_args_type = "id: number, answer: string | boolean | Array<ListedPrice> | null")]
    pub fn reply(&self, id: u32, answer: Plain<Value>) {
        self.0.host.reply(id, answer.0);
    }

    /// Follow it with a `collect` at the moment `opening`, given the marks of all the session's entries.
    /// Tells whether anything can be due to the session before it starts a run.
    #[napi(catch_unwind)]
    pub fn attach(&self, session: Plain<SessionInfo>) -> bool {
        self.0.attach(session.0)
    }

    /// Whether a crash has left an apply, an undo or a worktree of the project half done.
    #[napi(catch_unwind)]
    pub fn needs_settling(&self, cwd: String) -> bool {
        Worktrees::new(&self.0.home, cwd.as_ref(), &Default::default()).needs_settling()
    }

    /// Ends what is half done, and resolves to what the user has to be told.
    #[napi(catch_unwind, ts_return_type = "Promise<Array<string>>")]
    pub fn settle<'a>(&self, env: &'a Env, caller: Plain<Caller>) -> Result<Object<'a>> {
        let worktrees = self.0.worktrees(&caller.0);
        promise(env, async move { worktrees.settle().await })
    }

    /// The session's runs go on, and their results wait for it.
    #[napi(catch_unwind)]
    pub fn detach(&self, session_id: String) {
        self.0.detach(&session_id);
    }

    /// Lets waiting `delegate` calls return while their runs go on.
    #[napi(catch_unwind)]
    pub fn send_to_background(&self, session_id: String) {
        self.0.send_to_background(&session_id);
    }

    /// What is due to the session. `marks` are those in the entries added since the last call.
    #[napi(catch_unwind, ts_args_type = "sessionId: string, moment: Moment, marks: Array<Mark>")]
    pub fn collect(&self, session_id: String, moment: Plain<Moment>, marks: Vec<Plain<Value>>) -> Plain<Mail> {
        // A session may hold marks of a newer version.
        let known = marks.into_iter().filter_map(|mark| serde_json::from_value(mark.0).ok());
        Plain(app::collect(&self.0, &session_id, moment.0, known.collect()))
    }

    /// All the session's runs, oldest first.
    #[napi(catch_unwind)]
    pub fn runs(&self, session_id: String) -> Plain<Vec<RunView>> {
        Plain(self.0.runs(&session_id))
    }

    #[napi(catch_unwind)]
    pub fn board(&self, session_id: String) -> Plain<Board> {
        Plain(self.0.board(&session_id))
    }

    /// Starts a subagent.
    #[napi(catch_unwind)]
    pub fn subagent(&self, caller: Plain<Caller>, request: Plain<SubagentRequest>) -> Result<Plain<Report>> {
        let _inside = runtime()?.enter();
        Ok(Plain(subagent::start(&self.0, &caller.0, request.0).unwrap_or_else(Report::from)))
    }

    /// Steers any live run of the session, or continues an ended one.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn message<'a>(
        &self,
        env: &'a Env,
        caller: Plain<Caller>,
        run_id: String,
        message: String,
    ) -> Result<Object<'a>> {
        let _inside = runtime()?.enter();
        promise(env, app::message(self.0.clone(), caller.0, run_id, message))
    }

    /// The session's runs, as a model is told them.
    #[napi(catch_unwind)]
    pub fn list(&self, session_id: String) -> Plain<Report> {
        Plain(subagent::list(&self.0, &session_id))
    }

    /// Stops any run of the session, and resolves when all its processes are gone.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn stop<'a>(&self, env: &'a Env, session_id: String, run_id: String, by_user: bool) -> Result<Object<'a>> {
        promise(env, app::stop(self.0.clone(), session_id, run_id, by_user))
    }

    /// Controller mode's tool and commands.
    #[napi(catch_unwind, ts_return_type = "Promise<Report>")]
    pub fn split<'a>(&self, env: &'a Env, caller: Plain<Caller>, request: Plain<SplitRequest>) -> Result<Object<'a>> {
        promise(env, controller::serve(self.0.clone(), caller.0, request.0))
    }

    /// A project's tasks, for the widget. Make the request in `summary` if there is one.
    #[napi(catch_unwind)]
    pub fn team(&self, cwd: String) -> Plain<TeamView> {
        Plain(controller::view(cwd.as_ref()))
    }

    /// Returns a warning for the user, if there is one.
    #[napi(catch_unwind)]
    pub fn team_news(&self, cwd: String, news: Plain<TeamNews>) -> Option<String> {
        controller::hear(cwd.as_ref(), news.0)
    }

    /// For the process of a controller's agent: its tools and guards.
    #[napi(catch_unwind)]
    pub fn as_agent(&self, setup: Plain<AgentSetup>, call: Plain<AgentCall>) -> Plain<Report> {
        Plain(setup.0.answer(call.0).unwrap_or_else(Report::from))
    }

    /// Tells the engine about a subagent that a `startSubagent` signal asked for.
    #[napi(catch_unwind)]
    pub fn report(&self, key: Plain<RunKey>, report: Plain<SubagentReport>) {
        self.0.report(&key.0, report.0);
    }

    /// Runs a shell command for a subagent. What it leaves running ends with the run.
    #[napi(
        catch_unwind,
        ts_args_type = "key: RunKey, command: ShellCommand, onOutput: (output: Buffer) => void",
        ts_return_type = "Promise<ShellExit>"
    )]
    pub fn shell<'a>(
        &self,
        env: &'a Env,
        key: Plain<RunKey>,
        command: Plain<ShellCommand>,
        on_output: Callback<Buffer>,
    ) -> Result<Object<'a>> {
        let (engine, call) = (self.0.clone(), self.0.open_call(&command.0.id));
        let output = move |bytes: Vec<u8>| {
            let (taken, wait) = tokio::sync::oneshot::channel::<()>();
            on_output.call_with_return_value(bytes.into(), ThreadsafeFunctionCallMode::NonBlocking, |_, _| {
                drop(taken);
                Ok(())
            });
            wait
        };
        promise(env, async move { engine.run_shell(&call, &key.0, command.0, output).await })
    }
}
