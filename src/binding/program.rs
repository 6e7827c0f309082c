//! The export behind the program `pi-deputy`.

use std::path::PathBuf;
use std::sync::Arc;

use napi::bindgen_prelude::Object;
use napi::{Env, Result};
use napi_derive::napi;

use super::convert::{Callback, Plain, promise};
use super::public::{self, News};
use crate::app::App;
use crate::app::command_line::{self, Invocation};
use crate::store::debug_log;

#[napi]
pub struct Program(Arc<App>);

#[napi]
impl Program {
    #[napi(
        constructor,
        catch_unwind,
        ts_args_type = "agentDir: string, listener: (news: News) => void, logFile?: string"
    )]
    pub fn new(agent_dir: String, listener: Callback<Plain<News>>, log_file: Option<String>) -> Self {
        debug_log::start(log_file.map(PathBuf::from).as_deref());
        Self(public::app(agent_dir, Some(listener)))
    }

    #[napi(catch_unwind, ts_return_type = "Promise<Printout>")]
    pub fn main<'a>(&self, env: &'a Env, invocation: Plain<Invocation>) -> Result<Object<'a>> {
        let app = self.0.clone();
        promise(env, async move { Box::pin(command_line::main(&app, invocation.0)).await })
    }

    /// Ends every run as interrupted.
    #[napi(catch_unwind, ts_return_type = "Promise<null>")]
    pub fn quit<'a>(&self, env: &'a Env) -> Result<Object<'a>> {
        let engine = self.0.engine.clone();
        promise(env, async move { engine.quit().await })
    }
}
