//! OpenCode, through `run` or its ACP server. Its `plan` agent leaves the shell open, so each run brings its own agent.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::cli::named;
use super::config::{config_folder, existing, merge, read_json_config};
use super::opencode_config::{CONFIG_FILES, Configs, Project, add_ignore_files, user_config};
use super::{Abilities, Account, Harness, Launch, Metering, Setup, State, USUAL, Unreadable};
use crate::dialect::acp::{Acp, AcpConfig, Counting, Quirks};
use crate::dialect::{OpenCodeRun, is_opencode_denial, opencode_retry};
use crate::run::{Env, Permission, ShellPolicy, random_hex};
use crate::store::settings::Transport;
use crate::supervisor::Command;
use crate::workspace::instructions::Instructions;
use crate::workspace::reach::{self, Reach};
use crate::workspace::{self, Git, Litter, inventory};

pub const HARNESS: Harness = Harness {
    name: "opencode",
    title: "OpenCode",
    install: "with `npm install -g opencode-ai`",
    transports: &[Transport::Stdout, Transport::Acp],
    sign_in: "run `opencode auth login` in a terminal, or correct the key of OpenCode's provider",
    checked_version: Some("1.19.5"),
    account: |_, env| Box::pin(async { account(env) }),
    abilities: |settings, _| match settings.transport {
        Some(Transport::Acp) => Abilities { steers: true, ..Abilities::of(Metering::AtTheEnd) },
        _ => Abilities { tells_context: false, ..Abilities::of(Metering::EachRequest) },
    },
    model_of_size: |size, env| {
        Some(user_config(env).ok()?[size.pick([Some("small_model"), None, None])?].as_str()?.into())
    },
    native_modes: &[("plan", Permission::Readonly), ("build", Permission::Edit)],
    executable_config: &["opencode.json", "opencode.jsonc", ".opencode"],
    unavoidable_config: |folder, _| plugins(folder),
    state,
    unreadable,
    plan: |setup, command| Box::pin(plan(setup, command)),
    ..USUAL
};

const GOVERNED_TOOLS: [&str; 6] = ["read", "glob", "grep", "list", "edit", "bash"];
/// A sub-agent's cost is never reported, and the others wait for a person.
const DENIED_TOOLS: [&str; 4] = ["task", "question", "plan_enter", "plan_exit"];
const READING_TOOLS: [&str; 6] = ["read", "glob", "grep", "list", "todowrite", "skill"];
const SHELL_DENIAL: &str = "The shell command needed approval, and OpenCode's `run` cannot ask. \
    Set delegate.editShell to \"sandbox\" or \"allow\", or delegate.harnesses.opencode.transport to \"acp\".";

fn state(env: &Env) -> State {
    let folder = |(variable, usual)| config_folder(env, variable, usual).join("opencode");
    let folders = [("XDG_DATA_HOME", ".local/share"), ("XDG_STATE_HOME", ".local/state"), ("XDG_CACHE_HOME", ".cache")];
    State::Known { folders: folders.map(folder).into(), settings: vec![folder(("XDG_CONFIG_HOME", ".config"))] }
}

/// The plugins in a folder, and the files that name any. OpenCode loads them at start-up whatever it is told.
fn plugins(folder: &Path) -> Vec<PathBuf> {
    let names_plugins = |path: &PathBuf| {
        // One that we cannot read may still be readable to OpenCode.
        read_json_config(path).map_or(true, |config| config.contains_key("plugin") || config.contains_key("plugins"))
    };
    let configs = [existing(folder, &CONFIG_FILES), existing(&folder.join(".opencode"), &CONFIG_FILES)].concat();
    existing(folder, &[".opencode/plugin", ".opencode/plugins"])
        .into_iter()
        .chain(configs.into_iter().filter(names_plugins))
        .collect()
}

async fn plan(setup: &Setup<'_>, mut command: Command) -> Result<Launch, String> {
    let (spec, is_acp) = (setup.spec, setup.cli.settings.transport == Some(Transport::Acp));
    // The name is random, so that no configuration file can add permissions to this agent.
    let own_agent = format!("deputy-{}", random_hex(12));
    let agent = setup.mode([&own_agent; 3]);
    let configs = Configs::read(spec.origin(), setup.env, Project::of(setup))?;
    let (rules, users, mut as_by_hand) = (rules(setup, &configs).await?, &configs.users, json!({}));
    let loaded = [Some(users), setup.loads_project_config.then_some(&configs.of_project)];
    for config in loaded.into_iter().flatten().filter(|_| agent == own_agent) {
        let mut defined = config["agent"]["build"].as_object().cloned().unwrap_or_default();
        defined.retain(|key, _| !matches!(key.as_str(), "permission" | "tools" | "disable" | "name"));
        merge(&mut as_by_hand, defined.into());
    }
    let model = spec.model.clone().or_else(|| as_by_hand["model"].as_str().map(String::from));
    merge(&mut as_by_hand, json!({"mode": "primary", "permission": rules}));
    let ours = json!({
        "agent": {agent: as_by_hand, "title": {"disable": true}},
        "experimental": {"continue_loop_on_deny": true},
        "share": "disabled",
    });
    let mut config: Value =
        setup.env.get("OPENCODE_CONFIG_CONTENT").and_then(|own| serde_json::from_str(own).ok()).unwrap_or(json!({}));
    merge(&mut config, ours);
    let mut left_out = Vec::new();
    if setup.permission == Permission::Readonly {
        let servers =
            users["mcp"].as_object().into_iter().flatten().map(|(name, _)| (name.clone(), json!({"enabled": false})));
        let servers: Map<_, _> = servers.collect();
        left_out.extend(named("your MCP servers", servers.keys().cloned()));
        merge(&mut config, json!({"mcp": servers}));
    }
    let mut prompt = None;
    if !setup.loads_project_config {
        // Each of these can run a program of the repository's.
        merge(&mut config, json!({"lsp": false, "formatter": false, "snapshot": false}));
        command.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        prompt = setup.prompt_after(Instructions::of_project(&spec.cwd, &["AGENTS.md", "CLAUDE.md"]), &mut left_out);
    }
    // Sub-agents follow the global rules, and not their parent's.
    command.set("OPENCODE_CONFIG_CONTENT", config.to_string()).set("OPENCODE_PERMISSION", rules.to_string());
    // Its ACP server also listens on loopback, by default for anyone.
    command.set("OPENCODE_SERVER_PASSWORD", random_hex(24));

    if setup.sandbox.is_some() {
        add_ignore_files(setup);
    }
    let log = ["--print-logs", "--log-level", "ERROR"];
    let launch = if is_acp {
        command.args(["acp"]).args(log).option("--cwd", &spec.cwd).args(setup.extra_args());
        let quirks = Quirks {
            counting: Counting::LastRequestOnly,
            is_denial: is_opencode_denial,
            read_retry: opencode_retry,
            ..Quirks::NONE
        };
        let acp = AcpConfig { add_dirs: Vec::new(), quirks, ..setup.acp_config(agent) };
        Launch::new(command, Acp::new(acp))
    } else {
        command
            .args(["run", "--format", "json", "--thinking"])
            .args(log)
            .option("--dir", &spec.cwd)
            .option("--agent", agent);
        command.options([
            ("--model", spec.model.as_deref()),
            ("--session", spec.resume.as_deref()),
            ("--variant", setup.thinking()),
        ]);
        command.args(setup.extra_args());
        let shell_denial = match (setup.permission, setup.shell()) {
            (Permission::Edit, ShellPolicy::Ask) => Some(SHELL_DENIAL),
            (Permission::Edit, ShellPolicy::Deny) => Some(ShellPolicy::DENIED),
            _ => None,
        };
        Launch::new(command, OpenCodeRun::new(spec.resume.clone(), model, shell_denial))
    };
    Ok(Launch { prompt, left_out, litter: project_id_cache(setup).await, ..launch })
}

/// OpenCode writes a file with the project's id into the git directory, even in a read-only run.
async fn project_id_cache(setup: &Setup<'_>) -> Option<Litter> {
    let git = Git::open(&setup.spec.cwd, setup.env).await.ok()?;
    Some(Litter::watch_files(git.path_of("config").await.ok()?.parent()?, &["opencode"]))
}

/// OpenCode also has models that need no account, so having no key does not mean that it is signed out.
fn account(env: &Env) -> Account {
    let config = user_config(env).unwrap_or_default();
    let saved = read_json_config(&config_folder(env, "XDG_DATA_HOME", ".local/share").join("opencode/auth.json"));
    let of_file = saved
        .unwrap_or_default()
        .into_iter()
        .map(|(name, entry)| format!("{name} {}", if entry["type"] == "oauth" { "subscription" } else { "key" }));
    let declared =
        config["provider"].as_object().into_iter().flatten().filter(|(_, own)| own["options"]["apiKey"].is_string());
    let all: Vec<_> = of_file.chain(declared.map(|(name, _)| format!("{name} key"))).collect();
    if all.is_empty() { Account::Unknown } else { Account::SignedIn(all.join(", ")) }
}

/// A configuration's rules for the default agent, `build`, in order. Each is a tool, a pattern and an action.
fn written_rules(config: &Value) -> Vec<(String, String, String)> {
    let by_name = |value: &Value| match value {
        Value::String(_) => Map::from_iter([("*".to_owned(), value.clone())]),
        _ => value.as_object().cloned().unwrap_or_default(),
    };
    let mut rules = Vec::new();
    for holder in [config, &config["agent"]["build"]] {
        for (tool, _) in by_name(&holder["tools"]).into_iter().filter(|(_, is_on)| *is_on == false) {
            let tool = if ["write", "patch", "multiedit"].contains(&tool.as_str()) { "edit".into() } else { tool };
            rules.push((tool, "*".into(), "deny".into()));
        }
        let tools = by_name(&holder["permission"]);
        for (tool, own) in &tools {
            // A rule for all tools counts for those that have none of their own.
            let unnamed = GOVERNED_TOOLS.into_iter().filter(|name| !tools.contains_key(*name) && *own == "deny");
            for tool in if tool == "*" { unnamed.collect() } else { vec![tool.as_str()] } {
                let patterns = by_name(own).into_iter();
                rules.extend(
                    patterns
                        .filter_map(|(pattern, action)| Some((tool.to_owned(), pattern, action.as_str()?.to_owned()))),
                );
            }
        }
    }
    rules
}

fn unreadable(cwd: &Path, env: &Env) -> Result<Unreadable, String> {
    let configs = Configs::read(cwd, env, Project::Untrusted)?;
    let mut of_project = written_rules(&configs.of_project);
    of_project.retain(|(.., action)| action == "deny");
    let written = [written_rules(&configs.users), of_project].concat();
    let reading = written.iter().filter(|(tool, ..)| tool == "read");
    Ok(Unreadable::of_wildcards(reading.map(|(_, pattern, action)| (pattern.as_str(), action == "deny"))))
}

/// Patterns and actions for each tool. The last rule that matches counts.
#[derive(Default)]
struct Rules(Map<String, Value>);

impl Rules {
    fn add(&mut self, tool: &str, pattern: &str, action: &str) {
        if let Value::Object(patterns) = self.0.entry(tool).or_insert(json!({})) {
            patterns.shift_remove(pattern);
            patterns.insert(pattern.into(), action.into());
        }
    }

    fn into_json(self) -> Value {
        // Some tools take only an action, without patterns.
        let shortest = |(tool, patterns): (String, Value)| match patterns.as_object().map(Map::len) {
            Some(1) if patterns["*"].is_string() => (tool, patterns["*"].clone()),
            _ => (tool, patterns),
        };
        self.0.into_iter().map(shortest).collect()
    }
}

async fn rules(setup: &Setup<'_>, configs: &Configs) -> Result<Value, String> {
    let can_ask = setup.cli.settings.transport == Some(Transport::Acp);
    // An untrusted project can narrow a run, and never widen it.
    let mut of_project = written_rules(&configs.of_project);
    of_project.retain(|(.., action)| action == "deny" || setup.loads_project_config);
    let written = [written_rules(&configs.users), of_project].concat();
    if setup.permission == Permission::Danger {
        let mut rules = Rules::default();
        rules.add("*", "*", "allow");
        // Over ACP a sub-agent's question reaches nobody and hangs the turn, so no rule may ask.
        written.iter().for_each(|(tool, pattern, action)| {
            rules.add(tool, pattern, if action == "deny" { "deny" } else { "allow" })
        });
        ["question", "plan_enter", "plan_exit"].iter().for_each(|tool| rules.add(tool, "*", "deny"));
        return Ok(rules.into_json());
    }
    let (cwd, is_edit) = (&setup.spec.cwd, setup.permission == Permission::Edit);
    let mut rules = Rules::default();
    // An edit run has the user's other tools, those of MCP servers too, unless a rule for all tools holds them back.
    let configs = [&configs.users, &configs.of_project];
    let for_all =
        configs.into_iter().flat_map(|config| [&config["permission"], &config["agent"]["build"]["permission"]]);
    let for_all: Vec<_> = for_all.filter_map(|rules| rules.as_str().or(rules["*"].as_str())).collect();
    let strictest = ["deny", "ask"].into_iter().find(|action| for_all.contains(action));
    rules.add("*", "*", if is_edit { strictest.unwrap_or("allow") } else { "deny" });
    DENIED_TOOLS.iter().for_each(|tool| rules.add(tool, "*", "deny"));
    for tool in READING_TOOLS {
        rules.add(tool, "*", "allow");
    }
    for (pattern, action) in [("*.env", "deny"), ("*.env.*", "deny"), ("*.env.example", "allow")] {
        rules.add("read", pattern, action);
    }
    // In a sandbox the kernel decides, which also knows the places that the user has opened.
    let is_sandboxed = is_edit && setup.shell() == ShellPolicy::Sandbox;
    rules.add("external_directory", "*", if is_sandboxed { "allow" } else { "deny" });
    setup
        .other_folders()
        .for_each(|folder| rules.add("external_directory", &format!("{}/*", folder.display()), "allow"));
    let for_edits = if can_ask { "ask" } else { "allow" };
    if is_edit {
        rules.add("edit", "*", for_edits);
        // `run` refuses what it would have to ask. Unlike "deny", that leaves the tool for the user's allow rules.
        rules.add("bash", "*", if is_sandboxed || setup.shell() == ShellPolicy::Allow { "allow" } else { "ask" });
    }

    // OpenCode puts our rules after the configured ones and the last match wins, so repeat those that still apply.
    for (tool, pattern, action) in &written {
        match action.as_str() {
            "deny" => rules.add(tool, pattern, "deny"),
            // The tier has allowed that already, and a repeat would come after the denials.
            "allow" if tool == "edit" && pattern == "*" => {}
            "allow" if is_edit && tool == "edit" => rules.add(tool, pattern, for_edits),
            "allow" if is_edit && !DENIED_TOOLS.contains(&tool.as_str()) => rules.add(tool, pattern, "allow"),
            // What holds for a whole tool of the tier's is the tier's to say.
            "ask" if pattern == "*" && rules.0.contains_key(tool) => {}
            "ask" if is_edit && !DENIED_TOOLS.contains(&tool.as_str()) => rules.add(tool, pattern, "ask"),
            // A read-only run asks nothing.
            "ask" if READING_TOOLS.contains(&tool.as_str()) => rules.add(tool, pattern, "deny"),
            _ => {}
        }
    }
    if is_edit && !can_ask {
        // OpenCode matches a path without resolving links, so deny each link that leads out of the workspace.
        let roots: Vec<_> =
            [workspace::root(cwd)].into_iter().chain(setup.spec.add_dirs.iter().map(PathBuf::as_path)).collect();
        let (root, entries) =
            inventory::entries(cwd, setup.env).await.map_err(|cause| format!("Cannot look for links: {cause}."))?;
        let entries = entries.iter().map(|path| path.components().collect::<PathBuf>());
        let links = entries.filter(|path| path.is_symlink() && reach::of_path(path, &roots) != Reach::Inside);
        let links = links.filter_map(|link| Some(link.strip_prefix(&root).ok()?.to_string_lossy().replace('\\', "/")));
        for name in links.chain(reach::CONFIG_FOLDERS.map(String::from)) {
            for pattern in [name.clone(), format!("{name}/*"), format!("*/{name}"), format!("*/{name}/*")] {
                rules.add("edit", &pattern, "deny");
            }
        }
    }
    Ok(rules.into_json())
}
