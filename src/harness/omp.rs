//! omp (oh-my-pi), over its RPC mode. Its `write` mode is not confined to the workspace, so an edit run asks us.

use serde_json::json;

use super::cli::named;
use super::config::{CONFIG_FILE_BYTES, existing, home, in_home, place};
use super::{Abilities, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::PiRpc;
use crate::run::{Env, ModelSize, Permission};
use crate::store::files;
use crate::supervisor::Command;
use crate::workspace::instructions::Instructions;
use crate::workspace::reach::{self, Reach};

pub const HARNESS: Harness = Harness {
    name: "omp",
    title: "omp",
    install: "with `bun install -g @oh-my-pi/pi-coding-agent`",
    sign_in: "start `omp` in a terminal and use its /login, or correct the key of omp's provider",
    checked_version: Some("18.2.3"),
    abilities: |_, _| Abilities { steers: true, ..Abilities::of(Metering::EachRequest) },
    model_of_size,
    knows_claude_names: true,
    native_modes: &[("always-ask", Permission::Edit), ("write", Permission::Edit)],
    executable_config: &[".omp/extensions", ".omp/hooks", ".omp/tools", ".omp/mcp.json", ".claude/tools", ".mcp.json"],
    // Our overlay could override single keys of these files, but too many of their keys can name a program.
    unavoidable_config: |folder, _| existing(folder, &[".omp/config.yml", ".omp/config.yaml", ".omp/settings.json"]),
    state: |env| State::in_folder(place("~/.omp", env), &SETTINGS),
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
    ..USUAL
};

/// The user's own choice for that role. For a role that is not set, omp would look among all providers.
fn model_of_size(size: ModelSize, env: &Env) -> Option<String> {
    let config = files::read_text(&home(env)?.join(".omp/agent/config.yml"), CONFIG_FILE_BYTES).ok()?;
    let config: serde_json::Value = serde_saphyr::from_str(&config).ok()?;
    Some(config["modelRoles"][size.pick(["smol", "default", "slow"])].as_str()?.into())
}

const USER_FILES: [&str; 6] = ["mcp.json", "rules", "skills", "extensions", "hooks", "tools"];
const SETTINGS: [&str; 9] = [
    "agent/config.yml",
    "agent/models.yml",
    "agent/mcp.json",
    "agent/AGENTS.md",
    "agent/rules",
    "agent/skills",
    "agent/extensions",
    "agent/hooks",
    "agent/tools",
];
const MODES: [&str; 3] = ["always-ask", "write", "yolo"];

/// Where omp looks for tools, hooks, servers and settings. Its sources for `AGENTS.md` and `CLAUDE.md` are not listed.
const DISCOVERY_SOURCES: [&str; 16] = [
    "native",
    "claude",
    "codex",
    "opencode",
    "cline",
    "claude-plugins",
    "ssh-json",
    "cursor",
    "agent-plugins",
    "windsurf",
    "gemini",
    "mcp-json",
    "github",
    "vscode",
    "omp-plugins",
    "agents",
];

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    let spec = setup.spec;
    let mode = setup.mode(["always-ask", "always-ask", "yolo"]);
    if !MODES.contains(&mode) {
        return Err(format!("omp would take the unknown mode {mode:?} for yolo. Name one of: {}.", MODES.join(", ")));
    }
    // Bun runs the `bunfig.toml` of the folder that it starts in.
    command.cwd = setup.scratch.join("empty");
    files::create_folder(&command.cwd).map_err(|error| format!("Cannot create {}: {error}.", command.cwd.display()))?;
    // omp is a fork of pi, and would take pi's folders for its own.
    command.env.retain(|name, _| !matches!(name.as_str(), "PI_CODING_AGENT_DIR" | "PI_PACKAGE_DIR" | "PWD"));
    command.option("--mode", "rpc").option("--cwd", &spec.cwd).option("--approval-mode", mode).args(["--no-title"]);

    // Work in the background would go on after the answer.
    let mut overlay = json!({"async": {"enabled": false}, "bash": {"autoBackground": {"enabled": false}}});
    if setup.permission != Permission::Danger {
        // The `task` tool is left out, because omp's sub-agents may do anything.
        let (tools, writes) = match setup.permission {
            Permission::Edit => ("read,grep,glob,edit,write,bash,todo,web_search", "prompt"),
            _ => ("read,grep,glob", "deny"),
        };
        command.option("--tools", tools);
        overlay["tools"] = json!({"xdev": false, "approval": {"write": writes, "edit": writes}});
        // Only in this mode does `edit` name its file in an argument, which a permission request can check.
        overlay["edit"] = json!({"mode": "replace"});
        command.set("PI_EDIT_VARIANT", "replace");
    }
    let (mut left_out, mut instructions) = (Vec::new(), Instructions::default());
    if !setup.loads_project_config {
        // omp cannot skip a project's files without skipping the user's.
        let folder = home(setup.env).unwrap_or(setup.scratch).join(".omp/agent");
        instructions.add(&folder.join("AGENTS.md"), Instructions::anywhere());
        left_out.extend(named(
            "your configuration",
            existing(&folder, &USER_FILES).iter().map(|path| files::name(path).to_string()),
        ));
        command.args(["--no-extensions", "--no-lsp"]);
        overlay["disabledProviders"] = json!(DISCOVERY_SOURCES);
        overlay["mcp"] = json!({"enableProjectConfig": false});
        overlay["bash"]["direnv"] = json!("off");
    }
    command.option("--config", setup.write("overlay.yml", &overlay.to_string())?);
    for folder in setup.other_folders() {
        command.option("--add-dir", folder);
    }
    command.options([
        ("--model", spec.model.as_deref()),
        ("--resume", spec.resume.as_deref()),
        ("--thinking", setup.thinking()),
    ]);
    command.args(setup.extra_args());
    let prompt = setup.prompt_after(instructions, &mut left_out);
    let prompt = Some(without_outside_mentions(setup, prompt.as_deref().unwrap_or(setup.prompt)));
    Ok(Launch { prompt, left_out, ..Launch::new(command, PiRpc::omp(spec.resume.clone())) })
}

/// omp inlines the file of each `@path` in a prompt. This escapes the `@` where the path is outside the workspace.
fn without_outside_mentions(setup: &Setup, prompt: &str) -> String {
    let cwd = setup.spec.cwd.as_path();
    let leads_outside = |after: &str| {
        let name = match after.chars().next() {
            Some(quote @ ('"' | '\'')) => after[1..].split(quote).next(),
            _ => after
                .split(char::is_whitespace)
                .next()
                .map(|word| word.trim_matches(|c| "`\"'()[]{}<>,;:!?".contains(c)).trim_end_matches('.')),
        };
        let name = name.unwrap_or_default();
        let path = in_home(name, setup.env).unwrap_or_else(|| cwd.join(name));
        !name.is_empty() && path.exists() && reach::of_path(&path, &[cwd]) == Reach::Outside
    };
    let mut pieces = prompt.split('@');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, after| text + if leads_outside(after) { "\\@" } else { "@" } + after)
}
