//! Gemini CLI, over ACP. Its wider modes work only in folders that it trusts, so every tier uses the mode `default`,
//! and pi-deputy answers its permission requests.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::cli::{named, uuid};
use super::config::{CONFIG_FILE_BYTES, config_folder, read_json_config, read_toml_config};
use super::{Abilities, Account, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::acp::{Acp, AcpConfig, Quirks};
use crate::dialect::json::items;
use crate::run::{Env, Permission};
use crate::store::files;
use crate::store::settings::Transport;
use crate::supervisor::Command;
use crate::workspace::instructions::Instructions;

pub const HARNESS: Harness = Harness {
    name: "gemini",
    title: "Gemini CLI",
    install: "with `npm install -g @google/gemini-cli`",
    sign_in: "start `gemini` in a terminal and sign in there, or correct GEMINI_API_KEY",
    checked_version: Some("0.72.0"),
    account: |_, env| Box::pin(async { account(env) }),
    price_provider: "google",
    transports: &[Transport::Acp],
    // It says nothing of a call to a tool that a policy removed.
    abilities: |_, permission| Abilities {
        hides_denials: permission == Permission::Readonly,
        ..Abilities::of(Metering::EstimatedAtTheEnd)
    },
    model_of_size: |size, _| Some(size.pick(["flash-lite", "flash", "pro"]).into()),
    native_modes: &[("plan", Permission::Readonly), ("default", Permission::Edit)],
    thinking: |_| None,
    executable_config: &[".gemini"],
    state: |env| State::in_folder(own_folder(env), &SETTINGS),
    session_id: uuid,
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

const SETTINGS: [&str; 9] = [
    "settings.json",
    "trustedFolders.json",
    ".env",
    "GEMINI.md",
    "policies",
    "extensions",
    "commands",
    "agents",
    "skills",
];

/// Allows only reading. It outranks all the user's rules, so [`deny_rules`] repeats the denying ones above it.
const READ_ONLY_POLICY: &str = r#"
[[rule]]
toolName = ["read_file", "read_many_files", "list_directory", "grep_search", "glob"]
decision = "allow"
priority = 998

[[rule]]
toolName = "*"
decision = "deny"
priority = 997
"#;

/// Gemini takes these even from the `.env` of a folder that it does not trust, unless they are set.
const SIGN_IN_VARIABLES: [&str; 4] =
    ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"];

/// The deny rules and excluded tools in a `.gemini` folder, as a policy above all others.
fn deny_rules(folder: &Path) -> Result<String, String> {
    let settings = Value::from(read_json_config(&folder.join("settings.json"))?);
    let excluded = items(&settings["tools"]["exclude"]).filter_map(Value::as_str);
    let exclusion = |tool: &str| match tool.strip_suffix(')').and_then(|call| call.split_once('(')) {
        Some((name, prefix)) => json!({"toolName": name, "commandPrefix": prefix, "decision": "deny"}),
        None => json!({"toolName": tool, "decision": "deny"}),
    };
    let mut rules: Vec<_> = excluded.map(exclusion).collect();
    let policies = files::list(&folder.join("policies"));
    for path in policies.iter().filter(|path| path.extension().is_some_and(|ending| ending == "toml")) {
        let policy: Value = read_toml_config(path)?;
        rules.extend(items(&policy["rule"]).filter(|rule| rule["decision"] == "deny").cloned());
    }
    let as_toml = |rule: &Value| {
        // Texts and lists are written alike in JSON and in TOML.
        let fields =
            rule.as_object().into_iter().flatten().filter(|(key, value)| *key != "priority" && !value.is_object());
        format!(
            "[[rule]]\n{}priority = 999\n",
            fields.map(|(key, value)| format!("{} = {value}\n", json!(key))).collect::<String>()
        )
    };
    Ok(rules.iter().map(as_toml).collect())
}

/// For `Launch::left_out`, from the user's settings. Qwen Code's have the same keys.
pub(super) fn users_servers_and_hooks(users: &Value) -> impl Iterator<Item = String> {
    let keys = |name: &str| users[name].as_object().into_iter().flatten().map(|(key, _)| key.clone());
    [named("your MCP servers", keys("mcpServers")), named("your hooks", keys("hooks"))].into_iter().flatten()
}

/// All the files that the user's settings name, or else the `usual` one. Qwen Code's settings have the same key.
pub(super) fn projects_instructions(cwd: &Path, users: &Value, usual: &str) -> Instructions {
    match &users["context"]["fileName"] {
        Value::String(name) => Instructions::of_project(cwd, &[name]),
        Value::Array(names) => names
            .iter()
            .filter_map(Value::as_str)
            .fold(Instructions::default(), |instructions, name| instructions.with_projects(cwd, &[name])),
        _ => Instructions::of_project(cwd, &[usual, "AGENTS.md"]),
    }
}

fn own_folder(env: &Env) -> PathBuf {
    config_folder(env, "GEMINI_CLI_HOME", "").join(".gemini")
}

fn user_file(env: &Env, name: &str) -> Value {
    read_json_config(&own_folder(env).join(name)).unwrap_or_default().into()
}

fn account(env: &Env) -> Account {
    let has_key = env.get("GEMINI_API_KEY").is_some_and(|key| !key.is_empty());
    match user_file(env, "settings.json")["security"]["auth"]["selectedType"].as_str() {
        Some("oauth-personal") => match user_file(env, "google_accounts.json")["active"].as_str() {
            Some(email) => Account::SignedIn(format!("Google account {email}")),
            None => Account::SignedOut,
        },
        None | Some("gemini-api-key") if has_key => Account::SignedIn("key in GEMINI_API_KEY".into()),
        // The key may be in a `.env` or in the keychain.
        Some("gemini-api-key") => Account::Unknown,
        Some(other) => Account::SignedIn(other.into()),
        None if env.keys().any(|name| name.starts_with("GOOGLE_G")) => Account::Unknown,
        None => Account::SignedOut,
    }
}

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    command.args(["--acp"]).options([("--model", setup.spec.model.as_deref())]);
    command.set("GEMINI_CLI_TRUST_WORKSPACE", setup.loads_project_config.to_string());
    // Otherwise it starts a second Node, only to give it a larger heap.
    command.set("GEMINI_CLI_NO_RELAUNCH", "true");
    let (of_project, users) = (setup.spec.origin().join(".gemini"), user_file(setup.env, "settings.json"));
    let (mut prompt, mut left_out) = (None, Vec::new());
    if !setup.loads_project_config {
        // In an untrusted folder it skips the user's own `.env` too.
        let home = config_folder(setup.env, "GEMINI_CLI_HOME", "");
        let own =
            [".gemini/.env", ".env"].iter().find_map(|name| files::read_text(&home.join(name), CONFIG_FILE_BYTES).ok());
        let own = own.unwrap_or_default();
        let unset = SIGN_IN_VARIABLES.map(|name| (name.to_owned(), String::new()));
        for (name, value) in dotenvy::from_read_iter(own.as_bytes()).flatten().chain(unset) {
            command.env.entry(name).or_insert(value);
        }
        // In a folder that it does not trust, Gemini starts none of these, not even the user's own.
        left_out.extend(users_servers_and_hooks(&users));
        prompt = setup.prompt_after(projects_instructions(&setup.spec.cwd, &users, "GEMINI.md"), &mut left_out);
    }
    if setup.permission == Permission::Readonly {
        let denials = deny_rules(&own_folder(setup.env))? + &deny_rules(&of_project)?;
        // Twice, because the first is ignored where an organization has policies of its own.
        let policy = setup.write("read-only.toml", &(denials + READ_ONLY_POLICY))?;
        command.option("--admin-policy", &policy).option("--policy", policy);
        command.option("--extensions", "none").option("--allowed-mcp-server-names", "none");
    } else if let Some(denials) = Some(deny_rules(&of_project)?).filter(|rules| !rules.is_empty()) {
        command.option("--admin-policy", setup.write("denials.toml", &denials)?);
    }
    for folder in setup.other_folders() {
        command.option("--include-directories", folder);
    }
    command.args(setup.extra_args());
    let is_denial = |output: &str| output.contains("denied by policy") || output.starts_with("Path not in workspace");
    let config = AcpConfig {
        model: None,
        add_dirs: Vec::new(),
        quirks: Quirks { is_denial, ..Quirks::NONE },
        ..setup.acp_config(setup.mode(["default"; 3]))
    };
    Ok(Launch { prompt, left_out, ..Launch::new(command, Acp::new(config)) })
}
