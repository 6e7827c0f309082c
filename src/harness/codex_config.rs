//! What we need of Codex's `config.toml` and the files that are layered with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Setup;
use super::config::{merge, read_toml_config};
use crate::dialect::json::items;
use crate::run::Payer;
use crate::store::files;
use crate::workspace;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub mcp_servers: BTreeMap<String, IgnoredAny>,
    pub plugins: BTreeMap<String, IgnoredAny>,
    pub model_provider: Option<String>,
    pub project_doc_fallback_filenames: Vec<String>,
    model_providers: Value,
    projects: BTreeMap<PathBuf, Project>,
    sandbox_workspace_write: Value,
}

#[derive(Deserialize)]
struct Project {
    trust_level: Option<String>,
}

/// The path as it is written, and with its links resolved.
pub fn spellings(folder: &Path) -> [PathBuf; 2] {
    [folder.to_owned(), folder.canonicalize().unwrap_or_else(|_| folder.to_owned())]
}

impl Config {
    /// The system's file, then the user's, then the profile's.
    pub fn of_user(folder: &Path, profile: Option<&str>) -> Result<Self, String> {
        let of_profile = profile.map(|name| folder.join(format!("{name}.config.toml")));
        let mut config = json!({});
        for path in [PathBuf::from("/etc/codex/config.toml"), folder.join("config.toml")].into_iter().chain(of_profile)
        {
            merge(&mut config, read_toml_config(&path)?);
        }
        Self::deserialize(config)
            .map_err(|error| format!("Cannot read Codex's configuration in {}: {error}.", folder.display()))
    }

    /// Codex's decision on the folder itself takes precedence over that on its repository.
    pub fn trusts(&self, cwd: &Path) -> bool {
        let places = [cwd, workspace::root(cwd)].map(spellings).concat();
        places.iter().find_map(|place| self.projects.get(place)?.trust_level.as_deref()) == Some("trusted")
    }

    /// The variable that holds the key of a provider that the user has declared.
    pub fn key_variable(&self) -> Option<&str> {
        self.model_providers[self.model_provider.as_deref()?]["env_key"].as_str()
    }

    pub fn payer(&self, folder: &Path) -> Option<Payer> {
        let of_sign_in = || {
            let auth: Value = files::read_json(&folder.join("auth.json"))?;
            let key = auth["OPENAI_API_KEY"].is_string().then(|| Payer::Key("codex login".into()));
            auth["tokens"].is_object().then_some(Payer::Subscription).or(key)
        };
        match self.model_provider.as_deref() {
            None | Some("openai") => of_sign_in(),
            Some(_) => self.key_variable().map(|name| Payer::Key(name.into())),
        }
    }

    /// Those that Codex would have without our override: from `args`, or else a loaded project's, or else the user's.
    pub fn writable_roots(&self, setup: &Setup) -> Vec<PathBuf> {
        let in_args = setup.extra_args().iter().rev().filter_map(|arg| toml::from_str::<Value>(arg).ok());
        let project = workspace::root(setup.spec.origin());
        let is_loaded = setup.loads_project_config && self.trusts(project);
        let of_project =
            is_loaded.then(|| read_toml_config::<Value>(&project.join(".codex/config.toml")).ok()).flatten();
        let tables = in_args.chain(of_project).map(|mut config| config["sandbox_workspace_write"].take());
        let mut lists =
            tables.chain([self.sandbox_workspace_write.clone()]).map(|table| table["writable_roots"].clone());
        items(&lists.find(Value::is_array).unwrap_or_default()).filter_map(Value::as_str).map(PathBuf::from).collect()
    }
}
