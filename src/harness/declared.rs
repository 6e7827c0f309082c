//! An ACP agent that the user declared in the settings, with its command and its mode for each tier.

use super::{Abilities, Harness, Launch, Metering, Setup, USUAL, copilot};
use crate::dialect::acp::{Acp, AcpConfig};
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
    let config = setup.acp_config(setup.mode([&modes.readonly, &modes.edit, &modes.danger]));
    // Otherwise its tokens would count twice, and its errors as answers.
    let is_copilot = setup.cli.settings.command.iter().any(|word| word.ends_with(copilot::HARNESS.name));
    Ok(Launch::new(
        command,
        Acp::new(if is_copilot { AcpConfig { quirks: copilot::QUIRKS, ..config } } else { config }),
    ))
}
