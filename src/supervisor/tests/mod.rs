//! The supervisor against real processes.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::*;
use crate::run::Env;

const PATIENCE: Duration = Duration::from_secs(30);

/// Byte by byte, so that the next call gets the next line.
async fn next_line(stdout: &mut PipeReader) -> String {
    let mut line = Vec::new();
    while let byte = tokio::time::timeout(PATIENCE, stdout.read_u8()).await.unwrap().unwrap()
        && byte != b'\n'
    {
        line.push(byte);
    }
    String::from_utf8_lossy(&line).trim().to_owned()
}
