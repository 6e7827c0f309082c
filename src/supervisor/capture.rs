//! Runs a short command, and collects its output.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Command, Pipes, Tree, feed, suspension};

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

pub(super) async fn collect(
    spawned: (Tree, Pipes),
    input: &[u8],
    max_bytes: usize,
    timeout: Duration,
) -> io::Result<Captured> {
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
