//! Messages as lines on a pair of streams, with a heartbeat in each direction.

use std::collections::VecDeque;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::protocol::{Bytes, CHUNK_BYTES};
use crate::run::limits;
use crate::supervisor::{Frame, Framer, suspension};

const BEATS_IN_A_SILENCE: u32 = 5;
/// A slow link holds the sender back.
const MESSAGES_IN_FLIGHT: usize = 4;
/// A prompt's attachment is the largest message.
const LINE_BYTES: usize = 2 * limits::DIFF_BYTES;

#[derive(Debug, PartialEq)]
pub enum Fault {
    Closed,
    Silent,
    /// A line that is no message. The stream can go on after it.
    Garbled(String),
}

pub struct Reader<T, R> {
    stream: R,
    framer: Framer,
    chunk: Vec<u8>,
    ready: VecDeque<Result<T, Fault>>,
}

impl<T: DeserializeOwned, R: AsyncRead + Unpin> Reader<T, R> {
    pub fn new(stream: R) -> Self {
        let (framer, chunk) = (Framer::new(LINE_BYTES), Vec::with_capacity(CHUNK_BYTES));
        Self { stream, framer, chunk, ready: VecDeque::new() }
    }

    /// `patience` is for each byte, so a long message on a slow link is no silence. Cancel safe.
    pub async fn next(&mut self, patience: Duration) -> Result<T, Fault> {
        loop {
            if let Some(message) = self.ready.pop_front() {
                return message;
            }
            self.chunk.clear();
            tokio::select! {
                biased;
                read = self.stream.read_buf(&mut self.chunk) => read.ok().filter(|count| *count > 0).ok_or(Fault::Closed)?,
                () = suspension::sleep(patience) => return Err(Fault::Silent),
            };
            self.framer.push(&self.chunk, |frame| match frame {
                Frame::Line(line) if line.trim_ascii().is_empty() => {}
                Frame::Line(line) => {
                    self.ready.push_back(serde_json::from_slice(line).map_err(|_| {
                        Fault::Garbled(String::from_utf8_lossy(&line[..line.len().min(200)]).into_owned())
                    }))
                }
                Frame::TooLong => self.ready.push_back(Err(Fault::Garbled("a line that is too long".into()))),
            });
        }
    }
}

/// Writes from a task of its own, and sends `beat` whenever there has been nothing else for a part of `silence`.
/// Dropping the result closes the stream.
pub fn writer<T: Serialize + Send + 'static>(
    mut stream: impl AsyncWrite + Unpin + Send + 'static,
    silence: Duration,
    beat: impl Fn() -> T + Send + 'static,
) -> mpsc::Sender<T> {
    let (sender, mut queue) = mpsc::channel(MESSAGES_IN_FLIGHT);
    tokio::spawn(async move {
        loop {
            let next = tokio::time::timeout(silence / BEATS_IN_A_SILENCE, queue.recv()).await;
            let Some(message) = next.unwrap_or_else(|_| Some(beat())) else { break };
            // The first line feed ends a greeting that lacks its own.
            let Ok(line) = serde_json::to_string(&message).map(|json| format!("\n{json}\n")) else { break };
            if stream.write_all(line.as_bytes()).await.is_err() || stream.flush().await.is_err() {
                break;
            }
        }
    });
    sender
}

/// Sends a file's content in pieces. It stops early if the stream has closed, which the reader reports.
pub async fn send_file<T>(file: &Path, sender: &mpsc::Sender<T>, piece: fn(Bytes) -> T) -> std::io::Result<()> {
    let file = std::fs::File::open(file)?;
    loop {
        let mut chunk = Vec::new();
        (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
        if chunk.is_empty() || sender.send(piece(Bytes(chunk))).await.is_err() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_greeting_is_a_line_of_its_own_and_only_a_dead_writer_is_silent() {
        let ((mut near, far), silence) = (tokio::io::duplex(1024), Duration::from_secs(10));
        near.write_all(b"Welcome").await.unwrap();
        let (sender, mut reader) = (writer(near, silence, || 0), Reader::<u8, _>::new(far));
        sender.send(7).await.unwrap();
        assert_eq!(reader.next(silence).await, Err(Fault::Garbled("Welcome".into())));
        assert_eq!([reader.next(silence).await, reader.next(silence).await], [Ok(7), Ok(0)]);
        assert_eq!(reader.next(silence / 10).await, Err(Fault::Silent));
        drop(sender);
        assert_eq!(reader.next(silence).await, Err(Fault::Closed));
    }
}
