//! pi itself, as a session in this process. The engine runs it as it runs a subagent, and holds its tools to the tier.

use super::cli::uuid;
use super::{Abilities, Harness, Metering, State, USUAL};
use crate::run::PI_HARNESS;

pub const HARNESS: Harness = Harness {
    name: PI_HARNESS,
    title: "pi",
    sign_in: "use /login in pi, or correct the key of the model's provider",
    abilities: |_, _| Abilities { steers: true, ..Abilities::of(Metering::EachRequest) },
    executable_config: &[".pi/settings.json", ".pi/mcp.json", ".pi/extensions"],
    // Only its commands are in the sandbox.
    state: |_| State::Known { folders: Vec::new(), settings: Vec::new() },
    session_id: uuid,
    ..USUAL
};
