//! Our ends of a program's standard streams.

#[cfg(windows)]
// An anonymous pipe cannot be polled, so it is read and written as a file is: on tokio's blocking threads.
pub use tokio::fs::{File as PipeReader, File as PipeWriter};
use tokio::io::AsyncWriteExt;
#[cfg(unix)]
pub use tokio::net::unix::pipe::{Receiver as PipeReader, Sender as PipeWriter};

pub struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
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
