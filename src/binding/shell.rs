//! Shell commands under the supervisor, for the sessions of this process.

use std::cell::Cell;

use napi::Env;
use napi::bindgen_prelude::{Buffer, Function, JsObjectValue, Object, Result, Unknown};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::convert::{Callback, Plain, promise};
use crate::host::Cancellations;
use crate::worker::{ShellCommand, ShellExit, Shells};

/// Without `shells`, the run has ended.
pub fn run<'a>(
    env: &'a Env,
    shells: Option<Shells>,
    calls: &Cancellations,
    command: ShellCommand,
    on_output: Callback<Buffer>,
) -> Result<Object<'a>> {
    let cancellation = calls.open(&command.id);
    let output = move |bytes: Vec<u8>| {
        let taken = CancellationToken::new();
        let guard = taken.clone().drop_guard();
        on_output.call_with_return_value(bytes.into(), ThreadsafeFunctionCallMode::NonBlocking, |_, env| {
            // An error from here would end the process.
            let _ = drop_on_the_next_turn(&env, guard);
            Ok(())
        });
        taken.cancelled_owned()
    };
    promise(env, async move {
        match shells {
            Some(shells) => shells.run(command, &cancellation.token, output).await,
            None => ShellExit::Cancelled,
        }
    })
}

/// Node calls back for as long as more is waiting, so a flood that is taken at once would keep its loop from turning.
fn drop_on_the_next_turn(env: &Env, guard: DropGuard) -> Result<()> {
    let guard = Cell::new(Some(guard));
    let release = env.create_function_from_closure::<(), _, _>("release", move |_| Ok(guard.take().is_some()))?;
    env.get_global()?.get_named_property::<Function<_, Unknown>>("setImmediate")?.call(release).map(drop)
}

/// For the process of a controller's agent, which has no engine.
#[napi]
pub struct SandboxedShell {
    shells: Shells,
    calls: Cancellations,
}

#[napi]
impl SandboxedShell {
    /// `sandbox` is the JSON that the process was started with.
    #[napi(constructor, catch_unwind)]
    pub fn new(sandbox: String) -> Result<Self> {
        let sandbox = serde_json::from_str(&sandbox)?;
        Ok(Self { shells: Shells::within(sandbox), calls: Cancellations::default() })
    }

    #[napi(
        catch_unwind,
        ts_args_type = "command: ShellCommand, onOutput: (output: Buffer) => void",
        ts_return_type = "Promise<ShellExit>"
    )]
    pub fn run<'a>(
        &self,
        env: &'a Env,
        command: Plain<ShellCommand>,
        on_output: Callback<Buffer>,
    ) -> Result<Object<'a>> {
        run(env, Some(self.shells.clone()), &self.calls, command.0, on_output)
    }

    #[napi(catch_unwind)]
    pub fn cancel(&self, id: String) {
        self.calls.cancel(&id);
    }
}
