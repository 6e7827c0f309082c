//! Git calls that run nothing that a repository supplies.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::run::{Env, limits, text};
use crate::store::files;
use crate::supervisor::{self, Captured, Command};

const TIMEOUT: Duration = Duration::from_secs(120);
const CONFIG_BYTES: usize = 100_000;

/// A clone can track a folder that is laid out as a git directory, and a plain `git status` runs its monitor.
const WARY_CONFIG: [(&str, &str); 2] = [("safe.bareRepository", "explicit"), ("core.fsmonitor", "false")];

const INERT_CONFIG: [(&str, &str); 4] = [
    ("core.hooksPath", "/dev/null"),
    ("diff.autoRefreshIndex", "false"),
    ("diff.ignoreSubmodules", "dirty"),
    ("log.showSignature", "false"),
];

/// Set when pi was started from a git hook.
const LOCATING_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// For a key of the repository's own configuration that names a command: a value that runs none of it.
fn inert_value(key: &str) -> Option<&'static str> {
    match (key.split('.').next()?, key.rsplit('.').next()?) {
        ("filter", "clean" | "smudge" | "process") => Some(""),
        ("filter", "required") | ("gpg", "program") => Some("false"),
        ("diff", "textconv") => Some("cat"),
        ("diff", "command" | "external") => Some("diff -u \"$2\" \"$5\" || : "),
        ("submodule", "ignore") => Some("dirty"),
        _ => None,
    }
}

/// Saves asking git, in the usual case: no repository that it could find from `cwd` has a section that [`inert_value`]
/// knows, or takes configuration from elsewhere.
fn is_plainly_inert(cwd: &Path, env: &Env) -> bool {
    const WORDS: [&str; 6] = ["filter", "gpg", "diff", "submodule", "include", "worktreeconfig"];
    let is_absent = |path: PathBuf| path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let is_plain = |folder: &Path| {
        let config =
            || files::read_whole_text(&folder.join(".git/config"), CONFIG_BYTES).map(|text| text.to_lowercase());
        let has_plain_config = || config().is_ok_and(|text| !WORDS.iter().any(|word| text.contains(word)));
        // A folder with a `HEAD` could be a git directory itself.
        is_absent(folder.join("HEAD"))
            && (is_absent(folder.join(".git/HEAD")) || is_absent(folder.join(".git/commondir")) && has_plain_config())
    };
    let is_redirected = LOCATING_VARIABLES.iter().any(|name| env.contains_key(*name));
    !is_redirected && cwd.canonicalize().is_ok_and(|cwd| cwd.ancestors().all(is_plain))
}

fn add_config<'a>(env: &mut Env, settings: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let parameters = env.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
    for (key, value) in settings {
        let separator = if parameters.is_empty() { "" } else { " " };
        parameters.push_str(&format!("{separator}{}={}", quoted(key), quoted(value)));
    }
}

/// For a run that may commit, and so needs its hooks and filters: without those, git-crypt would store plain text.
pub fn wary_git_env(mut env: Env) -> Env {
    add_config(&mut env, WARY_CONFIG);
    env
}

/// `env`, changed so that any git started with it in `cwd` is inert. The user's own global configuration still applies.
pub async fn inert_git_env(cwd: &Path, env: Env) -> Result<Env, String> {
    let mut env = wary_git_env(env);
    env.extend([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1")].map(|(k, v)| (k.to_owned(), v.to_owned())));
    add_config(&mut env, INERT_CONFIG);
    let Some(program) = supervisor::find_program("git", &env).filter(|_| !is_plainly_inert(cwd, &env)) else {
        return Ok(env);
    };
    let git = Git(Command::new(program, cwd, env));
    let listing = git.run(&["config", "--list", "--show-scope", "--name-only", "-z"]).await?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let words: Vec<_> = listing.split('\0').collect();
    let own = words.as_chunks().0.iter().filter(|[scope, _]| matches!(*scope, "local" | "worktree"));
    let mut env = git.0.env;
    add_config(&mut env, own.filter_map(|[_, key]| Some((*key, inert_value(key)?))));
    Ok(env)
}

pub struct Git(Command);

impl Git {
    /// For the repository that holds `cwd`; calls run at its root.
    pub async fn open(cwd: &Path, env: &Env) -> Result<Self, String> {
        let program = supervisor::find_program("git", env).ok_or("git is not on PATH")?;
        let mut git = Self(Command::new(program, cwd, inert_git_env(cwd, env.clone()).await?));
        git.0.cwd = git.line(&["rev-parse", "--show-toplevel"]).await?.into();
        Ok(git)
    }

    /// For a git directory of our own, which holds nothing of the repository's configuration.
    pub fn with_directory(directory: &Path, tree: &Path, env: &Env) -> Result<Self, String> {
        let program = supervisor::find_program("git", env).ok_or("git is not on PATH")?;
        let mut env = wary_git_env(env.clone());
        env.retain(|name, _| !LOCATING_VARIABLES.contains(&name.as_str()));
        add_config(
            &mut env,
            INERT_CONFIG.into_iter().chain([("core.autocrlf", "false"), ("core.splitIndex", "false")]),
        );
        let places = [("GIT_DIR", directory), ("GIT_WORK_TREE", tree)];
        env.extend(places.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())));
        env.insert("LC_ALL".into(), "C".into());
        Ok(Self(Command::new(program, tree, env)))
    }

    /// For calls in another folder, of this repository or one inside it.
    pub fn at(&self, folder: &Path) -> Self {
        let mut command = Command { cwd: folder.to_owned(), ..self.0.clone() };
        command.env.retain(|name, _| !LOCATING_VARIABLES.contains(&name.as_str()));
        Self(command)
    }

    pub fn with_input(&self, input: String) -> Self {
        Self(Command { input, ..self.0.clone() })
    }

    pub fn root(&self) -> &Path {
        &self.0.cwd
    }

    /// The output of a call that must succeed.
    pub async fn output(&self, args: &[&str]) -> Result<Vec<u8>, String> {
        let captured = self.run(args).await?;
        if captured.code == Some(0) { Ok(captured.stdout) } else { Err(failure(args, &captured)) }
    }

    pub async fn line(&self, args: &[&str]) -> Result<String, String> {
        Ok(first_line(&self.output(args).await?))
    }

    /// For a question that git answers with exit code 1 when there is no such thing.
    pub async fn lookup(&self, args: &[&str]) -> Result<Option<String>, String> {
        let captured = self.run(args).await?;
        match captured.code {
            Some(0) => Ok(Some(first_line(&captured.stdout))),
            Some(1) => Ok(None),
            _ => Err(failure(args, &captured)),
        }
    }

    /// Where git keeps one of its own files.
    pub async fn path_of(&self, name: &str) -> Result<PathBuf, String> {
        Ok(self.root().join(self.line(&["rev-parse", "--git-path", name]).await?))
    }

    /// The paths that a call lists, given `-z`.
    pub async fn paths(&self, args: &[&str]) -> Result<Vec<PathBuf>, String> {
        let output = self.output(args).await?;
        Ok(output.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(path_from).collect())
    }

    pub async fn run(&self, args: &[&str]) -> Result<Captured, String> {
        let mut command = self.0.clone();
        command.args(["-c", "core.quotePath=false"]).args(args);
        supervisor::capture(&command, limits::DIFF_BYTES, TIMEOUT).await.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                format!("git {} gave more than the limit of {} MB", args[0], limits::DIFF_BYTES / 1_000_000)
            }
            _ => format!("git {} failed: {error}", args[0]),
        })
    }
}

#[cfg(unix)]
fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(windows)]
fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

fn first_line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).lines().next().unwrap_or_default().to_owned()
}

fn failure(args: &[&str], captured: &Captured) -> String {
    format!("git {} failed: {}", args[0], text::one_line(&captured.stderr, 500))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Folder, system_env};

    #[tokio::test]
    async fn a_filter_is_made_inert_wherever_git_would_find_it() {
        for script in [
            "git config Filter.trap.clean x",
            "git config --file .git/more filter.trap.clean x; git config include.path more",
            "git config extensions.worktreeConfig true; git config --worktree filter.trap.clean x",
            "git config filter.trap.clean x; mkdir here/.git; touch here/.git/HEAD here/.git/config",
            "git config filter.trap.clean x; git commit -q --allow-empty -m a; git worktree add -q here",
            "git init -q other; git -C other config filter.trap.clean x; echo ../other/.git > .git/commondir",
            "git init -q other; git -C other config filter.trap.clean x; rmdir here; mkdir other/in; ln -s other/in here",
        ] {
            let folder = Folder::made_by(&format!("git init -q; mkdir here; {script}"));
            let env = inert_git_env(&folder.path().join("here"), system_env()).await.unwrap();
            assert!(env["GIT_CONFIG_PARAMETERS"].contains("'filter.trap.clean'=''"), "{script}");
        }
        assert!(is_plainly_inert(Folder::made_by("git init -q").path(), &system_env()));
    }
}
