//! OpenCode's configuration, merged from all the places where a user or a project can write it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Setup;
use super::config::{CONFIG_FILE_BYTES, config_folder, existing, home, merge, read_json_config};
use crate::run::Env;
use crate::store::{files, front_matter};
use crate::workspace;

pub const CONFIG_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];

#[derive(PartialEq)]
pub enum Project {
    Trusted,
    Untrusted,
}

impl Project {
    pub fn of(setup: &Setup) -> Self {
        if setup.loads_project_config { Self::Trusted } else { Self::Untrusted }
    }
}

/// In both, `agent.build` is the agent that OpenCode would start by hand, whatever its name.
pub struct Configs {
    pub users: Value,
    pub of_project: Value,
}

impl Configs {
    pub fn read(cwd: &Path, env: &Env, project: Project) -> Result<Self, String> {
        let (mut users, mut of_project) = (user_config(env)?, json!({}));
        let down_to_cwd = workspace::folders_down_to(cwd);
        for folder in down_to_cwd.iter().flat_map(|folder| [folder.to_path_buf(), folder.join(".opencode")]) {
            existing(&folder, &CONFIG_FILES).iter().try_for_each(|path| add_file(&mut of_project, path))?;
        }
        let named = of_project["default_agent"].as_str().filter(|_| project == Project::Trusted);
        let name = named.or(users["default_agent"].as_str()).unwrap_or("build").to_owned();
        let project_folders = down_to_cwd.iter().map(|folder| folder.join(".opencode")).collect();
        for (config, folders) in [(&mut users, user_folders(env)), (&mut of_project, project_folders)] {
            let mut agent = config["agent"].get(&name).cloned().unwrap_or(json!({}));
            let (singular, plural) = (format!("agent/{name}.md"), format!("agents/{name}.md"));
            for path in folders.iter().flat_map(|folder| existing(folder, &[&singular, &plural])) {
                merge(&mut agent, agent_file(&path)?);
            }
            config["agent"] = json!({"build": agent});
        }
        Ok(Self { users, of_project })
    }
}

fn user_folders(env: &Env) -> Vec<PathBuf> {
    let usual = config_folder(env, "XDG_CONFIG_HOME", ".config").join("opencode");
    [usual].into_iter().chain(env.get("OPENCODE_CONFIG_DIR").map(PathBuf::from)).collect()
}

/// OpenCode makes this file in each folder of settings that lacks it, and exits if a read-only mount keeps it from that.
pub fn add_ignore_files(setup: &Setup) {
    const IGNORED: &str = "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n";
    let users = user_folders(setup.env);
    users.iter().for_each(|folder| drop(files::create_folder(folder)));
    let of_project = workspace::folders_down_to(&setup.spec.cwd).into_iter().filter(|_| setup.loads_project_config);
    for folder in of_project.chain(home(setup.env)).map(|folder| folder.join(".opencode")).chain(users) {
        let _ = File::create_new(folder.join(".gitignore")).and_then(|mut file| file.write_all(IGNORED.as_bytes()));
    }
}

pub fn user_config(env: &Env) -> Result<Value, String> {
    let (folders, mut config) = (user_folders(env), json!({}));
    let in_folders = folders.iter().flat_map(|folder| CONFIG_FILES.map(|name| folder.join(name)));
    let paths = [folders[0].join("config.json")].into_iter().chain(in_folders);
    paths.chain(env.get("OPENCODE_CONFIG").map(PathBuf::from)).try_for_each(|path| add_file(&mut config, &path))?;
    let variable = |name: &str| serde_json::from_str::<Value>(env.get(name)?).ok().filter(Value::is_object);
    let rules = variable("OPENCODE_PERMISSION").map(|rules| json!({"permission": rules}));
    variable("OPENCODE_CONFIG_CONTENT").into_iter().chain(rules).for_each(|more| merge(&mut config, more));
    Ok(config)
}

/// An agent's `{file:…}` is relative to the file that names it, so it is made absolute before it can be moved.
fn add_file(config: &mut Value, path: &Path) -> Result<(), String> {
    let (mut added, folder) = (Value::from(read_json_config(path)?), path.parent().unwrap_or(path));
    for agent in added.get_mut("agent").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut()) {
        let Some(Value::String(prompt)) = agent.get_mut("prompt") else { continue };
        let mut pieces = prompt.split("{file:");
        let start = pieces.next().unwrap_or_default().to_owned();
        *prompt = pieces.fold(start, |text, rest| match rest.starts_with('~') || Path::new(rest).is_absolute() {
            true => format!("{text}{{file:{rest}"),
            false => format!("{text}{{file:{}/{rest}", folder.display()),
        });
    }
    merge(config, added);
    Ok(())
}

fn agent_file(path: &Path) -> Result<Value, String> {
    let cannot = |cause: String| super::config::cannot_read(path, &cause);
    let text = files::read_whole_text(path, CONFIG_FILE_BYTES).map_err(|error| cannot(error.to_string()))?;
    let (matter, body) = front_matter::split(&text).unwrap_or(("", &text));
    let keys: Option<serde_json::Map<String, Value>> =
        serde_saphyr::from_str(matter).map_err(|error| cannot(error.to_string()))?;
    let prompt = Some(body.trim()).filter(|body| !body.is_empty()).map(|body| ("prompt".to_owned(), json!(body)));
    Ok(keys.into_iter().flatten().chain(prompt).collect())
}
