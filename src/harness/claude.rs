//! Claude Code. Its `plan` mode runs commands, so read-only is built from `dontAsk` and `--restricted`.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::cli::{low_at_least, named, uuid};
use super::config::{config_folder, home, read_json_config};
use super::{Abilities, Account, Cli, Harness, Launch, Metering, Setup, State, USUAL, claude_memory, claude_rules};
use crate::dialect::ClaudeStream;
use crate::run::{Env, Event, Payer, Permission};
use crate::store::files;
use crate::supervisor::{self, Command};
use crate::workspace::{self, Litter};

pub const HARNESS: Harness = Harness {
    name: "claude",
    title: "Claude Code",
    install: "with `npm install -g @anthropic-ai/claude-code`",
    sign_in: "run `claude auth login` in a terminal, or correct the key that Claude Code is given",
    checked_version: Some("2.1.358"),
    account: |cli, env| Box::pin(account(cli, env)),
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
    state: |_| State::OwnSandbox,
    plan: |setup, command| Box::pin(plan(setup, command)),
    ..USUAL
};

/// The settings that allow something or load programs, which would break read-only. So does any that has a `command`.
const WIDENING_SETTINGS: [&str; 11] = [
    "hooks",
    "permissions",
    "sandbox",
    "autoMode",
    "agent",
    "enabledPlugins",
    "extraKnownMarketplaces",
    "mcpServers",
    "enabledMcpjsonServers",
    "enableAllProjectMcpServers",
    "otelHeadersHelper",
];

const KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// With any of these, Claude Code does not use a subscription.
const GATEWAY_VARIABLES: [&str; 4] =
    ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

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
    let users = read_json_config(&user_folder.join("settings.json"))?;
    let (state, has_subscription) = own_state(setup.env);
    let is_set =
        |name: &str| setup.env.contains_key(name) || users.get("env").is_some_and(|env| env.get(name).is_some());
    let mut events = Vec::new();
    if has_subscription && !GATEWAY_VARIABLES.into_iter().any(is_set) {
        // Claude's first event corrects this if a key pays.
        events.push(Event::PaidBy(Payer::Subscription));
        events
            .extend(setup.env.get(KEY_VARIABLE).filter(|key| !key.is_empty()).map(|_| Event::NoteOnce(key_warning())));
    }
    let (mut litter, mut left_out) = (None, Vec::new());
    let settings = match setup.permission {
        Permission::Readonly => {
            command.args(["--restricted", "--strict-mcp-config"]);
            command.option("--tools", "Read,Grep,Glob,Bash");
            // A review from a subfolder needs the rest of the repository.
            let root = workspace::root(&spec.cwd);
            if root != spec.cwd && Some(root) != home(setup.env) {
                command.option("--add-dir", root);
            }
            let (kept, dropped) = harmless_settings(users);
            left_out.extend(named("your settings", dropped));
            left_out.extend(named(
                "your MCP servers",
                state["mcpServers"].as_object().into_iter().flatten().map(|(name, _)| name.clone()),
            ));
            left_out.extend(user_folder.join("skills").exists().then(|| "your skills".to_owned()));
            Some(kept)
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
    let of_project = &state["projects"][&*workspace::root(spec.origin()).to_string_lossy()];
    let instructions =
        claude_memory::instructions(setup, &user_folder, of_project["hasClaudeMdExternalIncludesApproved"] == true)
            .await;
    left_out.extend(instructions.left_out());
    if let Some(instructions) = instructions.text() {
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
    Ok(Launch { litter, left_out, events, ..Launch::new(command, ClaudeStream::new(spec.resume.as_deref())) })
}

/// What a read-only run gets of the user's settings, and the names of the rest.
fn harmless_settings(users: Map<String, Value>) -> (Value, Vec<String>) {
    let (dropped, mut kept): (Map<_, _>, Map<_, _>) = users
        .into_iter()
        .partition(|(key, value)| WIDENING_SETTINGS.contains(&key.as_str()) || value.get("command").is_some());
    // A template may name `plan`, which would otherwise leave shell commands to a check on the vendor's side.
    kept.insert("useAutoModeDuringPlan".into(), false.into());
    let name = |(key, value): (String, Value)| match key.as_str() {
        // Its deny and ask rules are added again.
        "permissions" => value.get("allow").map(|_| "permissions.allow".to_owned()),
        "statusLine" | "fileSuggestion" => None,
        _ => Some(key),
    };
    (kept.into(), dropped.into_iter().filter_map(name).collect())
}

/// Claude's `.claude.json`, and whether it is signed in with a subscription.
fn own_state(env: &Env) -> (Value, bool) {
    let read = |folder: &str, name: &str| {
        files::read_json::<Value>(&config_folder(env, "CLAUDE_CONFIG_DIR", folder).join(name)).unwrap_or_default()
    };
    let (state, credentials) = (read("", ".claude.json"), read(".claude", ".credentials.json"));
    // On macOS the credentials are in the keychain.
    let is_signed_in = credentials["claudeAiOauth"].is_object() || state["oauthAccount"].is_object();
    (state, is_signed_in || env.contains_key("CLAUDE_CODE_OAUTH_TOKEN"))
}

fn key_warning() -> String {
    format!(
        "Claude Code has a subscription, but bills the key in {KEY_VARIABLE}. To use the subscription, set delegate.harnesses.claude.withholdEnv to [\"{KEY_VARIABLE}\"]."
    )
}

async fn account(cli: &Cli, env: &Env) -> Account {
    let answer = cli.ask(&["auth", "status"], env).await;
    let status: Value = answer.and_then(|answer| serde_json::from_slice(&answer.stdout).ok()).unwrap_or_default();
    let field = |name: &str| status[name].as_str();
    Account::SignedIn(match (status["loggedIn"].as_bool(), field("apiKeySource"), field("subscriptionType")) {
        (None, ..) => return Account::Unknown,
        (Some(false), ..) => return Account::SignedOut,
        (_, Some(KEY_VARIABLE), _) if own_state(env).1 => {
            format!("key in {KEY_VARIABLE}, and not your subscription (see withholdEnv)")
        }
        (_, Some(source), _) => format!("key in {source}"),
        (_, _, Some(plan)) => {
            format!("{plan} subscription{}", field("email").map(|email| format!(" of {email}")).unwrap_or_default())
        }
        _ => field("apiProvider")
            .filter(|name| *name != "firstParty")
            .or(field("authMethod"))
            .unwrap_or_default()
            .to_owned(),
    })
}

/// Having bubblewrap is not enough: containers and some distributions forbid the namespaces that it needs.
async fn sandbox_works(setup: &Setup<'_>) -> bool {
    let find = |name| supervisor::find_program(name, setup.env);
    let (Some(bubblewrap), Some(_)) = (find("bwrap"), find("socat")) else { return false };
    let mut probe = Command::new(bubblewrap, Path::new("/"), setup.env.clone());
    probe.args(["--ro-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "/bin/sh", "-c", ":"]);
    supervisor::capture(&probe, 10_000, SANDBOX_PROBE_TIMEOUT).await.is_ok_and(|probed| probed.code == Some(0))
}
