//! OpenCode, through `run` or its ACP server. Its `plan` agent leaves the shell open, so each run brings its own agent.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{Abilities, Harness, Launch, Metering, Setup, USUAL, config_folder, existing, read_json_config};
use crate::dialect::acp::{Acp, Terms};
use crate::dialect::{OpenCodeRun, is_opencode_denial};
use crate::run::{Permission, ShellPolicy, random_hex};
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
    abilities: |transport, _| match transport {
        Some(Transport::Acp) => Abilities { steers: true, ..Abilities::of(Metering::AtTheEnd) },
        _ => Abilities { tells_context: false, ..Abilities::of(Metering::EachRequest) },
    },
    native_modes: &[("plan", Permission::Readonly), ("build", Permission::Edit)],
    executable_config: &["opencode.json", "opencode.jsonc", ".opencode"],
    unavoidable_config: plugins,
    plan: |setup, command| Box::pin(plan(setup, command)),
    ..USUAL
};

const CONFIG_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const SHELL_DENIAL: &str = "The shell command needed approval, and OpenCode's `run` cannot ask. \
    Set delegate.editShell to \"allow\", or delegate.harnesses.opencode.transport to \"acp\".";

/// OpenCode imports these at start-up whatever it is told.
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
    // A name that no configuration can know, and so none can widen.
    let own_agent = format!("deputy-{}", random_hex(12));
    let agent = setup.mode([&own_agent; 3]);
    let users = user_config(setup)?;
    let rules = rules(setup, &users, is_acp).await?;
    let ours = json!({
        "agent": {agent: {"mode": "primary", "permission": rules}, "title": {"disable": true}},
        "experimental": {"continue_loop_on_deny": true},
        "share": "disabled",
    });
    let mut config: Value =
        setup.env.get("OPENCODE_CONFIG_CONTENT").and_then(|own| serde_json::from_str(own).ok()).unwrap_or(json!({}));
    merge(&mut config, ours);
    if setup.permission == Permission::Readonly {
        let servers =
            users["mcp"].as_object().into_iter().flatten().map(|(name, _)| (name.clone(), json!({"enabled": false})));
        merge(&mut config, json!({"mcp": servers.collect::<Map<_, _>>()}));
    }
    let mut prompt = None;
    if !setup.loads_project_config {
        // Each of these can run a program of the repository's.
        merge(&mut config, json!({"lsp": false, "formatter": false, "snapshot": false}));
        command.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        prompt = setup.prompt_after(Instructions::of_project(&spec.cwd, &["AGENTS.md", "CLAUDE.md"]));
    }
    // Sub-agents follow the global rules, and not their parent's.
    command.set("OPENCODE_CONFIG_CONTENT", config.to_string()).set("OPENCODE_PERMISSION", rules.to_string());
    // Its ACP server also listens on loopback, by default for anyone.
    command.set("OPENCODE_SERVER_PASSWORD", random_hex(24));

    let launch = if is_acp {
        command.args(["acp"]).option("--cwd", &spec.cwd).args(setup.extra_args());
        let terms = Terms {
            add_dirs: Vec::new(),
            counts_only_last_request: true,
            is_denial: is_opencode_denial,
            ..setup.acp_terms(agent)
        };
        Launch::new(command, Acp::new(terms))
    } else {
        command.args(["run", "--format", "json", "--thinking"]).option("--dir", &spec.cwd).option("--agent", agent);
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
        Launch::new(command, OpenCodeRun::new(spec.resume.clone(), spec.model.clone(), shell_denial))
    };
    Ok(Launch { prompt, litter: project_id_cache(setup).await, ..launch })
}

/// OpenCode writes it into the git directory, even in a read-only run.
async fn project_id_cache(setup: &Setup<'_>) -> Option<Litter> {
    let git = Git::open(&setup.spec.cwd, setup.env).await.ok()?;
    Some(Litter::watch_files(git.path_of("config").await.ok()?.parent()?, &["opencode"]))
}

fn user_config(setup: &Setup) -> Result<Value, String> {
    let folder = config_folder(setup.env, "XDG_CONFIG_HOME", ".config").join("opencode");
    let named = setup.env.get("OPENCODE_CONFIG").map(PathBuf::from);
    let mut config = json!({});
    for path in ["config.json"].iter().chain(&CONFIG_FILES).map(|name| folder.join(name)).chain(named) {
        merge(&mut config, read_json_config(&path)?.into());
    }
    Ok(config)
}

fn merge(target: &mut Value, over: Value) {
    match (target, over) {
        (Value::Object(target), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
        }
        (target, over) => *target = over,
    }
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
}

async fn rules(setup: &Setup<'_>, users: &Value, can_ask: bool) -> Result<Value, String> {
    if setup.permission == Permission::Danger {
        // Over ACP a sub-agent's question reaches nobody and hangs the turn, so no rule may ask.
        return Ok(json!({"*": "allow", "question": "deny", "plan_enter": "deny", "plan_exit": "deny"}));
    }
    let (cwd, is_edit) = (&setup.spec.cwd, setup.permission == Permission::Edit);
    let mut rules = Rules::default();
    // `task` stays denied: a sub-agent's cost is never reported.
    rules.add("*", "*", "deny");
    for tool in ["read", "glob", "grep", "list", "todowrite"] {
        rules.add(tool, "*", "allow");
    }
    for (pattern, action) in [("*.env", "deny"), ("*.env.*", "deny"), ("*.env.example", "allow")] {
        rules.add("read", pattern, action);
    }
    rules.add("external_directory", "*", "deny");
    setup
        .other_folders()
        .for_each(|folder| rules.add("external_directory", &format!("{}/*", folder.display()), "allow"));
    if is_edit {
        rules.add("edit", "*", if can_ask { "ask" } else { "allow" });
        // `run` refuses what it would have to ask. Unlike "deny", that leaves the tool for the user's allow rules.
        rules.add("bash", "*", if setup.shell() == ShellPolicy::Allow { "allow" } else { "ask" });
    }

    // Ours come after the user's rules, so those that still apply are repeated.
    for (tool, own) in users["permission"].as_object().into_iter().flatten().filter(|(tool, _)| *tool != "*") {
        let patterns = own.as_object().cloned().unwrap_or_else(|| Map::from_iter([("*".into(), own.clone())]));
        for (pattern, action) in &patterns {
            match action.as_str() {
                Some("deny") => rules.add(tool, pattern, "deny"),
                Some("allow") if is_edit && !matches!(tool.as_str(), "edit" | "task" | "question") => {
                    rules.add(tool, pattern, "allow")
                }
                Some("ask") if is_edit && pattern != "*" && rules.0.contains_key(tool) => {
                    rules.add(tool, pattern, "ask")
                }
                _ => {}
            }
        }
    }
    if is_edit && !can_ask {
        // OpenCode judges a path by its spelling, so a link would lead it out.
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
    // Some tools take only an action, without patterns.
    let shortest = |(tool, patterns): (String, Value)| match patterns.as_object().map(Map::len) {
        Some(1) if patterns["*"].is_string() => (tool, patterns["*"].clone()),
        _ => (tool, patterns),
    };
    Ok(rules.0.into_iter().map(shortest).collect())
}
