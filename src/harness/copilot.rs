//! GitHub Copilot CLI, over ACP. Its `autopilot` goes on after the answer, so every tier uses the mode `agent`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::cli::{named, uuid};
use super::config::{config_folder, matching, read_json_config};
use super::{Abilities, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::acp::{Acp, AcpConfig, Counting, Quirks};
use crate::dialect::json::{items, text};
use crate::run::{Env, Permission, ShellPolicy};
use crate::store::settings::Transport;
use crate::supervisor::Command;
use crate::workspace::reach::{self, Reach};

pub const HARNESS: Harness = Harness {
    name: "copilot",
    title: "Copilot CLI",
    install: "with `npm install -g @github/copilot`",
    sign_in: "run `copilot login` in a terminal, or correct COPILOT_GITHUB_TOKEN",
    checked_version: Some("1.0.102"),
    transports: &[Transport::Acp],
    abilities: |_, permission| Abilities {
        hides_denials: permission == Permission::Readonly,
        ..Abilities::of(Metering::Never)
    },
    thinking: |level| Some(if level == "off" { "none" } else { level }),
    unavoidable_config,
    state,
    session_id: uuid,
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

pub const QUIRKS: Quirks = Quirks {
    counting: Counting::AllPromptsSoFar,
    mend_update,
    error_in: |piece| piece.strip_prefix("Error: "),
    ..Quirks::NONE
};

const MODE: &str = "https://agentclientprotocol.com/protocol/session-modes#agent";
const SETTINGS: [&str; 8] = [
    "settings.json",
    "permissions-config.json",
    "mcp-config.json",
    "copilot-instructions.md",
    "hooks",
    "agents",
    "skills",
    "installed-plugins",
];

/// It loads the first in any folder, and the others in one that it trusts itself.
const WITH_COMMANDS: [&str; 7] = [
    ".github/hooks/*.json",
    ".mcp.json",
    ".github/mcp.json",
    ".github/lsp.json",
    ".github/extensions",
    ".github/copilot/settings*.json",
    ".claude/settings*.json",
];

fn own_folder(env: &Env) -> PathBuf {
    config_folder(env, "COPILOT_HOME", ".copilot")
}

/// No flag makes it distrust a folder.
fn unavoidable_config(folder: &Path, env: &Env) -> Vec<PathBuf> {
    let trusts = |name: &str| match read_json_config(&own_folder(env).join(name)).map(Value::from) {
        Ok(config) => {
            let mut trusted = items(&config["trustedFolders"]).chain(items(&config["trusted_folders"]));
            trusted.any(|above| reach::of_path(folder, &[Path::new(text(above))]) != Reach::Outside)
        }
        Err(_) => true,
    };
    let is_trusted = ["config.json", "settings.json"].into_iter().any(trusts) || env.contains_key("COPILOT_ALLOW_ALL");
    matching(folder, if is_trusted { &WITH_COMMANDS } else { &WITH_COMMANDS[..1] })
}

/// It unpacks itself into the cache.
fn state(env: &Env) -> State {
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let cache = config_folder(env, "XDG_CACHE_HOME", usual).join("copilot");
    State::in_folder(own_folder(env), &SETTINGS).and([cache])
}

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    command.args(["--acp", "--no-auto-update"]);
    command.options([("--model", setup.spec.model.as_deref()), ("--reasoning-effort", setup.thinking())]);
    let mut left_out = Vec::new();
    match setup.permission {
        Permission::Readonly => {
            let servers = read_json_config(&own_folder(setup.env).join("mcp-config.json"))?
                .remove("mcpServers")
                .unwrap_or_default();
            let servers: Vec<_> = servers.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
            command.args(["--available-tools=view,grep,glob", "--disable-builtin-mcps"]);
            command.args(servers.iter().map(|name| format!("--disable-mcp-server={name}")));
            left_out.extend(named("your MCP servers", servers));
        }
        Permission::Edit => {}
        Permission::Danger => drop(command.args(["--allow-all"])),
    }
    for folder in setup.other_folders() {
        if let Some(file) = matching(folder, &WITH_COMMANDS).first().filter(|_| !setup.loads_project_config) {
            return Err(format!(
                "Copilot CLI would trust {}, which can run commands. Leave that folder out.",
                file.display()
            ));
        }
        command.option("--add-dir", folder);
    }
    if setup.permission == Permission::Edit && setup.shell() == ShellPolicy::Sandbox {
        command.args(["--allow-all-paths"]);
    }
    command.args(setup.extra_args());
    let config =
        AcpConfig { model: None, thinking: None, add_dirs: Vec::new(), quirks: QUIRKS, ..setup.acp_config(MODE) };
    Ok(Launch { left_out, ..Launch::new(command, Acp::new(config)) })
}

/// Its own notices arrive as the model's words, and must stay out of the answer.
fn mend_update(update: &mut Value) {
    let is_said = update["sessionUpdate"] == "agent_message_chunk";
    let Some(notice) = text(&update["content"]["text"]).strip_prefix("Info: ").filter(|_| is_said) else { return };
    // In the form that the dialect knows for a retry, which drops what the broken response had said.
    if let Some(cause) = notice.strip_suffix(" Retrying...") {
        update["content"]["text"] = format!("[Retry of the request] {cause}").into();
    }
    update["sessionUpdate"] = "agent_thought_chunk".into();
}
