//! Process lifetime: starts a program so that nothing it starts can outlive it, or us.
//!
//! A [`Tree`] is the program and all its descendants. It ends when the program exits, when it is told to end, when it
//! is dropped and when this process dies. The last three are one mechanism, so the path taken after `kill -9` is the
//! one that every cancellation exercises.

mod command;
#[cfg(windows)]
mod job;
#[cfg(unix)]
mod keeper;
#[cfg(any(windows, test))]
mod launcher;
mod lines;
mod pipes;
#[cfg(unix)]
mod strategy;
pub mod suspension;
#[cfg(test)]
mod tests;
#[cfg(windows)]
mod windows;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("pi-deputy has a process supervisor only for Linux, macOS and Windows.");

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

pub use self::command::{Command, find_program};
#[cfg(unix)]
pub use self::keeper::Tree;
pub use self::lines::{Frame, Framer};
pub use self::pipes::{PipeReader, Pipes, feed};
#[cfg(windows)]
pub use self::windows::Tree;

pub struct Captured {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Runs a short command to its end. Output over `max_bytes` is [`io::ErrorKind::FileTooLarge`].
pub async fn capture(command: &Command, max_bytes: usize, timeout: Duration) -> io::Result<Captured> {
    // Boxed, or its state would be part of every future above it, many times over.
    Box::pin(collect(Tree::spawn(command)?, &command.input, max_bytes, timeout)).await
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
