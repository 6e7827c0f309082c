//! Claude Code. Its `plan` mode runs commands, so read-only is built from `dontAsk` and `--restricted`.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::cli::{low_at_least, uuid};
use super::config::{config_folder, home, read_json_config};
use super::{Abilities, Harness, Launch, Metering, Setup, USUAL, claude_rules};
use crate::dialect::ClaudeStream;
use crate::run::Permission;
use crate::supervisor::{self, Command};
use crate::workspace::instructions::Instructions;
use crate::workspace::{self, Litter};

pub const HARNESS: Harness = Harness {
    name: "claude",
    title: "Claude Code",
    install: "with `npm install -g @anthropic-ai/claude-code`",
    price_provider: "anthropic",
    abilities: |_, _| Abilities { steers: true, ..Abilities::of(Metering::Capped) },
    native_modes: &[
        ("plan", Permission::Readonly),
        ("manual", Permission::Edit),
        ("default", Permission::Edit),
        ("dontAsk", Permission::Edit),
    ],
    model_of_size: |size, _| Some(size.pick(["haiku", "sonnet", "opus"]).into()),
    knows_claude_names: true,
    thinking: low_at_least,
    executable_config: &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
    unreadable: claude_rules::unreadable,
    session_id: uuid,
    plan: |setup, command| Box::pin(plan(setup, command)),
    ..USUAL
};

/// What a read-only run keeps of the user's settings: how to sign in, and which model to use.
/// The user's hooks and allow rules would break read-only.
const SIGN_IN_SETTINGS: [&str; 8] = [
    "env",
    "model",
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "forceLoginMethod",
    "forceLoginOrgUUID",
];

/// Tools that wait for a person, leave the workspace, or schedule work for after the run.
const INTERACTIVE_TOOLS: &str =
    "AskUserQuestion,EnterPlanMode,ExitPlanMode,EnterWorktree,ExitWorktree,CronCreate,ScheduleWakeup";

const SANDBOX_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

async fn plan(setup: &Setup<'_>, mut command: Command) -> Result<Launch, String> {
    let spec = setup.spec;
    // A background task would keep the process alive for further turns, each with a result of its own.
    command.env.insert("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS".into(), "1".into());
    command.args(["-p", "--verbose", "--include-partial-messages", "--replay-user-messages"]);
    command.option("--permission-mode", setup.mode(["dontAsk", "acceptEdits", "bypassPermissions"]));
    command.option("--input-format", "stream-json").option("--output-format", "stream-json");

    let user_folder = config_folder(setup.env, "CLAUDE_CONFIG_DIR", ".claude");
    let mut litter = None;
    let settings = match setup.permission {
        Permission::Readonly => {
            command.args(["--restricted", "--strict-mcp-config"]);
            command.option("--tools", "Read,Grep,Glob,Bash");
            // A review from a subfolder needs the rest of the repository.
            let root = workspace::root(&spec.cwd);
            if root != spec.cwd && Some(root) != home(setup.env) {
                command.option("--add-dir", root);
            }
            Some(sign_in_settings(&user_folder.join("settings.json"))?)
        }
        Permission::Edit => {
            command.option("--permission-prompt-tool", "stdio");
            sandbox_works(setup).await.then(|| {
                litter = Some(Litter::watch(&spec.cwd, &[".claude/.cc-writes", ".claude"]));
                json!({"sandbox": {
                    "enabled": true,
                    "failIfUnavailable": true,
                    "allowUnsandboxedCommands": false,
                    "autoAllowBashIfSandboxed": true,
                }})
            })
        }
        Permission::Danger => None,
    };
    if setup.permission != Permission::Readonly {
        command.option("--disallowedTools", INTERACTIVE_TOOLS);
        if !setup.loads_project_config {
            command.option("--setting-sources", "user");
        }
    }

    let mut settings = settings.unwrap_or(json!({}));
    settings["permissions"] = claude_rules::narrowing(spec.origin(), &spec.cwd, setup.env)?;
    command.option("--settings", setup.write("settings.json", &settings.to_string())?);
    if let Some(instructions) = instructions(setup, &user_folder).text() {
        command.option("--append-system-prompt-file", setup.write("instructions.md", &instructions)?);
    }
    for folder in setup.other_folders() {
        command.option("--add-dir", folder);
    }
    command.options([
        ("--model", spec.model.as_deref()),
        ("--resume", spec.resume.as_deref()),
        ("--effort", setup.thinking()),
    ]);
    command.options([("--max-budget-usd", setup.budget_usd.map(|usd| usd.to_string()))]);
    if setup.cli.settings.session_persistence == Some(false) {
        command.args(["--no-session-persistence"]);
    }
    command.args(setup.extra_args());
    Ok(Launch { litter, ..Launch::new(command, ClaudeStream::new(spec.resume.as_deref())) })
}

fn sign_in_settings(path: &Path) -> Result<Value, String> {
    let mut settings = read_json_config(path)?;
    settings.retain(|key, _| SIGN_IN_SETTINGS.contains(&key.as_str()));
    // A template may name `plan`, which would otherwise leave shell commands to a check on the vendor's side.
    settings.insert("useAutoModeDuringPlan".into(), false.into());
    Ok(settings.into())
}

/// The instruction files that the tier's flags keep Claude from reading by itself.
fn instructions(setup: &Setup, user_folder: &Path) -> Instructions {
    let mut instructions = Instructions::default();
    if setup.permission == Permission::Readonly {
        instructions.add(&user_folder.join("CLAUDE.md"), Path::new("/"));
    }
    if !setup.loads_project_config {
        let root = workspace::root(&setup.spec.cwd);
        for folder in workspace::folders_down_to(&setup.spec.cwd) {
            let found = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"]
                .map(|name| instructions.add(&folder.join(name), root));
            if !found.contains(&true) {
                instructions.add(&folder.join("AGENTS.md"), root);
            }
        }
    }
    instructions
}

/// Having bubblewrap is not enough: containers and some distributions forbid the namespaces that it needs.
async fn sandbox_works(setup: &Setup<'_>) -> bool {
    let find = |name| supervisor::find_program(name, setup.env);
    let (Some(bubblewrap), Some(_)) = (find("bwrap"), find("socat")) else { return false };
    let mut probe = Command::new(bubblewrap, Path::new("/"), setup.env.clone());
    probe.args(["--ro-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "/bin/sh", "-c", ":"]);
    supervisor::capture(&probe, 10_000, SANDBOX_PROBE_TIMEOUT).await.is_ok_and(|probed| probed.code == Some(0))
}
