//! A program to start, and the search for one on `PATH`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::sandbox::Sandbox;
use crate::run::Env;

pub const SHELL_FLAGS: &[&str] = if cfg!(windows) { &["/d", "/s", "/c"] } else { &["-c"] };

#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Env,
    /// As a shell in a terminal: stderr joins stdout, and background jobs live until the tree is ended.
    pub like_a_terminal: bool,
    /// What [`super::capture`] writes to the program's stdin.
    pub input: Vec<u8>,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no sandbox"))]
    pub sandbox: Option<Sandbox>,
    /// It runs at a lower priority than pi.
    #[cfg_attr(windows, expect(dead_code, reason = "Windows itself favours the program that has the keyboard"))]
    pub gives_way: bool,
}

impl Command {
    pub fn new(program: PathBuf, cwd: &Path, env: Env) -> Self {
        let (args, input, sandbox) = Default::default();
        Self { program, args, cwd: cwd.to_owned(), env, like_a_terminal: false, input, sandbox, gives_way: false }
    }

    /// Runs `script` in the system's shell.
    pub fn shell(script: &str, cwd: &Path, env: Env) -> Self {
        let program = if cfg!(windows) { variable(&env, "ComSpec").unwrap_or("cmd.exe") } else { "/bin/sh" };
        let args = SHELL_FLAGS.iter().chain([&script]).map(Into::into).collect();
        Self { args, ..Self::new(program.into(), cwd, env) }
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> &mut Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn option(&mut self, flag: &str, value: impl Into<OsString>) -> &mut Self {
        self.args([flag.into(), value.into()])
    }

    /// Adds each option that has a value.
    pub fn options<'a>(
        &mut self,
        options: impl IntoIterator<Item = (&'a str, Option<impl Into<OsString>>)>,
    ) -> &mut Self {
        self.args(options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?.into()])).flatten())
    }

    pub fn set(&mut self, variable: &str, value: impl Into<String>) -> &mut Self {
        self.env.insert(variable.to_owned(), value.into());
        self
    }

    /// Fails if `cwd` is missing. The system's own error would not say whether the folder or the program is.
    pub(super) fn check_folder(&self) -> io::Result<()> {
        let missing = || io::Error::other(format!("the folder {} does not exist", self.cwd.display()));
        self.cwd.is_dir().then_some(()).ok_or_else(missing)
    }
}

/// Looks up a variable. Windows ignores the case of names, and spells `PATH` as `Path`.
fn variable<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    let in_any_case = || env.iter().find(|(other, _)| cfg!(windows) && other.eq_ignore_ascii_case(name));
    env.get_key_value(name).or_else(in_any_case).map(|(_, value)| value.as_str())
}

/// Looks only in the absolute entries of `PATH`: a relative one would let a repository supply the program.
pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    if Path::new(name).components().count() > 1 {
        return Path::new(name).is_absolute().then(|| which::which(name).ok()).flatten();
    }
    let folders = std::env::split_paths(variable(env, "PATH")?).filter(|folder| folder.is_absolute());
    which::which_in_global(name, std::env::join_paths(folders).ok()).ok()?.next()
}
