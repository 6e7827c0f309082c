//! Process lifetime: starts a program so that nothing it starts can outlive it, or us.
//!
//! A [`Tree`] is the program and all its descendants. It ends when the program exits, when it is told to end, when it
//! is dropped and when this process dies. The last three are one mechanism, so the path taken after `kill -9` is the
//! one that every cancellation exercises.

#[cfg(windows)]
mod job;
#[cfg(unix)]
mod keeper;
#[cfg(any(windows, test))]
mod launcher;
mod lines;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", all(unix, test)))]
mod macos;
pub mod suspension;
#[cfg(test)]
mod tests;
#[cfg(windows)]
mod windows;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("pi-deputy has a process supervisor only for Linux, macOS and Windows.");

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

#[cfg(unix)]
use self::keeper as system;
pub use self::lines::{Frame, Framer};
#[cfg(target_os = "linux")]
use self::linux::strategy;
#[cfg(target_os = "macos")]
use self::macos::strategy;
pub use self::system::{PipeReader, PipeWriter, Tree};
#[cfg(windows)]
use self::windows as system;
use crate::run::Env;

/// How long ending waits. A keeper may need its grace twice: for the program, then for what it left.
const END_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Env,
    /// As a shell in a terminal: stderr joins stdout, and background jobs live until the tree is ended.
    pub like_a_terminal: bool,
    /// What [`capture`] gives it on stdin.
    pub input: Vec<u8>,
}

impl Command {
    pub fn new(program: PathBuf, cwd: &Path, env: Env) -> Self {
        Self { program, args: Vec::new(), cwd: cwd.to_owned(), env, like_a_terminal: false, input: Vec::new() }
    }

    pub fn shell(script: &str, cwd: &Path, env: Env) -> Self {
        let (program, args) = system::shell(script, &env);
        Self { args, ..Self::new(program, cwd, env) }
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> &mut Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn option(&mut self, flag: &str, value: impl Into<OsString>) -> &mut Self {
        self.args([flag.into(), value.into()])
    }

    /// Those that have a value.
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

    /// The system's own error would not say what is missing.
    fn check_folder(&self) -> io::Result<()> {
        let missing = || io::Error::other(format!("the folder {} does not exist", self.cwd.display()));
        self.cwd.is_dir().then_some(()).ok_or_else(missing)
    }
}

pub struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

/// Windows ignores the case of names, and spells one `Path`.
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

pub struct Captured {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Runs a short command to its end. Output over `max_bytes` is [`io::ErrorKind::FileTooLarge`].
pub async fn capture(command: &Command, max_bytes: usize, timeout: Duration) -> io::Result<Captured> {
    collect(Tree::spawn(command)?, &command.input, max_bytes, timeout).await
}

async fn collect(spawned: (Tree, Pipes), input: &[u8], max_bytes: usize, timeout: Duration) -> io::Result<Captured> {
    let (mut tree, Pipes { stdin, stdout, stderr }) = spawned;
    let _ = feed(stdin).send(input.into());
    let work = async {
        let (stdout, stderr) = tokio::try_join!(read_bounded(stdout, max_bytes), read_bounded(stderr, max_bytes))?;
        Ok(Captured { code: tree.exited().await, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
    };
    let captured = tokio::select! {
        captured = work => captured,
        () = suspension::sleep(timeout) => Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", timeout.as_secs()))),
    };
    tree.end().await;
    captured
}

async fn read_bounded(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Writes to a child's stdin from a task of its own, so that a child that does not read blocks nothing else.
/// Dropping the result closes stdin once all is written.
pub fn feed(mut stdin: PipeWriter) -> tokio::sync::mpsc::UnboundedSender<Vec<u8>> {
    let (sender, mut queue) = tokio::sync::mpsc::unbounded_channel::<Vec<u8>>();
    tokio::spawn(async move {
        while let Some(bytes) = queue.recv().await
            && stdin.write_all(&bytes).await.is_ok()
        {}
    });
    sender
}
