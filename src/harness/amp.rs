//! Amp. It runs every tool without asking unless its settings say otherwise. It needs its vendor's service, so its
//! tiers are built from its documentation, and checked only against the list of tools that it announces.

use serde_json::{Value, json};

use super::config::{config_folder, existing, read_json_config};
use super::{Abilities, Harness, Launch, Metering, Setup, USUAL};
use crate::dialect::AmpStream;
use crate::run::{Permission, ShellPolicy};
use crate::supervisor::Command;

pub const HARNESS: Harness = Harness {
    name: "amp",
    title: "Amp",
    install: "with `npm install -g @ampcode/cli`",
    sign_in: "run `amp login` in a terminal, or correct AMP_API_KEY",
    is_verified: false,
    abilities: |_, _| Abilities { tells_context: false, hides_denials: true, ..Abilities::of(Metering::Never) },
    thinking: |_| None,
    unavoidable_config: |folder, _| existing(folder, &[".amp/plugins", ".amp/settings.json", ".amp/settings.jsonc"]),
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

/// Amp has no model flag; each of its modes chooses one.
const MODES: [&str; 4] = ["low", "medium", "high", "ultra"];
const READERS: [&str; 4] = ["Read", "Grep", "glob", "finder"];
/// `apply_patch` is left out, because Amp's rules cannot match the paths in a patch.
const WRITERS: [&str; 3] = ["edit_file", "create_file", "delete_file"];
const SHELLS: [&str; 2] = ["Bash", "shell_command"];

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    let spec = setup.spec;
    let mut notes = Vec::new();
    if let Some(session) = &spec.resume {
        command.args(["threads", "continue", session]);
    }
    command.args(["--execute", "--stream-json-thinking", "--no-ide", "--no-archive-after-execute"]);
    command.option("--visibility", "private");
    match spec.model.as_deref() {
        Some(mode) if MODES.contains(&mode) => drop(command.option("--mode", mode)),
        Some(model) => notes.push(format!(
            "Amp takes no model, so {model:?} was left out. Name one of its modes: {}.",
            MODES.join(", ")
        )),
        None => {}
    }

    let tools = match (setup.permission, setup.shell()) {
        (Permission::Danger, _) => None,
        (Permission::Readonly, _) => Some(READERS.to_vec()),
        (Permission::Edit, ShellPolicy::Allow | ShellPolicy::Sandbox) => {
            Some([&READERS[..], &WRITERS, &SHELLS].concat())
        }
        (Permission::Edit, _) => {
            notes.push("Amp cannot ask before a command, so it had no shell. To give it one, set delegate.editShell to \"sandbox\" or \"allow\".".into());
            Some([&READERS[..], &WRITERS].concat())
        }
    };
    match &tools {
        Some(tools) => {
            command.option("--settings-file", setup.write("settings.json", &settings(setup, tools)?.to_string())?)
        }
        None => command.args(["--dangerously-allow-all"]),
    };
    command.args(setup.extra_args());
    Ok(Launch { notes, ..Launch::new(command, AmpStream::new(spec.resume.clone(), tools)) })
}

/// The user's settings, with only `tools` allowed. Amp's built-in rules would allow even sending mail.
fn settings(setup: &Setup, tools: &[&str]) -> Result<Value, String> {
    let usual = config_folder(setup.env, "XDG_CONFIG_HOME", ".config").join("amp/settings.json");
    let mut settings = read_json_config(&setup.env.get("AMP_SETTINGS_FILE").map_or(usual, Into::into))?;
    settings.remove("amp.mcpServers");
    let own = settings.remove("amp.permissions").unwrap_or_default();
    let refusals = own.as_array().into_iter().flatten().filter(|rule| rule["action"] == "reject").cloned();
    let folders: Vec<_> = [&setup.spec.cwd]
        .into_iter()
        .chain(&setup.spec.add_dirs)
        .map(|folder| format!("{}/*", folder.display()))
        .collect();
    let escapes =
        WRITERS.map(|tool| json!({"tool": tool, "matches": {"path": ["*/../*", "*/.git/*"]}, "action": "reject"}));
    let allowed = tools.iter().map(|tool| match WRITERS.contains(tool) {
        true => json!({"tool": tool, "matches": {"path": folders}, "action": "allow"}),
        false => json!({"tool": tool, "action": "allow"}),
    });
    let rules = refusals.chain(escapes).chain(allowed).chain([json!({"tool": "*", "action": "reject"})]);
    settings.insert("amp.permissions".into(), rules.collect());
    settings.insert("amp.dangerouslyAllowAll".into(), false.into());
    settings.insert("amp.tools.enable".into(), tools.into());
    Ok(settings.into())
}
