//! The running pi's own executable in RPC mode, for a controller's agent. It has no tier, and `delegate` never lists it.

use std::path::PathBuf;

use super::{Cli, Harness, Launch, Setup, USUAL};
use crate::dialect::PiRpc;
use crate::run::PI_HARNESS;
use crate::store::settings::HarnessSettings;
use crate::supervisor::Command;

const HARNESS: Harness =
    Harness { name: PI_HARNESS, title: "pi", plan: |setup, command| Box::pin(async { plan(setup, command) }), ..USUAL };

impl Cli {
    /// `settings.command` starts with the executable, and `settings.args` say what it loads. Without a `--model` among
    /// them, the model is selected once pi has started.
    pub fn pi_process(settings: HarnessSettings) -> Self {
        Self {
            name: HARNESS.name.into(),
            title: HARNESS.title.into(),
            kind: &HARNESS,
            program: settings.command.first().map(PathBuf::from),
            names: Vec::new(),
            may_load_all: false,
            settings,
        }
    }
}

fn plan(Setup { spec, cli, .. }: &Setup, mut command: Command) -> Result<Launch, String> {
    let (Some(session), Some(model), Some(thinking)) = (&spec.resume, &spec.model, &spec.thinking) else {
        return Err("An agent needs a session, a model and a reasoning level.".into());
    };
    command.option("--mode", "rpc").option("--session-id", session);
    command.option("--thinking", thinking).args(&cli.settings.args);
    Ok(Launch::new(command, PiRpc::pi(session, model, thinking)))
}
