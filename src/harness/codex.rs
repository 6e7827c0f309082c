//! Codex, through `exec`: the only transport that can ignore allow rules.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::codex_log::Rollouts;
use super::{Harness, Launch, Setup, config_folder, is_uuid};
use crate::dialect::CodexExec;
use crate::run::Permission;
use crate::store::files;
use crate::supervisor::Command;
use crate::workspace::instructions::Instructions;
use crate::workspace::{self, Litter};

pub const HARNESS: Harness = Harness {
    name: "codex",
    title: "Codex",
    install_command: "npm install -g @openai/codex",
    price_provider: "openai",
    enforces_budget: false,
    hides_denials: true,
    executable_config: &[".codex/config.toml", ".codex/rules", ".codex/hooks.json"],
    is_session_id: is_uuid,
    plan: |setup, command| Box::pin(async { plan(setup, command) }),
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

const CONFIG_FILE_BYTES: usize = 4_000_000;

fn plan(setup: &Setup, mut command: Command) -> Result<Launch, String> {
    let (spec, cwd) = (setup.spec, setup.spec.cwd.as_path());
    let user_folder = config_folder(setup.env, "CODEX_HOME", ".codex").unwrap_or_default();
    let sandbox = match setup.permission {
        Permission::Readonly => "read-only",
        Permission::Edit => "workspace-write",
        Permission::Danger => "danger-full-access",
    };
    // A resumed session would otherwise keep its first folder, and full access if it ever had it.
    command.args(["exec", "--json", "--skip-git-repo-check"]).option("--sandbox", sandbox).option("--cd", cwd);

    let mut overrides = ALWAYS.map(String::from).to_vec();
    if setup.permission == Permission::Readonly {
        command.args(["--ignore-rules"]);
        overrides.extend(READ_ONLY.map(String::from));
        let servers = [mcp_servers(Path::new("/etc/codex"))?, mcp_servers(&user_folder)?].concat();
        overrides.push(table("mcp_servers", servers, "enabled=false"));
    }
    let mut preamble = None;
    if !setup.loads_project_config {
        // Codex may hold the project's trust under any folder above, or under the real path.
        let real = cwd.canonicalize().unwrap_or_default();
        let folders = cwd.ancestors().chain(real.ancestors()).map(|folder| folder.to_string_lossy().into_owned());
        overrides.push(table("projects", folders, r#"trust_level="untrusted""#));
        preamble = instructions(cwd).text().filter(|_| spec.resume.is_none());
    }
    for setting in overrides {
        command.option("-c", setting);
    }
    if let Some(model) = &spec.model {
        command.option("--model", model);
    }
    if let Some(session) = &spec.resume {
        command.option("resume", session);
    }
    command.args(["-"]);
    Ok(Launch {
        command,
        dialect: Box::new(CodexExec::new(spec.resume.clone())),
        preamble,
        log: Some(Box::new(Rollouts::watch(user_folder.join("sessions"), spec.resume.as_deref()))),
        litter: (setup.permission == Permission::Edit)
            .then(|| Litter::watch(cwd, &[".agents", ".aws", ".codex", ".git"])),
    })
}

/// `name={"key"={entry},…}` in TOML.
fn table(name: &str, keys: impl IntoIterator<Item = String>, entry: &str) -> String {
    let keys: std::collections::BTreeSet<_> = keys.into_iter().collect();
    let rows: Vec<_> = keys.into_iter().map(|key| format!("{}={{{entry}}}", serde_json::Value::from(key))).collect();
    format!("{name}={{{}}}", rows.join(","))
}

/// Overrides are merged into the configuration, so each server has to be switched off by name.
fn mcp_servers(folder: &Path) -> Result<Vec<String>, String> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(default)]
        mcp_servers: BTreeMap<String, IgnoredAny>,
    }
    let path = folder.join("config.toml");
    let config: Config =
        toml::from_str(&files::read_text(&path, CONFIG_FILE_BYTES).unwrap_or_default()).map_err(|error| {
            format!("Cannot read {}: {}. Mend that file and try again.", path.display(), error.message())
        })?;
    Ok(config.mcp_servers.into_keys().collect())
}

/// Codex does not read these in a project that is marked untrusted.
fn instructions(cwd: &Path) -> Instructions {
    let mut instructions = Instructions::default();
    let root = workspace::root(cwd);
    for folder in workspace::folders_down_to(cwd) {
        if !instructions.add(&folder.join("AGENTS.override.md"), root) {
            instructions.add(&folder.join("AGENTS.md"), root);
        }
    }
    instructions
}
