//! The worker that is another vendor's CLI: the supervisor's pipes on one side, a dialect on the other.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::worker::{Command, Link};
use crate::dialect::{Dialect, Effects, json};
use crate::harness::{Harness, SessionLog, Setup};
use crate::run::{Ending, Event, Reason, limits, text};
use crate::supervisor::{self, Frame, Framer, Tree};

/// How long a CLI may take to answer an interrupt, or to save its session and exit after its result.
const WIND_UP: Duration = Duration::from_secs(2);
/// After the tree is gone, only a process that is out of our reach can still hold a pipe open.
const DRAIN: Duration = Duration::from_secs(1);
const LOG_POLL: Duration = Duration::from_millis(100);
const STDOUT_CHUNK_BYTES: usize = 256 * 1024;
const STDERR_CHUNK_BYTES: usize = 16 * 1024;
const STDERR_LINES: usize = 6;
const STDERR_LINE_CHARS: usize = 400;

/// An error means that the CLI could not be started.
pub async fn work(harness: &Harness, setup: &Setup<'_>, prompt: &str, link: &mut Link) -> Result<(), String> {
    let launch = tokio::select! {
        launch = harness.launch(setup) => launch?,
        _ = link.commands.recv() => return Ok(()),
    };
    let (mut tree, pipes) =
        Tree::spawn(&launch.command).map_err(|error| format!("Cannot start {}: {error}.", harness.title))?;
    let mut talk = Talk::new(launch.dialect, launch.log, supervisor::feed(pipes.stdin));
    talk.dialect.open(&(launch.preamble.unwrap_or_default() + prompt), &mut talk.effects);
    let mut stdout = Stream::new(pipes.stdout, STDOUT_CHUNK_BYTES, limits::OUTPUT_LINE_BYTES);
    let mut stderr = Stream::new(pipes.stderr, STDERR_CHUNK_BYTES, STDERR_CHUNK_BYTES);
    let mut log_poll = tokio::time::interval(LOG_POLL);
    log_poll.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut phase = Phase::Working;
    loop {
        link.emit(talk.flush()).await;
        phase = match phase {
            Phase::Working if talk.has_ended => Phase::WindingUp(Instant::now() + WIND_UP),
            Phase::Draining(_) if !stdout.is_open && !stderr.is_open => break,
            unchanged => unchanged,
        };
        tokio::select! {
            () = stdout.fill(), if stdout.is_open => stdout.frames(|frame| talk.stdout(frame)),
            () = stderr.fill(), if stderr.is_open => stderr.frames(|frame| talk.stderr(frame)),
            _ = log_poll.tick(), if talk.log.is_some() => talk.read_log(),
            Some(command) = link.commands.recv() => {
                if let (Some(wait), Phase::Working) = (talk.obey(command), phase) {
                    phase = Phase::WindingUp(Instant::now() + wait);
                }
            }
            next = phase.next(&mut tree) => match next {
                Some(next) => phase = next,
                None => break,
            },
        }
    }

    talk.close(harness, tokio::time::timeout(DRAIN, tree.exited()).await.ok().flatten());
    link.emit(talk.flush()).await;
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
    pipe: pipe::Receiver,
    chunk: Vec<u8>,
    framer: Framer,
    is_open: bool,
}

impl Stream {
    fn new(pipe: pipe::Receiver, chunk_bytes: usize, line_bytes: usize) -> Self {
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

/// One conversation with a CLI, apart from the waiting.
struct Talk {
    dialect: Box<dyn Dialect>,
    effects: Effects,
    stdin: Option<mpsc::UnboundedSender<Vec<u8>>>,
    log: Option<Box<dyn SessionLog>>,
    session_id: Option<String>,
    has_ended: bool,
    stderr_tail: VecDeque<String>,
    unreadable_lines: usize,
    overlong_lines: usize,
}

impl Talk {
    fn new(dialect: Box<dyn Dialect>, log: Option<Box<dyn SessionLog>>, stdin: mpsc::UnboundedSender<Vec<u8>>) -> Self {
        Self {
            dialect,
            effects: Effects::default(),
            stdin: Some(stdin),
            log,
            session_id: None,
            has_ended: false,
            stderr_tail: VecDeque::new(),
            unreadable_lines: 0,
            overlong_lines: 0,
        }
    }

    fn stdout(&mut self, frame: Frame) {
        match frame {
            Frame::TooLong => self.overlong_lines += 1,
            Frame::Line(line) if line.trim_ascii().is_empty() => {}
            Frame::Line(line) => {
                let line = json::repaired(line);
                if let Err(error) = self.dialect.line(&line, &mut self.effects) {
                    tracing::debug!(%error, line = text::head(&line, 200), "skipped an unreadable line");
                    self.unreadable_lines += 1;
                }
            }
        }
    }

    fn stderr(&mut self, frame: Frame) {
        let Frame::Line(line) = frame else { return };
        let line = text::one_line(&String::from_utf8_lossy(line), STDERR_LINE_CHARS);
        if !line.is_empty() {
            tracing::debug!(line, "stderr");
            self.dialect.stderr_line(&line, &mut self.effects);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_LINES - 1));
            self.stderr_tail.push_back(line);
        }
    }

    fn read_log(&mut self) {
        if let Some((log, session)) = self.log.as_mut().zip(self.session_id.as_deref()) {
            log.read_new(session, &mut |line| self.dialect.log_line(&json::repaired(line), &mut self.effects));
        }
    }

    /// For a stop: how long the CLI gets before it is signalled.
    fn obey(&mut self, command: Command) -> Option<Duration> {
        match command {
            Command::Answer { request_id, verdict } => self.dialect.answer(&request_id, verdict, &mut self.effects),
            // No dialect has a channel for it, so the run task finds it undelivered.
            Command::Steer(_) => {}
            Command::Stop => {
                self.dialect.interrupt(&mut self.effects);
                return Some(if self.effects.bytes.is_empty() { Duration::ZERO } else { WIND_UP });
            }
        }
        None
    }

    /// Sends what the dialect has for the CLI, and returns what it has for the run.
    fn flush(&mut self) -> Vec<Event> {
        let Effects { events, bytes, close_input } = std::mem::take(&mut self.effects);
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !bytes.is_empty()) {
            let _ = stdin.send(bytes);
        }
        if close_input {
            self.stdin = None;
        }
        for event in &events {
            match event {
                Event::SessionStarted { id, .. } => self.session_id = Some(id.clone()),
                Event::Ended(_) => self.has_ended = true,
                _ => {}
            }
        }
        events
    }

    fn close(&mut self, harness: &Harness, exit_code: Option<i32>) {
        self.read_log();
        self.dialect.close(&mut self.effects);
        let too_long = format!("over the limit of {} MB", limits::OUTPUT_LINE_BYTES / 1_000_000);
        for (count, fault) in [(self.unreadable_lines, "that could not be read"), (self.overlong_lines, &too_long)] {
            if count > 0 {
                let lines = text::count(count, "line");
                self.effects
                    .events
                    .push(Event::Note(format!("Skipped {lines} of {}'s output {fault}.", harness.title)));
            }
        }
        if !self.has_ended {
            let how = match exit_code {
                Some(code @ 129..=192) => format!("was ended by signal {}", code - 128),
                Some(code) => format!("exited with code {code}"),
                None => "was killed".to_owned(),
            };
            let said = Vec::from(std::mem::take(&mut self.stderr_tail)).join(" ");
            let cause = format!("{} {how} before it gave a result. {said}", harness.title);
            self.effects.events.push(Event::Ended(Ending::Failed(Reason::Crashed, cause)));
        }
    }
}
