//! Git calls that run nothing that a repository supplies.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::run::{Env, limits, text};
use crate::store::files;
use crate::supervisor::{self, Captured, Command};

const TIMEOUT: Duration = Duration::from_secs(120);
/// For calls on a private copy, which may have to read gigabytes.
const BULK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const CONFIG_BYTES: usize = 100_000;

/// A clone can contain a folder that looks like a git directory, and `git status` there would run its `core.fsmonitor`.
const WARY_CONFIG: [(&str, &str); 2] = [("safe.bareRepository", "explicit"), ("core.fsmonitor", "false")];

const INERT_CONFIG: [(&str, &str); 4] = [
    ("core.hooksPath", "/dev/null"),
    ("diff.autoRefreshIndex", "false"),
    ("diff.ignoreSubmodules", "dirty"),
    ("log.showSignature", "false"),
];

/// These tell git where the repository is. They are set when pi was started from a git hook.
const LOCATING_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// Keeps our own git directory the same whatever the user's global configuration says.
const OWN_CONFIG: [(&str, &str); 4] = [
    ("core.autocrlf", "false"),
    ("core.splitIndex", "false"),
    ("core.sparseCheckout", "false"),
    ("core.looseCompression", "1"),
];

/// `env`, changed so that git finds a repository only by its folder, and none above `ceiling`.
pub fn confined_git_env(mut env: Env, ceiling: &Path) -> Env {
    env.retain(|name, _| !LOCATING_VARIABLES.contains(&name.as_str()));
    env.insert("GIT_CEILING_DIRECTORIES".into(), ceiling.to_string_lossy().into_owned());
    env
}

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

/// Whether no repository that git could find from `cwd` has a section that [`inert_value`] knows, or includes other
/// configuration. That is the usual case, and saves a call to `git config`.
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

/// For a run that may commit. Hooks and filters stay on: without them, git-crypt would store plain text.
pub fn wary_git_env(mut env: Env) -> Env {
    add_config(&mut env, WARY_CONFIG);
    env
}

/// `env`, changed so that git in `cwd` runs none of the repository's commands. Global configuration still applies.
pub async fn inert_git_env(cwd: &Path, env: Env) -> Result<Env, String> {
    Ok(make_inert(cwd, env, Filters::Skip).await?.0)
}

/// Whether git may run the filters, and the program that signs, which the repository's own configuration names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filters {
    Run,
    Skip,
}

/// As [`inert_git_env`], and also returns the names of the filters that were switched off.
async fn make_inert(cwd: &Path, env: Env, filters: Filters) -> Result<(Env, Vec<String>), String> {
    let mut env = wary_git_env(env);
    env.extend([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1")].map(|(k, v)| (k.to_owned(), v.to_owned())));
    add_config(&mut env, INERT_CONFIG);
    let Some(program) = supervisor::find_program("git", &env).filter(|_| !is_plainly_inert(cwd, &env)) else {
        return Ok((env, Vec::new()));
    };
    let git = Git::new(Command::new(program, cwd, env));
    let listing = git.run(&["config", "--list", "--show-scope", "--name-only", "-z"]).await?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let words: Vec<_> = listing.split('\0').collect();
    let own = words.as_chunks().0.iter().filter(|[scope, _]| matches!(*scope, "local" | "worktree"));
    let is_trusted = |key: &str| filters == Filters::Run && (key.starts_with("filter.") || key.starts_with("gpg."));
    let keys = own.map(|[_, key]| *key).filter(|key| !is_trusted(key));
    let skipped = keys.clone().filter_map(|key| match key.strip_prefix("filter.")?.rsplit_once('.')? {
        (name, "clean" | "process") => Some(name.to_owned()),
        _ => None,
    });
    let mut env = git.command.env;
    add_config(&mut env, keys.filter_map(|key| Some((key, inert_value(key)?))));
    Ok((env, skipped.collect()))
}

#[derive(Clone)]
pub struct Git {
    command: Command,
    timeout: Duration,
    /// The repository's filters that git would run by hand, and does not run here.
    pub skipped_filters: Vec<String>,
}

impl Git {
    fn new(command: Command) -> Self {
        Self { command, timeout: TIMEOUT, skipped_filters: Vec::new() }
    }

    /// For the repository that holds `cwd`; calls run at its root.
    pub async fn open(cwd: &Path, env: &Env) -> Result<Self, String> {
        Self::open_with(cwd, env, Filters::Skip).await
    }

    pub async fn open_with(cwd: &Path, env: &Env, filters: Filters) -> Result<Self, String> {
        let mut git = Self::in_folder(cwd, env.clone(), filters).await?;
        git.command.cwd = git.line(&["rev-parse", "--show-toplevel"]).await?.into();
        Ok(git)
    }

    /// Starts nothing, and so is quick. Only for calls that read no file's content, since filters stay on.
    pub fn plain(cwd: &Path, env: &Env) -> Result<Self, String> {
        let program = supervisor::find_program("git", env).ok_or("git is not on PATH")?;
        let mut env = wary_git_env(env.clone());
        add_config(&mut env, INERT_CONFIG);
        Ok(Self::new(Command::new(program, cwd, env)))
    }

    /// For the repository whose root is `root`, and never one above it.
    pub async fn at_root(root: &Path, env: &Env) -> Result<Self, String> {
        Self::in_folder(root, confined_git_env(env.clone(), root.parent().unwrap_or(root)), Filters::Skip).await
    }

    async fn in_folder(cwd: &Path, env: Env, filters: Filters) -> Result<Self, String> {
        let program = supervisor::find_program("git", &env).ok_or("git is not on PATH")?;
        let (env, skipped_filters) = make_inert(cwd, env, filters).await?;
        Ok(Self { skipped_filters, ..Self::new(Command::new(program, cwd, env)) })
    }

    /// For a git directory of our own, which holds nothing of the repository's configuration.
    pub fn with_directory(directory: &Path, tree: &Path, env: &Env) -> Result<Self, String> {
        let program = supervisor::find_program("git", env).ok_or("git is not on PATH")?;
        let mut env = wary_git_env(confined_git_env(env.clone(), tree));
        add_config(&mut env, INERT_CONFIG.into_iter().chain(OWN_CONFIG));
        let places = [("GIT_DIR", directory), ("GIT_WORK_TREE", tree)];
        env.extend(places.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())));
        env.insert("LC_ALL".into(), "C".into());
        Ok(Self { timeout: BULK_TIMEOUT, ..Self::new(Command::new(program, tree, env)) })
    }

    /// For calls in another folder, of this repository or one inside it.
    pub fn at(&self, folder: &Path) -> Self {
        let mut git = self.clone();
        git.command.cwd = folder.to_owned();
        git.command.env.retain(|name, _| !LOCATING_VARIABLES.contains(&name.as_str()));
        git
    }

    /// For a submodule, which has a configuration of its own.
    pub async fn inside(&self, root: &Path) -> Result<Self, String> {
        Self::at_root(root, &self.command.env).await
    }

    pub fn with_input(&self, input: impl Into<Vec<u8>>) -> Self {
        let mut git = self.clone();
        git.command.input = input.into();
        git
    }

    pub fn with_index(&self, file: &Path) -> Self {
        self.with_path("GIT_INDEX_FILE", file)
    }

    pub fn with_path(&self, variable: &str, path: &Path) -> Self {
        let mut git = self.clone();
        git.command.set(variable, path.to_string_lossy());
        git
    }

    pub fn root(&self) -> &Path {
        &self.command.cwd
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
        Ok(self.names(args).await?.iter().map(|name| path_from(name)).collect())
    }

    /// As [`Self::paths`], but as git's raw bytes.
    pub async fn names(&self, args: &[&str]) -> Result<Vec<Vec<u8>>, String> {
        let output = self.output(args).await?;
        Ok(output.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
    }

    /// The content of each object, or `None` for one that does not exist.
    pub async fn contents(&self, objects: impl IntoIterator<Item = String>) -> Result<Vec<Option<Vec<u8>>>, String> {
        let input: String = objects.into_iter().map(|object| object.replace('\n', " ") + "\n").collect();
        let output = self.with_input(input).output(&["cat-file", "--batch=%(objectsize)", "--buffer"]).await?;
        let (mut contents, mut rest) = (Vec::new(), output.as_slice());
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let size = first_line(&rest[..end]).parse::<usize>().ok();
            rest = &rest[end + 1..];
            contents.push(size.and_then(|size| rest.get(..size)).map(Vec::from));
            rest = rest.get(size.map_or(0, |size| size + 1)..).unwrap_or_default();
        }
        Ok(contents)
    }

    /// `None` before the first commit, and outside a repository.
    pub async fn head(&self) -> Option<String> {
        self.lookup(&["rev-parse", "--quiet", "--verify", "HEAD"]).await.ok()?
    }

    /// Whether `HEAD` is that commit, or comes after it.
    pub async fn has(&self, commit: &str) -> bool {
        self.output(&["merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD"]).await.is_ok()
    }

    pub async fn run(&self, args: &[&str]) -> Result<Captured, String> {
        let mut command = Command { gives_way: true, ..self.command.clone() };
        command.args(["-c", "core.quotePath=false"]).args(args);
        supervisor::capture(&command, limits::DIFF_BYTES, self.timeout).await.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                format!("git {} gave more than the limit of {} MB", args[0], limits::DIFF_BYTES / 1_000_000)
            }
            _ => format!("git {} failed: {error}", args[0]),
        })
    }
}

#[cfg(unix)]
pub fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(windows)]
pub fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// A relative path as git spells it.
pub fn name_from(path: &Path) -> Vec<u8> {
    path.iter().map(|part| part.as_encoded_bytes()).collect::<Vec<_>>().join(&b'/')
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
