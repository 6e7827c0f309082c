//! Kimi Code, over ACP. It tells neither tokens nor failed requests there, so they are read from its session logs.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::config::config_folder;
use super::log_follower::SessionLogs;
use super::{Abilities, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::acp::{Acp, AcpConfig, Counting, Logged, Quirks};
use crate::dialect::json::{count, text};
use crate::run::{Env, Permission, Tokens};
use crate::store::settings::Transport;
use crate::supervisor::Command;

pub const HARNESS: Harness = Harness {
    name: "kimi",
    title: "Kimi Code",
    install: "with `npm install -g @moonshot-ai/kimi-code`",
    sign_in: "run `kimi login` in a terminal, or correct the key of Kimi's provider",
    checked_version: Some("2.1.0"),
    price_provider: "moonshotai",
    transports: &[Transport::Acp],
    abilities: |_, _| Abilities { tells_context: false, hides_denials: true, ..Abilities::of(Metering::Estimated) },
    native_modes: &[("plan", Permission::Readonly), ("default", Permission::Edit)],
    state: |env| State::in_folder(own_folder(env), &SETTINGS),
    plan: |setup, command| Box::pin(async { Ok(plan(setup, command)) }),
    ..USUAL
};

const SETTINGS: [&str; 6] = ["config.toml", "mcp.json", "AGENTS.md", "agents", "skills", "plugins"];

fn own_folder(env: &Env) -> PathBuf {
    config_folder(env, "KIMI_CODE_HOME", ".kimi-code")
}

fn plan(setup: &Setup, mut command: Command) -> Launch {
    command.args(["acp"]).args(setup.extra_args()).set("KIMI_CODE_NO_AUTO_UPDATE", "1");
    let quirks = Quirks {
        counting: Counting::InLog,
        read_log,
        neutral_mode: Some("default"),
        mend_update,
        model_name,
        ..Quirks::NONE
    };
    let config = AcpConfig { quirks, ..setup.acp_config(setup.mode(["plan", "default", "yolo"])) };
    // The main agent has one, and so has each that it starts.
    let logs =
        SessionLogs::watch(own_folder(setup.env), "sessions/*/{}/agents/*/wire.jsonl", setup.spec.resume.as_deref());
    Launch { log: Some(logs), ..Launch::new(command, Acp::new(config)) }
}

/// A model that the environment sets has a made-up value.
fn model_name<'a>(value: &'a str, name: &'a str) -> &'a str {
    if value.starts_with("__") { name } else { value }
}

/// Until a call is approved, its arguments are only there as the JSON text of its content.
fn mend_update(update: &mut Value) {
    let arguments = serde_json::from_str::<Value>(text(&update["content"][0]["content"]["text"]));
    if let Some(arguments) = arguments.ok().filter(|_| update["status"] == "pending") {
        update["locations"] = json!([{"path": arguments["path"]}]);
        update["rawInput"] = arguments;
    }
}

fn read_log(line: &Value) -> Option<Logged<'_>> {
    match text(&line["type"]) {
        "turn.step.retrying" => Some(Logged::Retry {
            words: text(&line["errorMessage"]),
            wait: line["delayMs"].as_u64().map(Duration::from_millis),
        }),
        "turn.ended" if line["reason"] == "failed" && line["agentId"] == "main" => {
            Some(Logged::TurnFailed(line["error"]["message"].as_str().unwrap_or("Kimi Code's turn failed.")))
        }
        "usage.record" => {
            let [input, output, cache_read, cache_write] =
                ["inputOther", "output", "inputCacheRead", "inputCacheCreation"]
                    .map(|name| count(&line["usage"][name]));
            Some(Logged::Request(Tokens { input, output, cache_read, cache_write }))
        }
        _ => None,
    }
}
