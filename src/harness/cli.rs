//! What all harnesses share. A [`Harness`] describes one, and a [`Cli`] is its installation on this machine. Given a
//! run's [`Setup`], it plans a [`Launch`].

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use super::Unreadable;
use super::config::{existing, home, matching, place};
use crate::dialect::Dialect;
use crate::dialect::acp::{AcpConfig, Quirks};
use crate::run::{Env, Event, Listed, ModelSize, Permission, RunSpec, ShellPolicy};
use crate::store::files;
use crate::store::settings::{HarnessSettings, Transport};
use crate::supervisor::sandbox::Sandbox;
use crate::supervisor::{self, Captured, Command};
use crate::workspace::instructions::Instructions;
use crate::workspace::{self, Litter};

pub(super) const ANSWER_BYTES: usize = 100_000;
/// Under load, some CLIs take over ten seconds to say their version.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Harness {
    pub name: &'static str,
    /// If it differs from the name.
    pub(super) program: Option<&'static str>,
    pub(super) title: &'static str,
    /// The end of the sentence "Install it …".
    pub(super) install: &'static str,
    /// The end of the sentence "To sign in, …".
    pub sign_in: &'static str,
    /// The version that the conformance suite runs.
    pub checked_version: Option<&'static str>,
    pub account: for<'a> fn(&'a Cli, &'a Env) -> Pending<'a, Account>,
    /// The provider in pi's model list whose prices an estimate uses first.
    pub price_provider: &'static str,
    /// Whether the conformance suite checks its tiers against the real program.
    pub is_verified: bool,
    /// The values that the setting `transport` may have.
    pub(super) transports: &'static [Transport],
    pub abilities: fn(&HarnessSettings, Permission) -> Abilities,
    /// The CLI's own modes that a template may name without consent, each with the tier that it stays within.
    pub native_modes: &'static [(&'static str, Permission)],
    /// Its model of a size, with the provider that the user has set it up for.
    pub model_of_size: fn(ModelSize, &Env) -> Option<String>,
    /// It understands names such as `opus` by itself.
    pub knows_claude_names: bool,
    /// Translates a thinking level into the CLI's word for it. `None` if the CLI has no such setting.
    pub thinking: fn(&str) -> Option<&str>,
    /// Files through which a repository gets commands run or rules widened, unless the CLI is told not to read them.
    pub(super) executable_config: &'static [&'static str],
    /// Finds such files in a folder, where the CLI loads them whatever it is told.
    pub(super) unavoidable_config: fn(&Path, &Env) -> Vec<PathBuf>,
    pub state: fn(&Env) -> State,
    /// For a run in a folder: the files that the user's and the project's rules hide from the model.
    pub unreadable: fn(&Path, &Env) -> Result<Unreadable, String>,
    /// The id as the CLI writes it, or `None` for one that the CLI would misread.
    pub session_id: fn(&str) -> Option<String>,
    pub(super) plan: for<'a> fn(&'a Setup<'a>, Command) -> Pending<'a, Result<Launch, String>>,
}

/// The defaults, which each harness's file overrides.
pub const USUAL: Harness = Harness {
    name: "",
    program: None,
    title: "",
    install: "",
    sign_in: "start the agent in a terminal, and sign in there",
    checked_version: None,
    account: |_, _| Box::pin(async { Account::Unknown }),
    price_provider: "",
    is_verified: true,
    transports: &[Transport::Stdout],
    abilities: |_, _| Abilities::of(Metering::Never),
    native_modes: &[],
    model_of_size: |_, _| None,
    knows_claude_names: false,
    thinking: |level| Some(level),
    executable_config: &[],
    unavoidable_config: |_, _| Vec::new(),
    state: |_| State::Unknown,
    unreadable: |_, _| Ok(Unreadable::default()),
    session_id: plain_id,
    plan: |_, _| Box::pin(async { Err("This harness is no process.".into()) }),
};

impl Harness {
    pub fn is_declared(&self) -> bool {
        self.name.is_empty()
    }

    /// The end of the sentence "Update it …".
    pub fn update(&self) -> &'static str {
        if self.install.starts_with("with") { self.install } else { "as its documentation describes" }
    }

    /// Whether `said`, a CLI's answer to `--version`, names the checked version or one that differs only in its patch.
    pub fn is_checked(&self, said: &str) -> bool {
        const NEAR_PATCHES: u32 = 50;
        let numbers = |text: &str| {
            let version = text.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| word.contains('.'))?;
            let (line, patch) = version.rsplit_once('.')?;
            Some((line.to_owned(), patch.parse::<u32>().ok()?))
        };
        let both = numbers(said).zip(self.checked_version.and_then(numbers));
        both.is_some_and(|(said, checked)| said.0 == checked.0 && said.1.abs_diff(checked.1) <= NEAR_PATCHES)
    }
}

/// What a sandbox around a CLI has to know.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The CLI brings its own sandbox, and sandboxes do not nest.
    OwnSandbox,
    /// It has to write in `folders`. Through `settings`, a run could widen later ones.
    Known {
        folders: Vec<PathBuf>,
        settings: Vec<PathBuf>,
    },
    Unknown,
}

impl State {
    /// One folder, and the names of the settings in it.
    pub(super) fn in_folder(folder: PathBuf, settings: &[&str]) -> Self {
        Self::Known { settings: settings.iter().map(|name| folder.join(name)).collect(), folders: vec![folder] }
    }

    pub(super) fn and(self, more: impl IntoIterator<Item = PathBuf>) -> Self {
        match self {
            Self::OwnSandbox => self,
            Self::Known { folders, settings } => {
                Self::Known { folders: folders.into_iter().chain(more).collect(), settings }
            }
            Self::Unknown => Self::Known { folders: more.into_iter().collect(), settings: Vec::new() },
        }
    }
}

/// Whether a CLI is signed in, as far as it tells without a request to its vendor.
#[derive(Clone, Debug, PartialEq)]
pub enum Account {
    /// With who pays, in a few words.
    SignedIn(String),
    SignedOut,
    Unknown,
}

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
    /// The CLI can block a tool call without reporting that.
    pub hides_denials: bool,
}

impl Abilities {
    pub(super) const fn of(metering: Metering) -> Self {
        Self { metering, tells_context: true, steers: false, hides_denials: false }
    }

    pub fn holds_a_budget(self) -> bool {
        matches!(self.metering, Metering::Capped | Metering::EachRequest | Metering::Estimated)
    }
}

/// A harness as it is installed and configured.
#[derive(Clone, Debug)]
pub struct Cli {
    pub name: String,
    pub title: String,
    pub kind: &'static Harness,
    pub settings: HarnessSettings,
    /// The harness names whose settings and templates apply, its own first. omp also takes those of `amp`.
    pub names: Vec<String>,
    /// Absent for `pi`.
    pub program: Option<PathBuf>,
    /// The project's [`Self::unavoidable_config`] has passed the trust gate.
    pub may_load_all: bool,
}

impl Cli {
    pub fn abilities(&self, permission: Permission) -> Abilities {
        (self.kind.abilities)(&self.settings, permission)
    }

    /// pi's environment, plus the variables that the settings add, minus those that they withhold.
    pub fn env(&self, pi_env: &Env) -> Env {
        let kept = pi_env.clone().into_iter().filter(|(name, _)| !self.settings.withhold_env.contains(name));
        kept.chain(self.settings.env.clone()).collect()
    }

    /// With the folders that the settings add.
    pub fn state(&self, pi_env: &Env) -> State {
        let env = self.env(pi_env);
        match ((self.kind.state)(&env), &self.settings.state_folders) {
            _ if self.settings.skip_sandbox => State::OwnSandbox,
            (state, Some(declared)) => state.and(declared.iter().map(|name| place(name, &env))),
            // A launcher such as npx writes in places of its own.
            (State::Known { .. }, None) if self.settings.command.len() > 1 => State::Unknown,
            (state, None) => state,
        }
    }

    /// What the CLI prints for a question that needs no project.
    pub(super) async fn ask(&self, args: &[&str], env: &Env) -> Option<Captured> {
        let own = self.settings.command.iter().skip(1).map(String::as_str);
        ask_program(self.program.as_ref()?, &own.chain(args.iter().copied()).collect::<Vec<_>>(), env).await.ok()
    }

    /// The project's files that this CLI loads only if the project is trusted, relative to its root.
    pub fn project_config(&self, cwd: &Path, env: &Env) -> Vec<String> {
        in_project(cwd, env, |folder| existing(folder, self.kind.executable_config))
    }

    /// The project's files that this CLI loads whatever it is told, relative to the project's root.
    pub fn unavoidable_config(&self, cwd: &Path, env: &Env) -> Vec<String> {
        in_project(cwd, env, |folder| {
            [(self.kind.unavoidable_config)(folder, env), matching(folder, &self.settings.executable_files)].concat()
        })
    }

    pub async fn launch(&self, setup: &Setup<'_>) -> Result<Launch, String> {
        let (program, cwd) = (self.program.clone().unwrap_or_default(), &setup.spec.cwd);
        // Planning has checked this too, but an earlier attempt may have written such a file since.
        let is_trusted = self.may_load_all || setup.loads_project_config;
        if !is_trusted && let Some(file) = self.unavoidable_config(cwd, setup.env).first() {
            let title = &self.title;
            return Err(format!("{title} would load {file}, which can run commands, and the project is not trusted."));
        }
        let mut env = match setup.permission {
            Permission::Readonly => workspace::inert_git_env(cwd, setup.env.clone()).await?,
            _ if setup.loads_project_config => setup.env.clone(),
            _ => workspace::wary_git_env(setup.env.clone()),
        };
        env.insert("PWD".into(), cwd.to_string_lossy().into_owned());
        let mut command = Command { sandbox: setup.sandbox.cloned(), ..Command::new(program, cwd, env) };
        command.args(self.settings.command.iter().skip(1));
        let mut launch = (self.kind.plan)(setup, command).await?;
        if setup.permission == Permission::Readonly {
            let of_project = self.project_config(setup.spec.origin(), setup.env);
            launch.left_out.extend(named("the project's configuration", of_project));
        }
        Ok(launch)
    }
}

/// Runs a program in an empty folder, because Bun runs the `bunfig.toml` of the folder that it starts in.
pub(super) async fn ask_program(program: &Path, args: &[&str], env: &Env) -> std::io::Result<Captured> {
    let empty = tempfile::tempdir()?;
    let mut command = Command::new(program.to_owned(), empty.path(), env.clone());
    command.args(args);
    supervisor::capture(&command, ANSWER_BYTES, ANSWER_TIMEOUT).await
}

/// For [`Launch::left_out`]: `what` and the names, if there are any.
pub(super) fn named(what: &str, names: impl IntoIterator<Item = String>) -> Option<String> {
    Some(names.into_iter().collect::<Listed>())
        .filter(|names| !names.is_empty())
        .map(|names| format!("{what} ({names})"))
}

fn in_project(cwd: &Path, env: &Env, find: impl Fn(&Path) -> Vec<PathBuf>) -> Vec<String> {
    let root = workspace::root(cwd);
    // Outside a repository the CLIs look all the way up.
    let folders = if workspace::is_in_git(cwd) { workspace::folders_down_to(cwd) } else { cwd.ancestors().collect() };
    // In the home folder these names are the user's own configuration.
    let paths = folders.into_iter().filter(|folder| Some(*folder) != home(env)).flat_map(find);
    paths.map(|path| path.strip_prefix(root).unwrap_or(&path).display().to_string()).collect()
}

type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub struct Setup<'a> {
    pub cli: &'a Cli,
    pub spec: &'a RunSpec,
    pub permission: Permission,
    pub prompt: &'a str,
    pub env: &'a Env,
    /// The project is trusted, so a writing run may load its executable configuration.
    pub loads_project_config: bool,
    pub shell: ShellPolicy,
    pub sandbox: Option<&'a Sandbox>,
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
    /// Replaces [`Setup::prompt`].
    pub prompt: Option<String>,
    pub log: Option<Box<dyn SessionLog>>,
    pub litter: Option<Litter>,
    pub notes: Vec<String>,
    /// The parts of the user's set-up that the tier or the trust gate keeps from the run, each in a few words.
    pub left_out: Vec<String>,
    /// What is known of the run before the CLI says anything.
    pub events: Vec<Event>,
}

/// The CLI's own session log, which holds facts that its stdout lacks.
pub trait SessionLog: Send {
    /// Calls `each` with the lines that this run has added since the last call.
    fn read_new(&mut self, session_id: &str, each: &mut dyn FnMut(&[u8]));
}

impl Launch {
    pub fn new(command: Command, dialect: impl Dialect + 'static) -> Self {
        let (notes, left_out, events) = Default::default();
        Self { command, dialect: Box::new(dialect), prompt: None, log: None, litter: None, notes, left_out, events }
    }
}

impl Setup<'_> {
    /// The CLI mode that the template names, or else the given mode for the run's tier.
    pub(super) fn mode<'a>(&'a self, [readonly, edit, danger]: [&'a str; 3]) -> &'a str {
        self.spec.native_mode().unwrap_or(match self.permission {
            Permission::Readonly => readonly,
            Permission::Edit => edit,
            Permission::Danger => danger,
        })
    }

    pub(super) fn thinking(&self) -> Option<&str> {
        self.spec.thinking.as_deref().and_then(self.cli.kind.thinking)
    }

    /// It is [`ShellPolicy::Sandbox`] only if there is one.
    pub(super) fn shell(&self) -> ShellPolicy {
        if self.shell == ShellPolicy::Sandbox && self.sandbox.is_none() { ShellPolicy::Ask } else { self.shell }
    }

    /// The `args` setting. A read-only run gets none, since they could widen it.
    pub(super) fn extra_args(&self) -> &[String] {
        if self.permission == Permission::Readonly { &[] } else { &self.cli.settings.args }
    }

    /// Every folder beside `cwd` that the run is given.
    pub(super) fn other_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.spec.add_dirs.iter().chain(self.readable)
    }

    /// The prompt, after instructions that the CLI will not read by itself. A resumed session has them already.
    pub(super) fn prompt_after(&self, instructions: Instructions, left_out: &mut Vec<String>) -> Option<String> {
        left_out.extend(instructions.left_out());
        instructions.text().filter(|_| self.spec.resume.is_none()).map(|text| text + self.prompt)
    }

    /// Writes a file for the CLI into the scratch folder. Unlike a command line, it is hidden from other users.
    pub(super) fn write(&self, name: &str, content: &str) -> Result<PathBuf, String> {
        let path = self.scratch.join(name);
        files::write_atomically(&path, content.as_bytes())
            .map_err(|error| format!("Cannot write {}: {error}.", path.display()))?;
        Ok(path)
    }

    pub(super) fn acp_config(&self, mode: &str) -> AcpConfig {
        AcpConfig {
            title: self.cli.title.clone(),
            cwd: self.spec.cwd.clone(),
            resume: self.spec.resume.clone(),
            mode: Some(mode.to_owned()).filter(|mode| mode != "none"),
            auth_method: self.cli.settings.auth_method.clone(),
            model: self.spec.model.clone(),
            thinking: self.thinking().map(String::from),
            add_dirs: self.other_folders().cloned().collect(),
            spent_usd: self.spent_usd,
            takes_steering: self.cli.abilities(self.permission).steers,
            quirks: Quirks::NONE,
        }
    }
}

/// Accepts a session id that is safe on a command line.
fn plain_id(id: &str) -> Option<String> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
    (is_plain && id.len() <= 128 && !id.starts_with(['-', '.'])).then(|| id.to_owned())
}

/// Accepts only a UUID. Given anything else, Codex silently starts a new session and Claude searches session titles.
pub fn uuid(id: &str) -> Option<String> {
    uuid::Uuid::try_parse(id).ok().filter(|_| id.len() == uuid::fmt::Hyphenated::LENGTH).map(|id| id.to_string())
}

/// Raises `off` and `minimal` to `low`, for a CLI that has no lower effort.
pub fn low_at_least(level: &str) -> Option<&str> {
    Some(if matches!(level, "off" | "minimal") { "low" } else { level })
}
