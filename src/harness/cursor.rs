//! Cursor's CLI, over ACP. It needs its vendor's service, so its tiers follow its documentation and are unverified.

use serde_json::{Value, json};

use super::config::existing;
use super::{Abilities, Harness, Launch, Metering, Setup, USUAL};
use crate::dialect::Effects;
use crate::dialect::acp::{Acp, AcpConfig, Quirks};
use crate::dialect::json::text;
use crate::run::{Event, Permission};
use crate::store::settings::Transport;
use crate::supervisor::Command;

pub const HARNESS: Harness = Harness {
    name: "cursor",
    // `cursor` is the editor, and the CLI's other name, `agent`, could be anyone's.
    program: Some("cursor-agent"),
    title: "Cursor CLI",
    install: "as Cursor's documentation describes",
    sign_in: "run `cursor-agent login` in a terminal, or correct CURSOR_API_KEY",
    is_verified: false,
    transports: &[Transport::Acp],
    abilities: |_, _| Abilities { hides_denials: true, ..Abilities::of(Metering::Never) },
    native_modes: &[("plan", Permission::Readonly), ("ask", Permission::Readonly), ("agent", Permission::Edit)],
    unavoidable_config: |folder, _| existing(folder, &[".cursor/hooks.json", ".cursor/mcp.json", ".cursor/cli.json"]),
    plan: |setup, command| Box::pin(async { Ok(plan(setup, command)) }),
    ..USUAL
};

fn plan(setup: &Setup, mut command: Command) -> Launch {
    command.options([("--model", setup.spec.model.as_deref())]).args(setup.extra_args()).args(["acp"]);
    let config = setup.acp_config(setup.mode(["ask", "agent", "agent"]));
    let answer_request: fn(&str, &Value, &mut Effects) -> _ = match setup.permission {
        Permission::Readonly => |method, params, out| answer(method, params, Permission::Readonly, out),
        _ => |method, params, out| answer(method, params, Permission::Edit, out),
    };
    Launch::new(
        command,
        Acp::new(AcpConfig { model: None, quirks: Quirks { answer_request, ..Quirks::NONE }, ..config }),
    )
}

/// It waits for the answer to each of these.
fn answer(method: &str, params: &Value, tier: Permission, out: &mut Effects) -> Option<Value> {
    let outcome = match method {
        // The plan is the run's answer, and arrives nowhere else.
        "cursor/create_plan" => {
            out.events.extend([Event::TextEnded, Event::Text(text(&params["plan"]).to_owned()), Event::TextEnded]);
            match tier {
                // Accepting it would be leave to carry it out.
                Permission::Readonly => json!({"outcome": "rejected", "reason": "The plan is recorded. Stop here."}),
                _ => json!({"outcome": "accepted"}),
            }
        }
        "cursor/ask_question" => {
            json!({"outcome": "skipped", "reason": "Nobody can be asked. Choose, and say in your answer what you chose."})
        }
        _ => return None,
    };
    Some(json!({"outcome": outcome}))
}
