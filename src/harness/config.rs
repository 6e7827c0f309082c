//! Finds and reads the CLIs' own configuration files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::run::Env;
use crate::store::files;

pub const CONFIG_FILE_BYTES: usize = 4_000_000;

/// Expands a leading `~/`. `None` if there is none.
pub fn in_home(name: &str, env: &Env) -> Option<PathBuf> {
    Some(home(env)?.join(name.strip_prefix("~/")?))
}

/// A path as a setting has it.
pub fn place(name: &str, env: &Env) -> PathBuf {
    in_home(name, env).unwrap_or_else(|| name.into())
}

pub fn home(env: &Env) -> Option<&Path> {
    env.get("HOME").or(env.get("USERPROFILE")).map(Path::new)
}

/// The folder that `variable` names, or else `default_name` in the home folder.
pub fn config_folder(env: &Env, variable: &str, default_name: &str) -> PathBuf {
    let named = env.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| {
        home(env).map(Path::to_owned).or_else(std::env::home_dir).unwrap_or_default().join(default_name)
    })
}

/// A CLI's settings, which may have comments. A missing file is an empty object.
pub fn read_json_config(path: &Path) -> Result<serde_json::Map<String, Value>, String> {
    let parse =
        |text: &str| jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| error.to_string());
    match files::read_whole_text(path, CONFIG_FILE_BYTES) {
        Ok(text) => parse(if text.trim().is_empty() { "{}" } else { &text }),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => parse("{}"),
        Err(error) => Err(error.to_string()),
    }
    .map_err(|cause| cannot_read(path, &cause))
}

/// A file that cannot be opened counts as empty.
pub fn read_toml_config<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, String> {
    let text = files::read_text(path, CONFIG_FILE_BYTES).unwrap_or_default();
    toml::from_str(&text).map_err(|error| cannot_read(path, error.message()))
}

/// Objects are merged key by key, and any other value replaces.
pub fn merge(target: &mut Value, over: Value) {
    match (target, over) {
        (Value::Object(target), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
        }
        (target, over) => *target = over,
    }
}

pub(super) fn cannot_read(path: &Path, cause: &str) -> String {
    format!("Cannot read {}: {cause}. Mend that file and try again.", path.display())
}

pub fn existing(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

/// What is in `folder` under one of the glob patterns.
pub fn matching(folder: &Path, patterns: &[impl AsRef<str>]) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let found =
        patterns.iter().flat_map(|pattern| glob::glob(&format!("{folder}/{}", pattern.as_ref().trim_end_matches('/'))));
    found.flatten().flatten().collect()
}
