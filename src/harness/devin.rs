//! Devin, over ACP. It needs its vendor's service, so its tiers follow its documentation and are unverified.

use super::config::existing;
use super::{Abilities, Harness, Launch, Metering, Setup, USUAL};
use crate::dialect::acp::{Acp, AcpConfig};
use crate::run::Permission;
use crate::store::settings::Transport;
use crate::supervisor::Command;

pub const HARNESS: Harness = Harness {
    name: "devin",
    title: "Devin",
    install: "as Devin's documentation describes, and sign in",
    is_verified: false,
    transports: &[Transport::Acp],
    abilities: |_, _| Abilities { hides_denials: true, ..Abilities::of(Metering::Never) },
    knows_claude_names: true,
    native_modes: &[("plan", Permission::Readonly), ("ask", Permission::Edit)],
    unavoidable_config: |folder, _| existing(folder, &[".devin/config.json", ".devin/config.local.json"]),
    plan: |setup, command| Box::pin(async { Ok(plan(setup, command)) }),
    ..USUAL
};

fn plan(setup: &Setup, mut command: Command) -> Launch {
    command.args(["acp"]).options([("--model", setup.spec.model.as_deref())]).args(setup.extra_args());
    let config = setup.acp_config(setup.mode(["plan", "accept-edits", "bypass"]));
    Launch::new(command, Acp::new(AcpConfig { model: None, ..config }))
}
