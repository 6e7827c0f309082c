//! An ACP agent that the user declared in the settings, with its command and its mode for each tier.

use super::{Abilities, Harness, Launch, Metering, Setup, USUAL};
use crate::dialect::acp::Acp;
use crate::store::settings::Transport;
use crate::supervisor::Command;

pub const HARNESS: Harness = Harness {
    is_verified: false,
    transports: &[Transport::Acp],
    abilities: |_, _| Abilities { hides_denials: true, ..Abilities::of(Metering::AtTheEnd) },
    knows_claude_names: true,
    // Any id is safe, since it is sent as JSON and never on a command line.
    session_id: |id| Some(id.to_owned()),
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    let modes = setup.cli.settings.modes.as_ref().ok_or("The agent has no modes in the settings.")?;
    command.args(setup.extra_args());
    Ok(Launch::new(command, Acp::new(setup.acp_config(setup.mode([&modes.readonly, &modes.edit, &modes.danger])))))
}
