//! The workers that are programs: the supervisor's pipes on one side, a dialect on the other.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::{Instant, MissedTickBehavior};

use super::confinement::confined;
use super::connection::{CliConnection, Program, WIND_UP};
use super::orders::{CHILD_MARKER, Command, Link, Orders};
use crate::dialect::PiRpc;
use crate::harness::{Cli, Launch, Setup};
use crate::run::{Env, Event, PI_HARNESS, Permission, ShellPolicy, limits, or_never};
use crate::store::files;
use crate::supervisor::{self, Frame, Framer, PipeReader, Tree, suspension};

/// Makes an agent's process put its calls to our gate. It holds the sandbox for its commands as JSON, or `null`.
const SANDBOX_VARIABLE: &str = "PI_DEPUTY_SANDBOX";
/// After the tree is gone, only a process that is out of our reach can still hold a pipe open.
const DRAIN: Duration = Duration::from_secs(1);
const LOG_POLL: Duration = Duration::from_millis(100);
const STDOUT_CHUNK_BYTES: usize = 256 * 1024;
const STDERR_CHUNK_BYTES: usize = 16 * 1024;

/// How to start a pi process for a controller's agent.
#[derive(Clone, Debug)]
pub struct PiLaunch {
    pub program: PathBuf,
    /// Without a `--model` among them, the model is selected once pi has started.
    pub args: Vec<String>,
    /// Added to the run's environment.
    pub env: Env,
    pub silence_ms: Option<u64>,
}

fn marked(orders: &Orders, env: impl IntoIterator<Item = (String, String)>) -> Env {
    env.into_iter().chain([(CHILD_MARKER.into(), orders.key.id.to_string())]).collect()
}

/// For a far side, which has no other kind of worker.
pub async fn work_on_cli(cli: &Cli, orders: Orders<'_>, mut link: Link) {
    let started =
        confined(Some(cli), orders, &mut link, async |orders, link| work_as_cli(cli, orders, link).await).await;
    link.fail_unless(started).await;
}

pub async fn work_as_cli(cli: &Cli, orders: &Orders<'_>, link: &mut Link) -> Result<(), String> {
    let scratch =
        if files::has_room(&orders.scratch) { tempfile::tempdir_in(&orders.scratch) } else { tempfile::tempdir() };
    let scratch = scratch.map_err(|error| format!("Cannot create a temporary folder: {error}."))?;
    let setup = Setup {
        cli,
        spec: orders.spec,
        permission: orders.spec.permission().unwrap_or(Permission::Readonly),
        prompt: orders.prompt,
        env: &marked(orders, cli.env(&orders.env)),
        loads_project_config: orders.loads_project_config,
        shell: orders.shell,
        sandbox: orders.sandbox.as_ref(),
        readable: orders.readable,
        budget_usd: orders.budget_usd,
        spent_usd: orders.spent_usd,
        scratch: scratch.path(),
    };
    let program = Program { name: &cli.name, title: &cli.title, silence_ms: cli.settings.silence_ms };
    converse(program, cli.launch(&setup), orders.prompt, link).await
}

pub async fn work_as_pi(pi: &PiLaunch, orders: &Orders<'_>, link: &mut Link) -> Result<(), String> {
    let (Some(session), Some(model), thinking) =
        (&orders.spec.resume, &orders.spec.model, orders.spec.thinking.as_deref())
    else {
        return Err("An agent needs a session and a model.".into());
    };
    let mut command = supervisor::Command::new(
        pi.program.clone(),
        &orders.spec.cwd,
        marked(orders, orders.env.clone().into_iter().chain(pi.env.clone())),
    );
    command.env.insert("PWD".into(), orders.spec.cwd.to_string_lossy().into_owned());
    if orders.shell == ShellPolicy::Sandbox {
        let sandbox = serde_json::to_string(&orders.sandbox);
        command.set(SANDBOX_VARIABLE, sandbox.map_err(|error| format!("The sandbox cannot be passed on: {error}."))?);
    }
    command.args(&pi.args).option("--mode", "rpc").option("--session-id", session);
    command.args(thinking.into_iter().flat_map(|level| ["--thinking", level]));
    let launch = Launch::new(command, PiRpc::pi(session, model, thinking));
    let program = Program { name: PI_HARNESS, title: PI_HARNESS, silence_ms: pi.silence_ms };
    converse(program, std::future::ready(Ok(launch)), orders.prompt, link).await
}

/// An error means that the program could not be started.
async fn converse(
    program: Program<'_>,
    launching: impl Future<Output = Result<Launch, String>>,
    prompt: &str,
    link: &mut Link,
) -> Result<(), String> {
    let (mut launching, mut early) = (std::pin::pin!(launching), Vec::new());
    let launch = loop {
        tokio::select! {
            launch = &mut launching => break launch?,
            command = link.commands.recv() => match command {
                Some(Command::Stop) | None => return Ok(()),
                Some(command) => early.push(command),
            },
        }
    };
    let title = program.title;
    let (mut tree, pipes) = Tree::spawn(&launch.command).map_err(|error| format!("Cannot start {title}: {error}."))?;
    let mut connection = CliConnection::new(program, launch.dialect, launch.log, supervisor::feed(pipes.stdin));
    let left_out = Some(launch.left_out.join("; ")).filter(|names| !names.is_empty());
    connection.effects.events.extend(left_out.map(|names| Event::NoteOnce(format!("{title} ran without {names}."))));
    connection.effects.events.extend(launch.notes.into_iter().map(Event::Note).chain(launch.events));
    connection.dialect.open(launch.prompt.as_deref().unwrap_or(prompt), &mut connection.effects);
    for command in early {
        connection.obey(command);
    }
    let mut stdout = Stream::new(pipes.stdout, STDOUT_CHUNK_BYTES, limits::OUTPUT_LINE_BYTES);
    let mut stderr = Stream::new(pipes.stderr, STDERR_CHUNK_BYTES, STDERR_CHUNK_BYTES);
    let mut log_poll = tokio::time::interval(LOG_POLL);
    log_poll.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut phase = Phase::Working;
    loop {
        link.emit(connection.flush()).await;
        phase = match phase {
            Phase::Working if connection.is_abandoned => Phase::Ending,
            Phase::Working if connection.has_ended => Phase::WindingUp(Instant::now() + WIND_UP),
            Phase::Draining(_) if !stdout.is_open && !stderr.is_open => break,
            unchanged => unchanged,
        };
        let silence = connection.silence_deadline().filter(|_| matches!(phase, Phase::Working));
        tokio::select! {
            () = or_never(silence.map(suspension::sleep_until)) => connection.give_up(),
            () = stdout.fill(), if stdout.is_open => stdout.frames(|frame| connection.stdout(frame)),
            () = stderr.fill(), if stderr.is_open => stderr.frames(|frame| connection.stderr(frame)),
            _ = log_poll.tick(), if connection.log.is_some() => connection.read_log(),
            Some(command) = link.commands.recv() => {
                if let (Some(wait), Phase::Working) = (connection.obey(command), phase) {
                    phase = Phase::WindingUp(Instant::now() + wait);
                }
            }
            next = phase.next(&mut tree) => match next {
                Some(next) => phase = next,
                None => break,
            },
        }
    }

    connection.close(tokio::time::timeout(DRAIN, tree.exited()).await.ok().flatten());
    link.emit(connection.flush()).await;
    drop(launch.litter);
    Ok(())
}

#[derive(Clone, Copy)]
enum Phase {
    Working,
    /// The CLI has until then to exit by itself.
    WindingUp(Instant),
    Ending,
    /// The tree is gone; what is in the pipes is read until then.
    Draining(Instant),
}

impl Phase {
    /// Cancel safe. `None` when there is nothing more to wait for.
    async fn next(self, tree: &mut Tree) -> Option<Self> {
        match self {
            Self::Working => {
                tree.exited().await;
                Some(Self::Ending)
            }
            Self::WindingUp(until) => {
                let _ = tokio::time::timeout_at(until, tree.exited()).await;
                Some(Self::Ending)
            }
            Self::Ending => {
                tree.end().await;
                Some(Self::Draining(Instant::now() + DRAIN))
            }
            Self::Draining(until) => {
                tokio::time::sleep_until(until).await;
                None
            }
        }
    }
}

struct Stream {
    pipe: PipeReader,
    chunk: Vec<u8>,
    framer: Framer,
    is_open: bool,
}

impl Stream {
    fn new(pipe: PipeReader, chunk_bytes: usize, line_bytes: usize) -> Self {
        Self { pipe, chunk: Vec::with_capacity(chunk_bytes), framer: Framer::new(line_bytes), is_open: true }
    }

    /// Cancel safe.
    async fn fill(&mut self) {
        self.is_open = matches!(self.pipe.read_buf(&mut self.chunk).await, Ok(1..));
    }

    fn frames(&mut self, mut each: impl FnMut(Frame)) {
        self.framer.push(&self.chunk, &mut each);
        self.chunk.clear();
        if !self.is_open {
            self.framer.finish(each);
        }
    }
}
