//! Process lifetime: starts a program so that nothing it starts can outlive it, or us.
//!
//! A [`Tree`] is the program and all its descendants. It ends when the program exits, when it is told to end, when it
//! is dropped and when this process dies. The last three are one mechanism, so the path taken after `kill -9` is the
//! one that every cancellation exercises.

mod lines;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(test)]
mod tests;

#[cfg(not(target_os = "linux"))]
compile_error!("pi-deputy's process supervisor runs only on Linux.");

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use lines::{Frame, Framer};
pub use linux::Tree;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use crate::run::Env;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Env,
    /// As a shell in a terminal: stderr joins stdout, and background jobs live until the tree is ended.
    pub like_a_terminal: bool,
}

impl Command {
    pub fn new(program: PathBuf, cwd: &Path, env: Env) -> Self {
        Self { program, args: Vec::new(), cwd: cwd.to_owned(), env, like_a_terminal: false }
    }

    pub fn shell(script: &str, cwd: &Path, env: Env) -> Self {
        Self { args: vec!["-c".into(), script.into()], ..Self::new("/bin/sh".into(), cwd, env) }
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
}

pub struct Pipes {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

/// Looks only in the absolute entries of `PATH`: a relative one would let a repository supply the program.
pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    if Path::new(name).components().count() > 1 {
        return Path::new(name).is_absolute().then(|| which::which(name).ok()).flatten();
    }
    let folders = std::env::split_paths(env.get("PATH")?).filter(|folder| folder.is_absolute());
    which::which_in_global(name, std::env::join_paths(folders).ok()).ok()?.next()
}

pub struct Captured {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Runs a short command to its end. Output over `max_bytes` is [`io::ErrorKind::FileTooLarge`].
pub async fn capture(command: &Command, max_bytes: usize, timeout: Duration) -> io::Result<Captured> {
    let (mut tree, Pipes { stdin, stdout, stderr }) = Tree::spawn(command)?;
    drop(stdin);
    let work = async {
        let (stdout, stderr) = tokio::try_join!(read_bounded(stdout, max_bytes), read_bounded(stderr, max_bytes))?;
        Ok(Captured { code: tree.exited().await, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
    };
    let captured = tokio::time::timeout(timeout, work).await;
    tree.end().await;
    captured.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", timeout.as_secs())))?
}

async fn read_bounded(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Writes to a child's stdin from a task of its own, so that a child that does not read blocks nothing else.
/// Dropping the result closes stdin once all is written.
pub fn feed(mut stdin: pipe::Sender) -> tokio::sync::mpsc::UnboundedSender<Vec<u8>> {
    let (sender, mut queue) = tokio::sync::mpsc::unbounded_channel::<Vec<u8>>();
    tokio::spawn(async move {
        while let Some(bytes) = queue.recv().await
            && stdin.write_all(&bytes).await.is_ok()
        {}
    });
    sender
}
