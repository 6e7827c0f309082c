//! Qwen Code, over ACP. It trusts every folder unless it is told otherwise, and then a project's allow rule outranks
//! even its mode `plan`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::cli::uuid;
use super::config::{config_folder, merge, read_json_config};
use super::log_follower::SessionLogs;
use super::{Abilities, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::acp::{Acp, AcpConfig, Logged, Quirks};
use crate::dialect::json::{items, text};
use crate::run::{Env, Permission};
use crate::store::settings::Transport;
use crate::supervisor::Command;
use crate::workspace::instructions::Instructions;

pub const HARNESS: Harness = Harness {
    name: "qwen",
    title: "Qwen Code",
    install: "with `npm install -g @qwen-code/qwen-code`",
    sign_in: "start `qwen` in a terminal and use its /auth, or correct OPENAI_API_KEY",
    checked_version: Some("0.24.4"),
    price_provider: "qwen-token-plan",
    transports: &[Transport::Acp],
    abilities: |_, permission| Abilities {
        hides_denials: permission == Permission::Readonly,
        ..Abilities::of(Metering::Estimated)
    },
    native_modes: &[("plan", Permission::Readonly), ("default", Permission::Edit)],
    executable_config: &[".qwen/settings.json", ".qwen/.env", ".mcp.json"],
    state: |env| State::in_folder(own_folder(env), &SETTINGS),
    session_id: uuid,
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

const SETTINGS: [&str; 8] =
    ["settings.json", "trustedFolders.json", ".env", "QWEN.md", "extensions", "commands", "agents", "skills"];
/// It brings an older settings file up to this, whatever it is told.
const SETTINGS_VERSION: u64 = 4;
/// They wait for a person.
const WAITING_TOOLS: [&str; 3] = ["ask_user_question", "enter_plan_mode", "exit_plan_mode"];
const CHANGING_TOOLS: [&str; 6] = ["write_file", "edit", "run_shell_command", "notebook_edit", "agent", "monitor"];
const SYSTEM_FOLDER: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/QwenCode"
} else if cfg!(windows) {
    r"C:\ProgramData\qwen-code"
} else {
    "/etc/qwen-code"
};

fn own_folder(env: &Env) -> PathBuf {
    config_folder(env, "QWEN_HOME", ".qwen")
}

fn deny_rules(settings: &Value) -> impl Iterator<Item = &str> {
    items(&settings["permissions"]["deny"]).chain(items(&settings["tools"]["exclude"])).filter_map(Value::as_str)
}

/// The organization's settings, which outrank all others, with ours on top.
fn system_settings(setup: &Setup, ours: Value) -> Result<String, String> {
    let usual = Path::new(SYSTEM_FOLDER).join("settings.json");
    let mut settings =
        read_json_config(&setup.env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH").map_or(usual, Into::into))?.into();
    merge(&mut settings, ours);
    Ok(setup.write("system.json", &settings.to_string())?.to_string_lossy().into_owned())
}

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    let (spec, own) = (setup.spec, own_folder(setup.env));
    let users = Value::from(read_json_config(&own.join("settings.json"))?);
    let of_project = Value::from(read_json_config(&spec.origin().join(".qwen/settings.json"))?);
    command.args(["--acp"]).options([("--model", spec.model.as_deref())]);
    // Otherwise it starts a second Node, only to give it a larger heap.
    command.set("QWEN_CODE_NO_RELAUNCH", "true");
    // Each of these makes requests after the answer, which it does not report.
    let mut ours = json!({
        "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false, "enableAutoSkill": false},
        "ui": {"enableFollowupSuggestions": false},
    });
    let (mut denied, mut left_out, mut prompt): (Vec<_>, _, _) =
        (deny_rules(&of_project).chain(WAITING_TOOLS).collect(), Vec::new(), None);
    if !setup.loads_project_config {
        ours["security"] = json!({"folderTrust": {"enabled": true}});
        let verdicts = setup.write("trust.json", &json!({spec.cwd.to_string_lossy(): "DO_NOT_TRUST"}).to_string())?;
        command.set("QWEN_CODE_TRUSTED_FOLDERS_PATH", verdicts.to_string_lossy());
        left_out.extend(super::gemini::users_servers_and_hooks(&users));
        let mut instructions = super::gemini::projects_instructions(&spec.cwd, &users, "QWEN.md");
        if setup.permission == Permission::Readonly {
            instructions.add(&own.join("QWEN.md"), Instructions::anywhere());
        }
        prompt = setup.prompt_after(instructions, &mut left_out);
    }
    if setup.permission == Permission::Readonly {
        let file = spec.cwd.join(".qwen/settings.json");
        if setup.sandbox.is_none() && file.exists() && of_project["$version"].as_u64() < Some(SETTINGS_VERSION) {
            return Err("Qwen Code would rewrite .qwen/settings.json, and no sandbox can prevent that here. Start `qwen` in the project once, or use another harness.".into());
        }
        // Safe mode ignores all the user's rules, those that deny too.
        command.args(["--safe-mode"]);
        denied.extend(deny_rules(&users).chain(CHANGING_TOOLS));
    }
    command.set("QWEN_CODE_SYSTEM_SETTINGS_PATH", system_settings(setup, ours)?);
    command.args(denied.iter().map(|rule| format!("--exclude-tools={rule}")));
    for folder in setup.other_folders() {
        command.option("--include-directories", folder);
    }
    command.args(setup.extra_args());
    let config = AcpConfig {
        model: None,
        add_dirs: Vec::new(),
        quirks: Quirks { model_name, read_log, ..Quirks::NONE },
        ..setup.acp_config(setup.mode(["default"; 3]))
    };
    let logs = SessionLogs::watch(own, "projects/*/chats/{}.jsonl", spec.resume.as_deref());
    Ok(Launch { prompt, left_out, log: Some(logs), ..Launch::new(command, Acp::new(config)) })
}

/// A value reads `qwen3-coder(openai)`, or `$runtime|openai|qwen3-coder(openai)`.
fn model_name<'a>(value: &'a str, _: &'a str) -> &'a str {
    let last = value.rsplit('|').next().unwrap_or(value);
    last.rsplit_once('(').map_or(last, |(name, _)| name)
}

/// Only its log tells that it tries a request again.
fn read_log(line: &Value) -> Option<Logged<'_>> {
    let event = &line["systemPayload"]["uiEvent"];
    (event["event.name"] == "qwen-code.api_error")
        .then(|| Logged::Retry { words: text(&event["error_message"]), wait: None })
}
