//! A process tree on Unix, held by a keeper: a shell that runs `keeper.sh`, and ends the tree when our socket closes.
//!
//! The keeper is a separate process because it has to outlive pi. A [`Strategy`] finds the processes to end.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::sandbox::Sandbox;
use super::spawn::spawn;
use super::strategy::{self, Strategy};
use super::{Command, Pipes, priority};

const KEEPER: &str = include_str!("keeper.sh");
/// The script and the command are not on the keeper's command line, where an agent's `pkill -f` would match them.
const SCRIPT_VARIABLE: &str = "PI_DEPUTY_KEEPER";
const BASH: &str = "/bin/bash";
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// How long [`Tree::end`] waits. A keeper may need its grace twice: for the program, then for what that left running.
const END_DEADLINE: Duration = Duration::from_secs(8);
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 256 * 1024;

/// macOS marks a new pipe close-on-exec in a second step, and a fork in between would hold another tree's pipes open.
#[cfg(target_os = "macos")]
static SPAWNING: Mutex<()> = Mutex::new(());

pub struct Tree {
    /// Our end of the socket to the keeper. Closing it ends the tree, and the system closes it if this process dies.
    socket: UnixStream,
    report: Vec<u8>,
    /// Emptied when the keeper is reaped, after which its id may be someone else's.
    keeper: Arc<Mutex<Option<Pid>>>,
    gone: CancellationToken,
    end_by: Option<Instant>,
}

impl Tree {
    pub fn spawn(command: &Command) -> io::Result<(Self, Pipes)> {
        Self::spawn_with(strategy::native(), command)
    }

    pub(super) fn spawn_with(strategy: Strategy, command: &Command) -> io::Result<(Self, Pipes)> {
        command.check_folder()?;
        #[cfg(target_os = "macos")]
        let _one_at_a_time = SPAWNING.lock();
        let (socket, far_end) = std::os::unix::net::UnixStream::pair()?;
        let [(child_in, stdin), (stdout, child_out), (stderr, child_err)] = [io::pipe()?, io::pipe()?, io::pipe()?];
        // Fewer wake-ups on a fast stream. It fails harmlessly when the user is over the pipe quota.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&stdout, PIPE_BYTES);

        let mut shell = shell_for(&strategy, command);
        shell.args(["-c", &format!(r#"eval "${SCRIPT_VARIABLE}""#), "pi-deputy-keeper"]);
        shell.current_dir(&command.cwd).env_clear().envs(&command.env);
        shell.env(SCRIPT_VARIABLE, invocation(&strategy, command));
        shell.envs(command.sandbox.iter().flat_map(|sandbox| &sandbox.temporary).map(|folder| ("TMPDIR", folder)));
        let child_err = if command.like_a_terminal { child_out.try_clone()? } else { child_err };
        let descriptors = [child_in.into(), child_out.into(), child_err.into(), far_end.into()];
        let (before_exec, gives_way) = (strategy.before_exec, command.gives_way);
        let become_keeper = move || {
            rustix::process::setsid()?;
            if gives_way {
                priority::lower_for_this_session();
            }
            before_exec()
        };
        // SAFETY: `become_keeper` makes only raw system calls.
        let start = || unsafe { spawn(shell, descriptors, become_keeper) };
        let keeper = match &command.sandbox {
            Some(sandbox) => sandbox.start(start)?,
            None => start()?,
        };
        tracing::debug!(pid = keeper.as_raw_nonzero().get(), program = ?command.program, args = ?command.args, "spawned");

        socket.set_nonblocking(true)?;
        let tree = Self {
            socket: UnixStream::from_std(socket)?,
            report: Vec::new(),
            keeper: Arc::new(Mutex::new(Some(keeper))),
            gone: CancellationToken::new(),
            end_by: None,
        };
        tree.reap_on_a_thread(keeper)?;
        let pipes = Pipes {
            stdin: pipe::Sender::from_owned_fd(stdin.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
        };
        Ok((tree, pipes))
    }

    /// Not `tokio::process`: without pidfd it needs the SIGCHLD handler, which Node replaces.
    fn reap_on_a_thread(&self, pid: Pid) -> io::Result<()> {
        let (keeper, gone) = (self.keeper.clone(), self.gone.clone());
        let reap = move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let exited = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options)).is_ok();
            // If the keeper was killed, only its group can still be found. Until it is reaped, its id cannot be reused.
            if let Some(group) = keeper.lock().take().filter(|_| exited) {
                let _ = rustix::process::kill_process_group(group, Signal::KILL);
            }
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
            gone.cancel();
        };
        std::thread::Builder::new().name("deputy-reaper".into()).stack_size(128 * 1024).spawn(reap).map(drop)
    }

    /// Waits for the program itself. Death by a signal reads as 128 plus its number; `None` if the keeper was killed.
    /// Cancel safe.
    pub async fn exited(&mut self) -> Option<i32> {
        while !self.report.ends_with(b"\n") {
            self.socket.read_buf(&mut self.report).await.ok().filter(|count| *count > 0)?;
        }
        std::str::from_utf8(&self.report).ok()?.trim().parse().ok()
    }

    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    /// Waits until the tree has ended by itself.
    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    /// Sends SIGTERM, then SIGKILL after the grace, and waits until nothing is left. Cancel safe.
    pub async fn end(&mut self) {
        let _ = self.socket.shutdown().await;
        let deadline = *self.end_by.get_or_insert_with(|| Instant::now() + END_DEADLINE);
        if tokio::time::timeout_at(deadline, self.gone()).await.is_err()
            && let Some(group) = *self.keeper.lock()
        {
            tracing::warn!(?group, "the keeper did not end in time");
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

/// dash, which is `/bin/sh` on Debian and Ubuntu, drops variables with names such as `MY-KEY`, and bash passes them on.
/// Restoring them with `env NAME=value` would show their values to every user of the machine.
fn shell_for(strategy: &Strategy, command: &Command) -> std::process::Command {
    let is_identifier = |name: &String| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if command.env.keys().all(is_identifier) || !std::path::Path::new(BASH).exists() {
        return std::process::Command::new(strategy.shell);
    }
    let mut bash = std::process::Command::new(BASH);
    // These keep it from running start-up files, and from importing functions that could replace `kill` or `read`.
    bash.args(["--norc", "-p"]);
    bash
}

/// The keeper's script, after a line that sets its arguments.
fn invocation(strategy: &Strategy, command: &Command) -> OsString {
    let mode = if command.like_a_terminal { "linger" } else { "sweep" };
    let (tick, grace) = (strategy.tick.as_secs_f32(), GRACE.as_millis() / strategy.tick.as_millis());
    let mut text = format!("unset {SCRIPT_VARIABLE}; set -- {tick} {grace} {mode}").into_bytes();
    let launcher = command.sandbox.iter().flat_map(Sandbox::launcher);
    for word in launcher.chain([command.program.clone().into()]).chain(command.args.iter().cloned()) {
        let between_quotes: Vec<_> = word.as_bytes().split(|byte| *byte == b'\'').collect();
        text.extend([&b" '"[..], &between_quotes.join(&br"'\''"[..]), b"'"].concat());
    }
    OsString::from_vec([&text[..], b"\n", strategy.script.as_bytes(), KEEPER.as_bytes()].concat())
}
