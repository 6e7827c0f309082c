//! The CLIs that can take a run: how each is found, started and held to a permission tier. One file per CLI.

mod claude;
mod codex;
mod codex_log;

use std::path::{Path, PathBuf};
use std::pin::Pin;

use crate::dialect::Dialect;
use crate::run::{Env, Permission, RunSpec};
use crate::supervisor::{self, Command};
use crate::workspace::{self, Litter};

/// In the order in which a default is looked for.
pub const ALL: [&Harness; 2] = [&claude::HARNESS, &codex::HARNESS];

pub struct Harness {
    /// Also its program's name.
    pub name: &'static str,
    pub title: &'static str,
    install_command: &'static str,
    /// Whose prices in pi's model list come first for an estimate.
    pub price_provider: &'static str,
    /// Whether the CLI stops itself at a budget. Otherwise the engine stops it.
    pub enforces_budget: bool,
    /// Whether its sandbox can block a call without telling us.
    pub hides_denials: bool,
    /// Files through which a repository gets commands run or rules widened.
    executable_config: &'static [&'static str],
    pub is_session_id: fn(&str) -> bool,
    plan: for<'a> fn(&'a Setup<'a>, Command) -> Planning<'a>,
}

type Planning<'a> = Pin<Box<dyn Future<Output = Result<Launch, String>> + Send + 'a>>;

pub struct Setup<'a> {
    pub spec: &'a RunSpec,
    pub permission: Permission,
    pub env: &'a Env,
    /// The project is trusted, so a writing run may load its executable configuration.
    pub loads_project_config: bool,
    /// Folders outside the workspace that the run must be able to read.
    pub readable: &'a [PathBuf],
    /// A private folder that is removed when the run ends.
    pub scratch: &'a Path,
}

pub struct Launch {
    pub command: Command,
    pub dialect: Box<dyn Dialect>,
    /// Goes before the prompt.
    pub preamble: Option<String>,
    pub log: Option<Box<dyn SessionLog>>,
    pub litter: Option<Litter>,
}

/// A log that the CLI keeps for itself, and that tells what its stdout does not.
pub trait SessionLog: Send {
    /// Gives out the lines that this run has added since the last call.
    fn read_new(&mut self, session_id: &str, each: &mut dyn FnMut(&[u8]));
}

pub fn named(name: &str) -> Option<&'static Harness> {
    ALL.into_iter().find(|harness| harness.name.eq_ignore_ascii_case(name.trim()))
}

impl Harness {
    pub fn program(&self, env: &Env) -> Result<PathBuf, String> {
        supervisor::find_program(self.name, env).ok_or_else(|| {
            let Self { title, name, install_command, .. } = self;
            format!("{title} is not installed: there is no `{name}` on PATH. Install it with `{install_command}`.")
        })
    }

    /// Those present, relative to the project's root.
    pub fn project_config(&self, cwd: &Path, env: &Env) -> Vec<String> {
        let root = workspace::root(cwd);
        // In the home folder these names are the user's own configuration.
        let folders = workspace::folders_down_to(cwd).into_iter().filter(|folder| Some(*folder) != home(env));
        let paths = folders.flat_map(|folder| self.executable_config.iter().map(|name| folder.join(name)));
        paths
            .filter(|path| path.exists())
            .filter_map(|path| Some(path.strip_prefix(root).ok()?.display().to_string()))
            .collect()
    }

    pub async fn launch(&self, setup: &Setup<'_>) -> Result<Launch, String> {
        let (program, cwd) = (self.program(setup.env)?, &setup.spec.cwd);
        let env = match setup.permission {
            Permission::Readonly => workspace::inert_git_env(cwd, setup.env.clone()).await?,
            _ if setup.loads_project_config => setup.env.clone(),
            _ => workspace::wary_git_env(setup.env.clone()),
        };
        (self.plan)(setup, Command::new(program, cwd, env)).await
    }
}

fn home(env: &Env) -> Option<&Path> {
    env.get("HOME").map(Path::new)
}

/// The folder that `variable` names, or else `default_name` in the home folder.
fn config_folder(env: &Env, variable: &str, default_name: &str) -> Option<PathBuf> {
    let named = env.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(home(env).map(Path::to_owned).or_else(std::env::home_dir)?.join(default_name)))
}

/// Given anything else, Codex silently starts a new session and Claude searches session titles.
fn is_uuid(id: &str) -> bool {
    id.len() == uuid::fmt::Hyphenated::LENGTH && uuid::Uuid::try_parse(id).is_ok()
}
