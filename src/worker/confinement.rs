//! Whether a worker runs in our sandbox, and where it can write there.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::blocked_write::BlockedWrites;
use super::orders::{Link, Orders};
use crate::harness::{self, Cli, State};
use crate::run::{Event, Hold, PI_HARNESS, Permission, RunSpec, ShellPolicy};
use crate::store::files;
use crate::store::settings::Settings;
use crate::supervisor::find_mechanism;
use crate::supervisor::sandbox::{Access, Rules, Sandbox};
use crate::workspace::{self, reach};

/// The files of a git directory through which git runs commands.
const GIT_SETTINGS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
const NO_MECHANISM: &str =
    "This machine has no sandbox, so commands need approval. It takes bubblewrap, Linux 6.2 or macOS.";
const BRIEFING: &str = "\n\nYour commands run in a sandbox, and can write in the workspace and in $TMPDIR. If it blocks a write that the task needs, say so in your answer.";

/// Has `work` done with the sandbox that the run is to have.
pub async fn confined(
    cli: Option<&Cli>,
    orders: Orders<'_>,
    link: &mut Link,
    work: impl AsyncFnOnce(&Orders<'_>, &mut Link) -> Result<(), String>,
) -> Result<(), String> {
    let confinement = Confinement::of(cli, &orders).await?;
    let prompt = &confinement.announce(&orders, link).await;
    work(&Orders { prompt, sandbox: confinement.sandbox.clone(), ..orders }, link).await
}

struct Confinement {
    pub sandbox: Option<Sandbox>,
    pub hold: Option<Hold>,
    /// Why a run that asked for the sandbox has none.
    pub note: Option<String>,
    /// Where its file tools may write beside the workspace.
    pub open_folders: Vec<PathBuf>,
    _temporary: Option<TempDir>,
}

impl Confinement {
    /// The error means that the worker must not start.
    pub async fn of(cli: Option<&Cli>, orders: &Orders<'_>) -> Result<Self, String> {
        let (spec, shell) = (orders.spec, orders.shell);
        let of_pi = || (harness::kind_named(PI_HARNESS).state)(&orders.env);
        let state = cli.map_or_else(of_pi, |cli| cli.state(&orders.env));
        let is_wanted = match spec.permission() {
            Some(Permission::Danger) => false,
            // On pi it has no tool that writes or runs a command.
            Some(Permission::Readonly) => cli.is_some_and(|cli| cli.program.is_some()),
            Some(Permission::Edit) | None => shell == ShellPolicy::Sandbox,
        };
        let has_own = cli.is_some_and(|cli| (cli.kind.state)(&orders.env) == State::OwnSandbox);
        let is_on_flags =
            !has_own && spec.permission() != Some(Permission::Danger) && (is_wanted || !spec.runs_on_pi());
        let mut unconfined = Self {
            sandbox: None,
            hold: is_on_flags.then_some(Hold::Flags),
            note: None,
            open_folders: Vec::new(),
            _temporary: None,
        };
        let name = spec.harness().unwrap_or_default();
        if !is_wanted || state == State::OwnSandbox {
            let is_skipped = is_wanted && !has_own && !spec.is_read_only();
            unconfined.note = is_skipped
                .then(|| format!("Commands need approval, since delegate.harnesses.{name}.skipSandbox is set."));
            return Ok(unconfined);
        }
        // The home folder holds the CLI's state, wherever in it that is.
        let home = harness::home(&orders.env).and_then(reach::resolved);
        let holds_home = |folder: &PathBuf| home.as_ref().is_some_and(|home| home.starts_with(folder));
        let protected: Vec<_> = real(projects(spec).into_iter().chain([spec.cwd.clone()]))
            .into_iter()
            .filter(|folder| !holds_home(folder))
            .collect();
        if state == State::Unknown && spec.is_read_only() && real([spec.cwd.clone()]).iter().any(holds_home) {
            unconfined.note = Some(format!(
                "It ran in your home folder, where a sandbox has to know which folders are {name}'s own. List those in delegate.harnesses.{name}.stateFolders."
            ));
            return Ok(unconfined);
        }
        if state == State::Unknown && !spec.is_read_only() {
            unconfined.note = Some(format!(
                "Commands need approval, since a sandbox has to know where {name} keeps its state. List those folders in delegate.harnesses.{name}.stateFolders."
            ));
            return Ok(unconfined);
        }
        let Some(mechanism) = find_mechanism(&orders.env).await else {
            return Ok(Self { note: (!spec.is_read_only()).then(|| NO_MECHANISM.into()), ..unconfined });
        };
        let State::Known { folders, settings } = state else {
            let mut rules = Rules::everywhere(Access::Writable);
            rules.set(protected, Access::ReadOnly);
            // Under Landlock, the usual folder may be one that can get no new entries.
            let temporary = temporary_folder()?;
            let (hold, folder) = (Hold::KernelInProject(mechanism.kind()), reach::resolved(temporary.path()));
            rules.set(folder.clone(), Access::Writable);
            let sandbox = Some(Sandbox { mechanism, rules, temporary: folder });
            return Ok(Self { sandbox, hold: Some(hold), _temporary: Some(temporary), ..unconfined });
        };
        let temporary = temporary_folder()?;
        let opened = orders.sandbox_writable.iter().map(|name| harness::place(name, &orders.env));
        let (opened, folder) = (made(opened), reach::resolved(temporary.path()));
        let folders = made(folders);
        let overlap =
            folders.iter().find(|own| spec.is_read_only() && protected.iter().any(|project| own.starts_with(project)));
        unconfined.note = overlap
            .map(|own| format!("The sandbox left {} writable, since {name} keeps its state there.", own.display()));
        let mut rules = rules(orders, folders, real(settings), &opened);
        rules.set(folder.clone(), Access::Writable);
        unconfined.open_folders.extend(opened.into_iter().chain(folder.clone()).chain([own_folder(spec).to_owned()]));
        let hold = Some(Hold::Kernel(mechanism.kind()));
        let sandbox = Some(Sandbox { mechanism, rules, temporary: folder });
        Ok(Self { sandbox, hold, _temporary: Some(temporary), ..unconfined })
    }

    /// Tells the engine how the worker is held, and has its blocked writes reported. Returns the prompt for it.
    pub async fn announce(&self, orders: &Orders<'_>, link: &mut Link) -> String {
        let confined = Event::Confined { hold: self.hold, open_folders: self.open_folders.clone() };
        link.emit([confined].into_iter().chain(self.note.clone().map(Event::Note)).collect()).await;
        let home = harness::home(&orders.env).map(PathBuf::from).unwrap_or_default();
        let watch = |sandbox| BlockedWrites::new(sandbox, self.hold, orders.spec.clone(), home).into();
        link.blocked_writes = self.sandbox.clone().map(watch);
        // Otherwise a model would spend its turns on finding out why `/tmp` is closed.
        let briefing = if self.sandbox.is_some() && !orders.spec.is_read_only() { BRIEFING } else { "" };
        format!("{}{briefing}", orders.prompt)
    }
}

/// As the settings have it for a run. One with pi's own permissions gets `Allow` or `Sandbox`.
pub fn shell_policy(spec: &RunSpec, cli: Option<&Cli>, settings: &Settings) -> ShellPolicy {
    let set = cli.map_or_else(|| settings.for_harness(&[PI_HARNESS]).edit_shell, |cli| cli.settings.edit_shell);
    match spec.permission().map_or(ShellPolicy::Allow, |_| set.unwrap_or_default()) {
        ShellPolicy::Ask | ShellPolicy::Allow if is_under_subagents_sandbox(spec, cli, settings) => {
            ShellPolicy::Sandbox
        }
        policy => policy,
    }
}

pub fn is_under_subagents_sandbox(spec: &RunSpec, cli: Option<&Cli>, settings: &Settings) -> bool {
    settings.subagents.sandbox && (cli.is_none() || spec.assignment.is_some() || spec.asked.as_subagent)
}

/// In the system's temporary folder, because the path of a socket in it has to be short.
fn temporary_folder() -> Result<TempDir, String> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder
        .prefix("deputy-")
        .tempdir()
        .map_err(|error| format!("Cannot create the sandbox's temporary folder: {error}."))
}

fn real(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| reach::resolved(&path)).collect()
}

/// Only what exists can be opened to a sandbox.
fn made(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let folders = real(folders);
    folders.iter().filter(|folder| !folder.exists()).for_each(|folder| drop(files::create_folder(folder)));
    folders
}

/// The user's project and the run's copy of it, with their repositories, and the folders that were added to the run.
fn projects(spec: &RunSpec) -> Vec<PathBuf> {
    let roots = [spec.origin(), &spec.cwd].map(workspace::root);
    let repositories = roots.iter().filter_map(|root| workspace::shared_git_folder(root));
    roots.map(Path::to_owned).into_iter().chain(repositories).chain(spec.add_dirs.clone()).collect()
}

fn rules(orders: &Orders, state: Vec<PathBuf>, settings: Vec<PathBuf>, opened: &[PathBuf]) -> Rules {
    let spec = orders.spec;
    let (mut rules, projects) = (Rules::everywhere(Access::ReadOnly), real(projects(spec)));
    let is_in_project = |path: &&PathBuf| projects.iter().any(|project| path.starts_with(project));
    let (inside, outside): (Vec<_>, Vec<_>) = opened.iter().partition(is_in_project);
    rules.set(outside.into_iter().cloned(), Access::Writable);
    if spec.is_read_only() || spec.isolation.is_some() {
        // A place that the user has opened may lie above them.
        rules.set(projects.clone(), Access::ReadOnly);
    }
    let (mut open, mut guarded) = (state, settings);
    if !spec.is_read_only() {
        let workspace = real([own_folder(spec).to_owned()].into_iter().chain(spec.add_dirs.clone()));
        let folders = workspace.iter().map(PathBuf::as_path).chain(workspace::folders_down_to(&spec.cwd));
        guarded.extend(real(folders.flat_map(|folder| settings_in(folder, &orders.executable_files))));
        let is_not_the_original = |path: &&PathBuf| spec.isolation.is_none() || !projects.contains(path);
        open.extend(inside.into_iter().filter(is_not_the_original).cloned().chain(workspace));
    }
    // Opening a folder does not open the settings in it. Only their own names do.
    guarded.retain(|path| !open.contains(path) && (spec.is_read_only() || !opened.contains(path)));
    rules.set(open, Access::Writable);
    rules.set(guarded, Access::Guarded);
    rules
}

/// The root of a project in place may be the home folder, so only a copy is open as a whole.
fn own_folder(spec: &RunSpec) -> &Path {
    if spec.isolation.is_some() { workspace::root(&spec.cwd) } else { &spec.cwd }
}

/// What gets commands run or rules widened in a folder of the workspace. The rest of `.git` stays open for commits.
fn settings_in(folder: &Path, executable_files: &[String]) -> Vec<PathBuf> {
    let own = Some(folder.join(".git")).filter(|git| git.is_dir());
    let of_agents = reach::CONFIG_FOLDERS.into_iter().filter(|name| *name != ".git" || own.is_none());
    let mut settings: Vec<_> = of_agents.map(|name| folder.join(name)).collect();
    settings.extend(harness::matching(folder, executable_files));
    if let Some(git) = own.or_else(|| workspace::shared_git_folder(folder)) {
        let _ = std::fs::create_dir(git.join("hooks"));
        let folders = files::list(&git.join("worktrees")).into_iter().chain([git]);
        settings.extend(folders.flat_map(|git| GIT_SETTINGS.map(|name| git.join(name))));
    }
    settings
}
