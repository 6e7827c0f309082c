//! The engine as the shim drives it. It ships with the shim, so it may change in any release.
//!
//! A method that is not a promise runs on the JavaScript thread. It takes no file lock, and no lock that is held over I/O.

use std::path::PathBuf;
use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, Object};
use napi::{Env, Result};
use napi_derive::napi;
use serde_json::Value;

use super::convert::{Callback, Plain, promise, tell};
use super::shell;
use crate::app::{self, App, Mail, Offer, TakenName, ToolRequest};
use crate::controller::{self, TeamNews};
use crate::delegate;
use crate::engine::{Board, Moment};
use crate::host::{Caller, SessionInfo, Signal, SubagentReport, TypedCommand};
use crate::render::{OutputMode, Printout};
use crate::run::RunKey;
use crate::store::debug_log;
use crate::worker::ShellCommand;

/// The engine of a pi process, to which its sessions attach.
#[napi]
pub struct PiEngine(Arc<App>);

#[napi]
impl PiEngine {
    #[napi(
        constructor,
        catch_unwind,
        ts_args_type = "agentDir: string, listener: (signal: Signal) => void, logFile?: string"
    )]
    pub fn new(agent_dir: String, listener: Callback<Plain<Signal>>, log_file: Option<String>) -> Self {
        debug_log::start(log_file.map(PathBuf::from).as_deref());
        Self(App::new(agent_dir.into(), move |signal| tell(&listener, signal)))
    }

    /// The tools and commands to register in the caller's session.
    #[napi(catch_unwind)]
    pub fn offer(&self, caller: Plain<Caller>, taken: Plain<Vec<TakenName>>) -> Plain<Offer> {
        Plain(app::offer(&self.0, &self.0.open_call(caller.0), &taken.0))
    }

    /// The warnings for our names that other extensions have taken over.
    #[napi(catch_unwind)]
    pub fn lost(&self, names: Plain<Vec<TakenName>>) -> Vec<String> {
        app::warnings(&names.0)
    }

    /// A tool's arguments, with other tools' names for them changed to ours.
    #[napi(catch_unwind, ts_args_type = "name: string, params: object", ts_return_type = "object")]
    pub fn in_our_words(&self, name: String, params: Plain<serde_json::Map<String, Value>>) -> Plain<Value> {
        Plain(app::in_our_words(&name, params.0).into())
    }

    #[napi(catch_unwind)]
    pub fn has_had_worktree(&self, session_id: String) -> bool {
        self.0.engine.sessions.has_had_worktree(&session_id)
    }

    /// A refusal or a failed run resolves too, with `isError`.
    #[napi(catch_unwind, ts_return_type = "Promise<Reply>")]
    pub fn call_tool<'a>(
        &self,
        env: &'a Env,
        caller: Plain<Caller>,
        request: Plain<ToolRequest>,
    ) -> Result<Object<'a>> {
        promise(env, app::call_tool(self.0.clone(), caller.0, request.0))
    }

    /// The result of a run that it starts also comes through `collect`.
    #[napi(catch_unwind, ts_return_type = "Promise<CommandReply>")]
    pub fn command<'a>(
        &self,
        env: &'a Env,
        caller: Plain<Caller>,
        typed: Plain<TypedCommand>,
        output: Plain<OutputMode>,
    ) -> Result<Object<'a>> {
        let (app, call) = (self.0.clone(), self.0.open_call(caller.0));
        promise(env, async move { app::run_command(&app, &call, &typed.0, output.0).await })
    }

    /// Suggestions for a command that is being typed.
    #[napi(catch_unwind, ts_return_type = "Promise<Array<Completion>>")]
    pub fn complete<'a>(&self, env: &'a Env, caller: Plain<Caller>, typed: Plain<TypedCommand>) -> Result<Object<'a>> {
        let call = self.0.open_call(caller.0);
        promise(env, async move { app::complete(&call, &typed.0).await })
    }

    /// With `autoDelegateHints`: the user's message with a hint, if it calls for one.
    #[napi(catch_unwind)]
    pub fn hint(&self, message: String) -> Option<String> {
        delegate::hint(&self.0.engine.home, &message)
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

    /// Answers a `dialog` or `price` signal.
    #[napi(catch_unwind, ts_args_type = "id: number, answer: string | boolean | Array<ListedPrice> | null")]
    pub fn reply(&self, id: u32, answer: Plain<Value>) {
        self.0.engine.host.reply(id, answer.0);
    }

    /// Tells whether `recover` has to come next. The first `collect` is then at the moment `opening`, with the marks
    /// of all the session's entries.
    #[napi(catch_unwind)]
    pub fn attach(&self, session: Plain<SessionInfo>) -> bool {
        self.0.attach(session.0)
    }

    /// Takes up what earlier sessions and processes left, and resolves to what the user has to be told.
    #[napi(catch_unwind, ts_return_type = "Promise<Array<string>>")]
    pub fn recover<'a>(&self, env: &'a Env, caller: Plain<Caller>) -> Result<Object<'a>> {
        let (app, call) = (self.0.clone(), self.0.open_call(caller.0));
        promise(env, async move { app.recover(&call).await })
    }

    /// The session's runs go on, and their results wait for it.
    #[napi(catch_unwind)]
    pub fn detach(&self, session_id: String) {
        self.0.engine.sessions.detach(&session_id);
    }

    /// Lets waiting `delegate` calls return while their runs go on.
    #[napi(catch_unwind)]
    pub fn send_to_background(&self, session_id: String) {
        self.0.engine.sessions.send_to_background(&session_id);
    }

    /// What is due to the session. `marks` are those in the entries added since the last call.
    #[napi(catch_unwind, ts_args_type = "sessionId: string, moment: Moment, marks: Array<Mark>")]
    pub fn collect(&self, session_id: String, moment: Plain<Moment>, marks: Vec<Plain<Value>>) -> Plain<Mail> {
        // A session may hold marks of a newer version.
        let known = marks.into_iter().filter_map(|mark| serde_json::from_value(mark.0).ok());
        Plain(app::collect(&self.0.engine, &session_id, moment.0, known.collect()))
    }

    /// Journals what has been delivered, and takes over what other processes have left.
    #[napi(catch_unwind, ts_return_type = "Promise<null>")]
    pub fn sync<'a>(&self, env: &'a Env) -> Result<Object<'a>> {
        let engine = self.0.engine.clone();
        promise(env, async move { engine.sessions.sync().await })
    }

    /// All the session's runs, oldest first.
    #[napi(catch_unwind, ts_return_type = "Promise<Array<RunView>>")]
    pub fn runs<'a>(&self, env: &'a Env, session_id: String) -> Result<Object<'a>> {
        let engine = self.0.engine.clone();
        promise(env, async move { engine.sessions.runs(&session_id).await })
    }

    #[napi(catch_unwind)]
    pub fn board(&self, session_id: String) -> Plain<Board> {
        Plain(self.0.engine.sessions.board(&session_id))
    }

    /// Steers any live run of the session, or continues an ended one.
    #[napi(catch_unwind, ts_return_type = "Promise<Reply>")]
    pub fn message<'a>(
        &self,
        env: &'a Env,
        caller: Plain<Caller>,
        run_id: String,
        message: String,
    ) -> Result<Object<'a>> {
        promise(env, app::message(self.0.clone(), caller.0, run_id, message))
    }

    /// The session's runs, as a model is told them.
    #[napi(catch_unwind, ts_return_type = "Promise<Reply>")]
    pub fn list<'a>(&self, env: &'a Env, session_id: String) -> Result<Object<'a>> {
        let app = self.0.clone();
        promise(env, async move { app::list(&app, &session_id).await })
    }

    /// Stops any run of the session for the user, and resolves when all its processes are gone.
    #[napi(catch_unwind, ts_return_type = "Promise<Reply>")]
    pub fn stop<'a>(&self, env: &'a Env, session_id: String, run_id: String) -> Result<Object<'a>> {
        promise(env, app::stop(self.0.clone(), session_id, run_id))
    }

    /// Restores controller mode at a session's start. `saved` is what the session's entries record.
    #[napi(catch_unwind, ts_return_type = "Promise<Reply>")]
    pub fn restore_mode<'a>(&self, env: &'a Env, caller: Plain<Caller>, saved: Option<bool>) -> Result<Object<'a>> {
        let (app, call) = (self.0.clone(), self.0.open_call(caller.0));
        promise(env, async move { controller::restore(&call, &app.teams, saved).await })
    }

    #[napi(catch_unwind, ts_return_type = "Promise<AgentProviders>")]
    pub fn agent_providers<'a>(&self, env: &'a Env, caller: Plain<Caller>) -> Result<Object<'a>> {
        let (app, call) = (self.0.clone(), self.0.open_call(caller.0));
        promise(env, async move { controller::agent_providers(&call, &app.teams).await })
    }

    /// A project's tasks, for the widget. Make the request in `summary` if there is one.
    #[napi(catch_unwind, ts_return_type = "Promise<TeamView>")]
    pub fn team<'a>(&self, env: &'a Env, cwd: String) -> Result<Object<'a>> {
        let app = self.0.clone();
        promise(env, async move { controller::view(&app.teams, cwd.as_ref()) })
    }

    /// What a pi without a UI prints as it exits, if its controller has worked on any task.
    #[napi(catch_unwind, ts_return_type = "Promise<Printout | null>")]
    pub fn team_report<'a>(
        &self,
        env: &'a Env,
        cwd: String,
        session_id: String,
        output: Plain<OutputMode>,
    ) -> Result<Object<'a>> {
        let app = self.0.clone();
        promise(env, async move {
            let report = controller::last_words(&app.engine, &app.teams, cwd.as_ref(), &session_id);
            report.map(|report| Printout::of(&report, output.0))
        })
    }

    #[napi(catch_unwind, ts_return_type = "Promise<Reaction>")]
    pub fn team_news<'a>(&self, env: &'a Env, cwd: String, news: Plain<TeamNews>) -> Result<Object<'a>> {
        let app = self.0.clone();
        promise(env, async move { controller::hear(&app.engine, &app.teams, cwd.as_ref(), news.0) })
    }

    /// Tells the engine about a subagent that a `startSubagent` signal asked for.
    #[napi(catch_unwind)]
    pub fn report(&self, key: Plain<RunKey>, report: Plain<SubagentReport>) {
        self.0.engine.pi_sessions().report(&key.0, report.0);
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
        let engine = &self.0.engine;
        shell::run(env, engine.pi_sessions().shells(&key.0), &engine.host.calls, command.0, on_output)
    }
}
