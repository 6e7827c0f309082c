//! Codex. Read-only runs use `exec`, the only transport that can ignore allow rules; the others use `app-server`.

use std::path::{Path, PathBuf};

use super::cli::{low_at_least, named, uuid};
use super::codex_config::{Config, spellings};
use super::codex_log::Rollouts;
use super::config::{CONFIG_FILE_BYTES, config_folder};
use super::{Abilities, Account, Cli, Harness, Launch, Metering, Setup, State, USUAL};
use crate::dialect::{CodexExec, CodexServer};
use crate::run::{Env, Event, Permission};
use crate::store::files;
use crate::store::settings::{HarnessSettings, Transport};
use crate::supervisor::{Command, forbids_user_namespaces};
use crate::workspace::instructions::Instructions;
use crate::workspace::{self, Litter};

pub const HARNESS: Harness = Harness {
    name: "codex",
    title: "Codex",
    install: "with `npm install -g @openai/codex`",
    price_provider: "openai",
    sign_in: "run `codex login` in a terminal, or correct the key of Codex's provider",
    checked_version: Some("0.177.3"),
    account: |cli, env| Box::pin(account(cli, env)),
    // Even the server may say nothing of a command that the sandbox blocks at once.
    abilities: |settings, permission| Abilities {
        steers: !uses_exec(settings, permission),
        hides_denials: true,
        ..Abilities::of(Metering::Estimated)
    },
    native_modes: &[("workspace-write", Permission::Edit)],
    // Codex has no names that follow its releases. The conformance suite checks these against its list.
    model_of_size: |size, _| Some(size.pick(["gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"]).into()),
    thinking: low_at_least,
    executable_config: &[".codex/config.toml", ".codex/rules", ".codex/hooks.json"],
    session_id: uuid,
    state: |_| State::OwnSandbox,
    plan: |setup, command| Box::pin(plan(setup, command)),
    ..USUAL
};

const ALWAYS: [&str; 3] = [
    r#"approval_policy="never""#,
    // Otherwise an unreachable provider is retried until our timeout.
    "features.unbounded_connection_retries=false",
    // Otherwise the process lingers for seconds after its answer.
    "analytics.enabled=false",
];

/// Each of these runs programs outside the sandbox.
const READ_ONLY: [&str; 4] = ["features.hooks=false", "features.plugins=false", "features.apps=false", "notify=[]"];

/// The server takes no profile.
fn uses_exec(settings: &HarnessSettings, permission: Permission) -> bool {
    permission == Permission::Readonly || settings.transport == Some(Transport::Stdout) || profile(settings).is_some()
}

/// The profile that the setting `args` names.
fn profile(settings: &HarnessSettings) -> Option<&str> {
    let mut args = settings.args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        match arg.split_once('=') {
            Some(("--profile", name)) => return Some(name),
            _ if matches!(arg, "--profile" | "-p") => return args.next(),
            _ => {}
        }
    }
    None
}

async fn account(cli: &Cli, env: &Env) -> Account {
    let config =
        Config::of_user(&config_folder(env, "CODEX_HOME", ".codex"), profile(&cli.settings)).unwrap_or_default();
    match (config.key_variable(), &config.model_provider) {
        (Some(name), _) if env.contains_key(name) => return Account::SignedIn(format!("key in {name}")),
        (Some(_), _) => return Account::SignedOut,
        (None, Some(name)) if name != "openai" => return Account::SignedIn(format!("provider {name}")),
        _ => {}
    }
    let Some(answer) = cli.ask(&["login", "status"], env).await else { return Account::Unknown };
    let said = format!("{}\n{}", String::from_utf8_lossy(&answer.stdout), answer.stderr);
    match answer.code {
        Some(0) if said.contains("ChatGPT") => Account::SignedIn("ChatGPT subscription".into()),
        Some(0) if said.contains("API key") => Account::SignedIn("key saved by `codex login`".into()),
        _ if said.contains("Not logged in") => Account::SignedOut,
        _ => Account::Unknown,
    }
}

/// If its sandbox cannot start, each of Codex's tools fails, and nothing in its output tells.
async fn sandbox_fault(setup: &Setup<'_>) -> Option<String> {
    // Asking Codex takes a fifth of a second, so it is asked only where there is a reason to.
    if setup.permission == Permission::Danger || !forbids_user_namespaces().await {
        return None;
    }
    let trial = setup.cli.ask(&["sandbox", "--", "/bin/sh", "-c", ":"], &setup.cli.env(setup.env)).await?;
    trial.stderr.lines().find(|line| line.starts_with("bwrap:")).map(|line| {
        format!(
            "Codex's sandbox cannot start on this machine, so it can neither read nor edit files ({line}). Allow user \
             namespaces, or use another harness."
        )
    })
}

async fn plan(setup: &Setup<'_>, mut command: Command) -> Result<Launch, String> {
    let (spec, cwd) = (setup.spec, setup.spec.cwd.as_path());
    let user_folder = config_folder(setup.env, "CODEX_HOME", ".codex");
    let sandbox = setup.mode(["read-only", "workspace-write", "danger-full-access"]);
    let is_exec = uses_exec(&setup.cli.settings, setup.permission);
    let users = Config::of_user(&user_folder, profile(&setup.cli.settings))?;
    if is_exec {
        // A resumed session would otherwise keep its first folder, and full access if it ever had it.
        command.args(["exec", "--json", "--skip-git-repo-check"]).option("--sandbox", sandbox).option("--cd", cwd);
    }
    command.args(setup.extra_args());

    let (mut notes, mut left_out) = (Vec::new(), Vec::new());
    match sandbox_fault(setup).await {
        Some(fault) if setup.permission == Permission::Edit => return Err(fault),
        // It can still answer from its prompt, which may hold a diff.
        fault => notes.extend(fault),
    }
    let mut overrides = ALWAYS.map(String::from).to_vec();
    if setup.permission == Permission::Readonly {
        // `--ignore-rules` also drops forbidding rules. So it is left out if the user has those and no rule allows.
        match [user_folder.as_path(), Path::new("/etc/codex")].map(Rules::in_folder) {
            [users, system] if users.may_allow || system.may_allow || !users.forbids => {
                command.args(["--ignore-rules"]);
                notes.extend(users.forbids.then(|| {
                    "Codex ran without your rules, the forbidding ones too: it cannot ignore only those that allow."
                        .into()
                }));
            }
            _ => {}
        }
        overrides.extend(READ_ONLY.map(String::from));
        // Overrides are merged into the configuration, so each server has to be switched off by name.
        let servers: Vec<_> = users.mcp_servers.keys().cloned().collect();
        overrides.push(table("mcp_servers", servers.clone(), "enabled=false"));
        left_out.extend(named("your MCP servers", servers));
        left_out.extend(user_folder.join("hooks.json").exists().then(|| "your hooks".to_owned()));
        left_out.extend(named("your plugins", users.plugins.keys().cloned()));
        // The flags and overrides outrank a profile, so it cannot widen the run.
        command.options([("--profile", profile(&setup.cli.settings))]);
    } else if !spec.add_dirs.is_empty() {
        let roots = users.writable_roots(setup).into_iter().chain(spec.add_dirs.clone());
        let folders: serde_json::Value = roots.map(|folder| folder.to_string_lossy().into_owned()).collect();
        overrides.push(format!("sandbox_workspace_write.writable_roots={folders}"));
    }
    let mut prompt = None;
    if !setup.loads_project_config {
        // Codex may have saved its trust for a parent folder, for the path without links, or for a copy's project.
        let places = [cwd, spec.origin()].map(spellings).concat();
        let folders =
            places.iter().flat_map(|place| place.ancestors()).map(|folder| folder.to_string_lossy().into_owned());
        overrides.push(table("projects", folders, r#"trust_level="untrusted""#));
        if Rules::in_folder(&spec.origin().join(".codex")).forbids {
            notes.push("Codex ran without the project's .codex/rules, which forbid some commands: it loads them only with the project's other configuration.".into());
        }
        // Codex does not read these in a project that is marked untrusted.
        let fallbacks = users.project_doc_fallback_filenames.iter().map(String::as_str);
        let names: Vec<_> = ["AGENTS.override.md", "AGENTS.md"].into_iter().chain(fallbacks).collect();
        prompt = setup.prompt_after(Instructions::of_project(cwd, &names), &mut left_out);
    } else if spec.host.is_some() || spec.isolation.is_some() && users.trusts(spec.origin()) {
        // Codex trusts by path, and cannot tell that this is a copy of a trusted project.
        let copy = spellings(workspace::root(cwd)).map(|folder| folder.to_string_lossy().into_owned());
        overrides.push(table("projects", copy, r#"trust_level="trusted""#));
    }
    overrides.extend(setup.thinking().map(|effort| format!("model_reasoning_effort={effort:?}")));
    // Codex calls `-c` deprecated, but has no other flag for most of these. One that has dropped it refuses to start.
    for setting in overrides {
        command.option("-c", setting);
    }

    let (model, resume) = (spec.model.as_deref(), spec.resume.as_deref());
    let launch = if is_exec {
        command.options([("--model", model), ("resume", resume)]).args(["-"]);
        let log = Box::new(Rollouts::watch(user_folder.join("sessions"), resume));
        Launch { log: Some(log), ..Launch::new(command, CodexExec::new(spec.resume.clone())) }
    } else {
        command.args(["app-server"]);
        Launch::new(command, CodexServer::new(sandbox, model, resume))
    };
    let litter =
        (setup.permission == Permission::Edit).then(|| Litter::watch(cwd, &[".agents", ".aws", ".codex", ".git"]));
    let events = Vec::from_iter(users.payer(&user_folder).map(Event::PaidBy));
    Ok(Launch { prompt, litter, notes, left_out, events, ..launch })
}

/// What a `rules` folder holds. Rules are programs, so this only searches their text, and in doubt sets `may_allow`.
struct Rules {
    forbids: bool,
    may_allow: bool,
}

impl Rules {
    fn in_folder(folder: &Path) -> Self {
        let read = |path: &PathBuf| files::read_text(path, CONFIG_FILE_BYTES).unwrap_or_default() + "\n";
        let text: String = files::list(&folder.join("rules")).iter().map(read).collect();
        let code: String = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let text = code.replace([' ', '\'', '"'], "");
        let narrows = |rule: &str| rule.contains("decision=forbidden") || rule.contains("decision=prompt");
        // A rule without a decision allows.
        let may_allow = text.contains("=allow") || !text.split("_rule(").skip(1).all(narrows) || text.contains('#');
        Self { forbids: text.contains("decision=forbidden"), may_allow }
    }
}

/// `name={"key"={entry},…}` in TOML.
fn table(name: &str, keys: impl IntoIterator<Item = String>, entry: &str) -> String {
    let keys: std::collections::BTreeSet<_> = keys.into_iter().collect();
    let rows: Vec<_> = keys.into_iter().map(|key| format!("{}={{{entry}}}", serde_json::Value::from(key))).collect();
    format!("{name}={{{}}}", rows.join(","))
}
