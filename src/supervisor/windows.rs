//! A process tree on Windows, held by a [`Job`].
//!
//! Windows has no SIGTERM, so ending does not ask first. A CLI has had its protocol's cancel by then.

use std::io;
use std::os::windows::io::OwnedHandle;
use std::os::windows::process::CommandExt;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::command::SHELL_FLAGS;
use super::job::Job;
use super::{Command, Pipes, find_program, launcher};

const END_DEADLINE: Duration = Duration::from_secs(8);
/// Windows has no reliable signal for an empty job, so it is polled, with pauses that grow up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Tree {
    job: Arc<Job>,
    code: watch::Receiver<Option<i32>>,
    gone: CancellationToken,
    end_by: Option<Instant>,
}

impl Tree {
    pub fn spawn(command: &Command) -> io::Result<(Self, Pipes)> {
        command.check_folder()?;
        let [(child_in, stdin), (stdout, child_out), (stderr, child_err)] = [io::pipe()?, io::pipe()?, io::pipe()?];
        let mut process = invocation(command);
        process.current_dir(&command.cwd).env_clear().envs(&command.env);
        // Otherwise cmd.exe would prefer a repository's own `node.exe` to the one on PATH.
        process.env("NoDefaultCurrentDirectoryInExePath", "1");
        process.stderr(if command.like_a_terminal { child_out.try_clone()? } else { child_err });
        process.stdin(child_in).stdout(child_out);
        let job = Arc::new(Job::new()?);
        let child = job.spawn(&mut process)?;
        tracing::debug!(pid = child.id(), program = ?command.program, args = ?command.args, "spawned");

        let (report, code) = watch::channel(None);
        let tree = Self { job, code, gone: CancellationToken::new(), end_by: None };
        tree.wait_on_a_thread(child, report, command.like_a_terminal)?;
        let adopt = |end: OwnedHandle| tokio::fs::File::from_std(end.into());
        Ok((tree, Pipes { stdin: adopt(stdin.into()), stdout: adopt(stdout.into()), stderr: adopt(stderr.into()) }))
    }

    fn wait_on_a_thread(&self, mut child: Child, report: watch::Sender<Option<i32>>, lingers: bool) -> io::Result<()> {
        let (job, gone) = (self.job.clone(), self.gone.clone());
        let wait = move || {
            report.send_replace(child.wait().ok().and_then(|status| status.code()));
            drop(report);
            if !lingers {
                job.terminate();
            }
            let mut pause = Duration::from_millis(1);
            while job.has_processes().unwrap_or(false) {
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            gone.cancel();
        };
        std::thread::Builder::new().name("deputy-reaper".into()).stack_size(128 * 1024).spawn(wait).map(drop)
    }

    /// Waits for the program itself. Cancel safe.
    pub async fn exited(&mut self) -> Option<i32> {
        *self.code.wait_for(Option::is_some).await.ok()?
    }

    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    /// Waits until the tree has ended by itself.
    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    /// Terminates the job, and waits until nothing is left. Cancel safe.
    pub async fn end(&mut self) {
        self.job.terminate();
        let deadline = *self.end_by.get_or_insert_with(|| Instant::now() + END_DEADLINE);
        if tokio::time::timeout_at(deadline, self.gone()).await.is_err() {
            tracing::warn!("the job did not end in time");
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // The waiting thread shares the handle, so it does not close yet.
        self.job.terminate();
    }
}

fn invocation(command: &Command) -> std::process::Command {
    let (program, first_args) = launcher::target_of(&command.program, |name| find_program(name, &command.env))
        .unwrap_or_else(|| (command.program.clone(), Vec::new()));
    let mut process = std::process::Command::new(program);
    match command.args.split_last() {
        // cmd.exe knows no escapes: with `/s` it runs what is between the first quote and the last.
        Some((script, flags)) if flags == SHELL_FLAGS => {
            process.args(flags).raw_arg(format!("\"{}\"", script.display()))
        }
        _ => process.args(first_args).args(&command.args),
    };
    process
}
