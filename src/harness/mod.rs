//! The CLIs that can take a run: how each is started and held to a permission tier. One file per CLI.

mod amp;
mod claude;
mod claude_rules;
mod codex;
mod codex_log;
mod declared;
mod devin;
mod gemini;
mod omp;
mod opencode;
mod pi;
mod pi_process;
mod registry;
mod unreadable;

use std::path::{Path, PathBuf};
use std::pin::Pin;

pub use registry::{Cli, Registry};
pub use unreadable::Unreadable;

use crate::dialect::{Dialect, acp};
use crate::run::{Env, Permission, RunSpec, ShellPolicy};
use crate::store::files;
use crate::store::settings::Transport;
use crate::supervisor::Command;
use crate::workspace::Litter;

/// In the order in which a default is looked for.
pub const ALL: [&Harness; 8] = [
    &claude::HARNESS,
    &codex::HARNESS,
    &opencode::HARNESS,
    &amp::HARNESS,
    &omp::HARNESS,
    &devin::HARNESS,
    &gemini::HARNESS,
    &pi::HARNESS,
];

const CONFIG_FILE_BYTES: usize = 4_000_000;

#[derive(Debug)]
pub struct Harness {
    /// Also its program's name.
    pub name: &'static str,
    title: &'static str,
    /// Completes "Install it …".
    install: &'static str,
    /// Whose prices in pi's model list come first for an estimate.
    pub price_provider: &'static str,
    /// Whether the conformance suite checks its tiers against the real program.
    pub is_verified: bool,
    /// The values that the setting `transport` may have.
    transports: &'static [Transport],
    pub abilities: fn(Option<Transport>, Permission) -> Abilities,
    /// The CLI's own modes that a template may name without consent, each with the tier that it stays within.
    pub native_modes: &'static [(&'static str, Permission)],
    pub model_aliases: &'static [(&'static str, &'static str)],
    /// Our thinking level in the CLI's words.
    pub thinking: fn(&str) -> Option<&str>,
    /// Files through which a repository gets commands run or rules widened, unless the CLI is told not to read them.
    executable_config: &'static [&'static str],
    /// Those in a folder that the CLI cannot be kept from.
    unavoidable_config: fn(&Path) -> Vec<PathBuf>,
    /// The files that the user's and the project's rules keep from its model, in a folder.
    pub unreadable: fn(&Path, &Env) -> Result<Unreadable, String>,
    /// The id as the CLI writes it, or `None` for one that the CLI would misread.
    pub session_id: fn(&str) -> Option<String>,
    plan: for<'a> fn(&'a Setup<'a>, Command) -> Planning<'a>,
}

/// What a harness has unless its file says otherwise.
const USUAL: Harness = Harness {
    name: "",
    title: "",
    install: "",
    price_provider: "",
    is_verified: true,
    transports: &[Transport::Stdout],
    abilities: |_, _| Abilities::of(Metering::Never),
    native_modes: &[],
    model_aliases: &[],
    thinking: |level| Some(level),
    executable_config: &[],
    unavoidable_config: |_| Vec::new(),
    unreadable: |_, _| Ok(Unreadable::default()),
    session_id: plain_id,
    plan: |_, _| Box::pin(async { Err("This harness is no process.".into()) }),
};

/// When a run's cost becomes known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metering {
    /// The CLI itself stops at a budget.
    Capped,
    EachRequest,
    /// Tokens come with each request, and are priced from pi's list.
    Estimated,
    AtTheEnd,
    EstimatedAtTheEnd,
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub metering: Metering,
    pub tells_context: bool,
    /// A message can reach a running turn.
    pub steers: bool,
    /// A call can be blocked without our being told.
    pub hides_denials: bool,
}

impl Abilities {
    const fn of(metering: Metering) -> Self {
        Self { metering, tells_context: true, steers: false, hides_denials: false }
    }

    pub fn holds_a_budget(self) -> bool {
        matches!(self.metering, Metering::Capped | Metering::EachRequest | Metering::Estimated)
    }
}

type Planning<'a> = Pin<Box<dyn Future<Output = Result<Launch, String>> + Send + 'a>>;

pub struct Setup<'a> {
    pub cli: &'a Cli,
    pub spec: &'a RunSpec,
    pub permission: Permission,
    pub prompt: &'a str,
    pub env: &'a Env,
    /// The project is trusted, so a writing run may load its executable configuration.
    pub loads_project_config: bool,
    /// Folders outside the workspace that the run must be able to read.
    pub readable: &'a [PathBuf],
    /// The run's own budget, or what is left of its session's if that is less.
    pub budget_usd: Option<f64>,
    /// What the session that is resumed has cost so far.
    pub spent_usd: Option<f64>,
    /// A private folder that is removed when the run ends.
    pub scratch: &'a Path,
}

pub struct Launch {
    pub command: Command,
    pub dialect: Box<dyn Dialect>,
    /// In place of the run's own.
    pub prompt: Option<String>,
    pub log: Option<Box<dyn SessionLog>>,
    pub litter: Option<Litter>,
    pub notes: Vec<String>,
}

/// A log that the CLI keeps for itself, and that tells what its stdout does not.
pub trait SessionLog: Send {
    /// Gives out the lines that this run has added since the last call.
    fn read_new(&mut self, session_id: &str, each: &mut dyn FnMut(&[u8]));
}

impl Launch {
    fn new(command: Command, dialect: impl Dialect + 'static) -> Self {
        Self { command, dialect: Box::new(dialect), prompt: None, log: None, litter: None, notes: Vec::new() }
    }
}

impl Setup<'_> {
    /// The template's native mode, or else the one of these that is for the tier.
    fn mode<'a>(&'a self, [readonly, edit, danger]: [&'a str; 3]) -> &'a str {
        self.spec.native_mode().unwrap_or(match self.permission {
            Permission::Readonly => readonly,
            Permission::Edit => edit,
            Permission::Danger => danger,
        })
    }

    fn thinking(&self) -> Option<&str> {
        self.spec.thinking.as_deref().and_then(self.cli.kind.thinking)
    }

    fn shell(&self) -> ShellPolicy {
        self.cli.settings.edit_shell.unwrap_or_default()
    }

    /// The user's extra arguments, which could undo read-only.
    fn extra_args(&self) -> &[String] {
        if self.permission == Permission::Readonly { &[] } else { &self.cli.settings.args }
    }

    /// Every folder beside `cwd` that the run is given.
    fn other_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.spec.add_dirs.iter().chain(self.readable)
    }

    /// The prompt, after instructions that the CLI will not read by itself. A resumed session has them already.
    fn prompt_after(&self, instructions: crate::workspace::instructions::Instructions) -> Option<String> {
        instructions.text().filter(|_| self.spec.resume.is_none()).map(|text| text + self.prompt)
    }

    /// A file for the CLI. Unlike a command line, it is hidden from other users.
    fn write(&self, name: &str, content: &str) -> Result<PathBuf, String> {
        let path = self.scratch.join(name);
        files::write_atomically(&path, content.as_bytes())
            .map_err(|error| format!("Cannot write {}: {error}.", path.display()))?;
        Ok(path)
    }

    fn acp_terms(&self, mode: &str) -> acp::Terms {
        acp::Terms {
            title: self.cli.title.clone(),
            cwd: self.spec.cwd.clone(),
            resume: self.spec.resume.clone(),
            mode: mode.to_owned(),
            model: self.spec.model.clone(),
            thinking: self.thinking().map(String::from),
            add_dirs: self.other_folders().cloned().collect(),
            spent_usd: self.spent_usd,
            takes_steering: self.cli.abilities(self.permission).steers,
            counts_only_last_request: false,
            is_denial: |_| false,
        }
    }
}

#[cfg(test)]
pub const PANICKING: Harness = Harness { plan: |_, _| panic!("on purpose"), ..USUAL };

/// A name that is not built in is that of a declared agent.
pub fn kind_named(name: &str) -> &'static Harness {
    ALL.into_iter().find(|kind| kind.name == name).unwrap_or(&declared::HARNESS)
}

/// For a path that a person wrote with `~/`.
pub fn in_home(name: &str, env: &Env) -> Option<PathBuf> {
    Some(home(env)?.join(name.strip_prefix("~/")?))
}

pub fn home(env: &Env) -> Option<&Path> {
    env.get("HOME").or(env.get("USERPROFILE")).map(Path::new)
}

/// The folder that `variable` names, or else `default_name` in the home folder.
fn config_folder(env: &Env, variable: &str, default_name: &str) -> PathBuf {
    let named = env.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| {
        home(env).map(Path::to_owned).or_else(std::env::home_dir).unwrap_or_default().join(default_name)
    })
}

/// A CLI's settings, which may have comments. A missing file is an empty object.
fn read_json_config(path: &Path) -> Result<serde_json::Map<String, serde_json::Value>, String> {
    let parse =
        |text: &str| jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| error.to_string());
    match files::read_whole_text(path, CONFIG_FILE_BYTES) {
        Ok(text) => parse(if text.trim().is_empty() { "{}" } else { &text }),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => parse("{}"),
        Err(error) => Err(error.to_string()),
    }
    .map_err(|error| format!("Cannot read {}: {error}. Mend that file and try again.", path.display()))
}

fn existing(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

/// Safe on a command line.
fn plain_id(id: &str) -> Option<String> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
    (is_plain && id.len() <= 128 && !id.starts_with(['-', '.'])).then(|| id.to_owned())
}

/// Given anything else, Codex silently starts a new session and Claude searches session titles.
fn uuid(id: &str) -> Option<String> {
    uuid::Uuid::try_parse(id).ok().filter(|_| id.len() == uuid::fmt::Hyphenated::LENGTH).map(|id| id.to_string())
}

/// For a CLI whose efforts start at `low`.
fn low_at_least(level: &str) -> Option<&str> {
    Some(if matches!(level, "off" | "minimal") { "low" } else { level })
}
