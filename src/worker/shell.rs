//! A subagent's shell commands, under the supervisor. A background job outlives its command and ends with the run.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use ts_rs::TS;

use super::orders::{CHILD_MARKER, Orders};
use crate::run::{Env, RunId};
use crate::supervisor::sandbox::Sandbox;
use crate::supervisor::{self, Command, PipeReader, Tree, suspension};
use crate::workspace::confined_git_env;

/// After the shell exits, its output is read until it pauses this long.
const OUTPUT_PAUSE: Duration = Duration::from_millis(100);
/// A background job that never pauses is read no longer than this.
const OUTPUT_AFTER_EXIT: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ShellCommand {
    /// Any unique text, which `cancel` takes.
    pub id: String,
    program: PathBuf,
    args: Vec<String>,
    stdin: Option<String>,
    cwd: PathBuf,
    #[ts(type = "Record<string, string | undefined>")]
    env: Env,
    timeout_seconds: Option<f64>,
}

#[derive(Debug, PartialEq, Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ShellExit {
    Exited { code: i32 },
    TimedOut,
    Cancelled,
    Failed { message: String },
}

/// The process trees of one run.
#[derive(Clone, Default)]
pub struct Shells {
    /// Absent in an agent's own process, whose environment has the run's mark already.
    run: Option<RunId>,
    sandbox: Option<Sandbox>,
    run_ended: CancellationToken,
    trees: TaskTracker,
    /// The folder of the run's worktree, above which git must not look.
    worktree: Option<PathBuf>,
}

impl Shells {
    pub fn of(orders: &Orders) -> Self {
        let worktree = orders.spec.isolation.as_ref().map(|isolation| isolation.folder.clone());
        Self { run: Some(orders.key.id), worktree, ..Self::within(orders.sandbox.clone()) }
    }

    pub fn within(sandbox: Option<Sandbox>) -> Self {
        Self { sandbox, ..Self::default() }
    }

    pub fn order_end(&self) {
        self.run_ended.cancel();
        self.trees.close();
    }

    pub async fn end(&self) {
        self.order_end();
        self.trees.wait().await;
    }

    /// The next output is read only when `output` has taken the last, so a flood cannot fill the memory.
    pub async fn run<F: Future>(
        &self,
        shell: ShellCommand,
        cancelled: &CancellationToken,
        output: impl Fn(Vec<u8>) -> F,
    ) -> ShellExit {
        let _keeps_the_run_waiting = self.trees.token();
        let env = self.worktree.iter().fold(shell.env, |env, folder| confined_git_env(env, folder));
        let sandbox = self.sandbox.clone();
        let mut command = Command { like_a_terminal: true, sandbox, ..Command::new(shell.program, &shell.cwd, env) };
        command.args(shell.args).env.extend(self.run.map(|run| (CHILD_MARKER.into(), run.to_string())));
        let (mut tree, pipes) = match Tree::spawn(&command) {
            Ok(spawned) => spawned,
            Err(error) => return ShellExit::Failed { message: format!("Cannot run the command: {error}.") },
        };
        let _ = supervisor::feed(pipes.stdin).send(shell.stdin.unwrap_or_default().into_bytes());
        let mut stdout = pipes.stdout;
        let timeout =
            shell.timeout_seconds.filter(|seconds| *seconds > 0.0).and_then(|s| Duration::try_from_secs_f64(s).ok());
        let exit = tokio::select! {
            code = relay(&mut tree, &mut stdout, output) => ShellExit::Exited { code },
            () = suspension::sleep(timeout.unwrap_or(Duration::MAX)) => ShellExit::TimedOut,
            () = cancelled.cancelled() => ShellExit::Cancelled,
            () = self.run_ended.cancelled() => ShellExit::Cancelled,
        };
        if matches!(exit, ShellExit::Exited { .. }) {
            self.trees.spawn(keep_until(self.run_ended.clone(), tree, stdout));
        } else {
            tree.end().await;
        }
        exit
    }
}

async fn relay<F: Future>(tree: &mut Tree, stdout: &mut PipeReader, output: impl Fn(Vec<u8>) -> F) -> i32 {
    const KILLED: i32 = 137;
    let mut exited_at: Option<Instant> = None;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        tokio::select! {
            biased;
            _ = tree.exited(), if exited_at.is_none() => exited_at = Some(Instant::now()),
            read = stdout.read_buf(&mut chunk) => match read {
                Ok(1..) => drop(output(chunk).await),
                _ => break,
            },
            () = tokio::time::sleep(OUTPUT_PAUSE), if exited_at.is_some() => break,
        }
        if exited_at.is_some_and(|at| at.elapsed() > OUTPUT_AFTER_EXIT) && !tree.is_gone() {
            break;
        }
    }
    tree.exited().await.unwrap_or(KILLED)
}

/// Discards what background jobs print, because a full or closed pipe would block or kill them.
async fn keep_until(run_ended: CancellationToken, mut tree: Tree, mut stdout: PipeReader) {
    let discard = async {
        let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
        tree.gone().await;
    };
    run_ended.run_until_cancelled(discard).await;
    tree.end().await;
}
