//! One conversation with a CLI, apart from the waiting: lines and commands in, events and bytes out.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::orders::Command;
use crate::dialect::{Dialect, Effects, Stage, Wait, json, trouble};
use crate::harness::SessionLog;
use crate::run::{Ending, Event, FailureKind, Reason, limits, text};
use crate::supervisor::{Frame, suspension};

/// How long a CLI may take to answer an interrupt, or to save its session and exit after its result.
pub const WIND_UP: Duration = Duration::from_secs(2);
const STDERR_LINES: usize = 6;
const STDERR_LINE_CHARS: usize = 600;
const LOG_LINE_CHARS: usize = 4_000;

/// Goes before a message to a CLI, which would take a leading `/` for a command.
const MESSAGE_FRAME: &str = "A message from the agent that gave you this task:\n\n";

pub fn framed(message: &str) -> String {
    format!("{MESSAGE_FRAME}{message}")
}

/// The program at the other end.
pub struct Program<'a> {
    /// As in the settings.
    pub name: &'a str,
    pub title: &'a str,
    /// How long it may be silent, if the user has set that.
    pub silence_ms: Option<u64>,
}

pub struct CliConnection<'a> {
    program: Program<'a>,
    pub dialect: Box<dyn Dialect>,
    pub effects: Effects,
    stdin: Option<mpsc::UnboundedSender<Vec<u8>>>,
    pub log: Option<Box<dyn SessionLog>>,
    session_id: Option<String>,
    pub has_ended: bool,
    pub is_abandoned: bool,
    /// The answer that the CLI owes, and since when it has been silent about it.
    awaited: Option<(Stage, Instant)>,
    /// Since when it has been waiting out a rate limit.
    backing_off: Option<Instant>,
    stderr_tail: VecDeque<String>,
    unreadable_lines: usize,
    overlong_lines: usize,
}

impl<'a> CliConnection<'a> {
    pub fn new(
        program: Program<'a>,
        dialect: Box<dyn Dialect>,
        log: Option<Box<dyn SessionLog>>,
        stdin: mpsc::UnboundedSender<Vec<u8>>,
    ) -> Self {
        Self {
            program,
            dialect,
            effects: Effects::default(),
            stdin: Some(stdin),
            log,
            session_id: None,
            has_ended: false,
            is_abandoned: false,
            awaited: None,
            backing_off: None,
            stderr_tail: VecDeque::new(),
            unreadable_lines: 0,
            overlong_lines: 0,
        }
    }

    pub fn stdout(&mut self, frame: Frame) {
        self.awaited.take_if(|(stage, _)| stage.wait == Wait::WhileTalking);
        self.backing_off = None;
        match frame {
            _ if self.is_abandoned || self.effects.is_abandoned => {}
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

    pub fn stderr(&mut self, frame: Frame) {
        let Frame::Line(line) = frame else { return };
        // A vendor may say only at the end of a long message when to try again.
        let whole = text::one_line(&String::from_utf8_lossy(line), LOG_LINE_CHARS);
        if !whole.is_empty() {
            let line = text::one_line(&whole, STDERR_LINE_CHARS);
            tracing::debug!(line, "stderr");
            self.dialect.stderr_line(&whole, &mut self.effects);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_LINES - 1));
            self.stderr_tail.push_back(line);
        }
    }

    pub fn read_log(&mut self) {
        if let Some((log, session)) = self.log.as_mut().zip(self.session_id.as_deref()) {
            log.read_new(session, &mut |line| self.dialect.log_line(&json::repaired(line), &mut self.effects));
        }
    }

    fn patience(&self, stage: Stage) -> Option<Duration> {
        let usual = match stage.wait {
            Wait::Handshake => limits::HANDSHAKE_TIMEOUT,
            Wait::WhileTalking => limits::SILENCE_TIMEOUT,
            Wait::Open => return None,
        };
        Some(self.program.silence_ms.map_or(usual, Duration::from_millis))
    }

    pub fn silence_deadline(&mut self) -> Option<Instant> {
        if let Some(since) = self.backing_off {
            return since.checked_add(self.program.silence_ms.map_or(limits::BACK_OFF, Duration::from_millis));
        }
        let stage = self.dialect.stage();
        if self.awaited.map(|(awaited, _)| awaited) != stage {
            self.awaited = stage.map(|stage| (stage, suspension::now()));
        }
        let (stage, since) = self.awaited?;
        since.checked_add(self.patience(stage)?)
    }

    pub fn give_up(&mut self) {
        if self.backing_off.take().is_some() {
            let cause = format!("{} was told to wait so long that this counts as a usage limit.", self.program.title);
            self.effects.events.push(Event::RequestFailed(Some(FailureKind::UsageLimit.into())));
            self.effects.events.push(Event::Ended(Ending::error(cause)));
            self.is_abandoned = true;
            return;
        }
        let Some((stage, _)) = self.awaited else { return };
        let Program { name, title, .. } = self.program;
        let waited = text::duration(self.patience(stage).unwrap_or_default().as_millis() as u64);
        let cause = format!(
            "{} gave no answer at {} for {waited}. If it is only slow, raise delegate.harnesses.{}.silenceMs. {}",
            title,
            stage.name,
            name,
            self.last_words()
        );
        self.effects.events.push(Event::RequestFailed(Some(FailureKind::NoAnswer.into())));
        self.effects.events.push(Event::Ended(Ending::Failed(Reason::Timeout, cause)));
        self.is_abandoned = true;
    }

    fn last_words(&mut self) -> String {
        Vec::from(std::mem::take(&mut self.stderr_tail)).join(" ")
    }

    /// For a stop: how long the CLI gets before it is signalled.
    pub fn obey(&mut self, command: Command) -> Option<Duration> {
        match command {
            Command::Answer { request_id, verdict } => self.dialect.answer(&request_id, verdict, &mut self.effects),
            Command::Steer(message) if self.stdin.is_some() => self.dialect.steer(&framed(&message), &mut self.effects),
            // The CLI reads no more input. The run task sees that the message was never delivered.
            Command::Steer(_) | Command::Price { .. } => {}
            Command::Stop => {
                self.dialect.interrupt(&mut self.effects);
                return Some(if self.effects.bytes.is_empty() { Duration::ZERO } else { WIND_UP });
            }
        }
        None
    }

    /// Sends what the dialect has for the CLI, and returns what it has for the run.
    pub fn flush(&mut self) -> Vec<Event> {
        let Effects { mut events, bytes, close_input, is_abandoned, backs_off } = std::mem::take(&mut self.effects);
        if events.iter().any(|event| matches!(event, Event::Retry(_))) {
            self.backing_off = backs_off.then(suspension::now);
        }
        self.is_abandoned |= is_abandoned;
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !bytes.is_empty()) {
            let _ = stdin.send(bytes);
        }
        if close_input {
            self.stdin = None;
        }
        for event in &mut events {
            match event {
                Event::SteeringDelivered(message) => *message = message.replacen(MESSAGE_FRAME, "", 1),
                Event::SessionStarted { id, .. } => self.session_id = Some(id.clone()),
                Event::Ended(_) => self.has_ended = true,
                _ => {}
            }
        }
        events
    }

    pub fn close(&mut self, exit_code: Option<i32>) {
        let title = self.program.title;
        self.read_log();
        let from_log = std::mem::take(&mut self.effects.events);
        self.dialect.close(&mut self.effects);
        // If the run has ended already, only its log can correct that ending.
        self.effects.events.retain(|event| !(self.has_ended && matches!(event, Event::Ended(_))));
        self.effects.events.splice(..0, from_log);
        self.has_ended |= self.effects.events.iter().any(|event| matches!(event, Event::Ended(_)));
        let too_long = format!("over the limit of {} MB", limits::OUTPUT_LINE_BYTES / 1_000_000);
        for (count, fault) in [(self.unreadable_lines, "that could not be read"), (self.overlong_lines, &too_long)] {
            if count > 0 {
                let lines = text::count(count, "line");
                self.effects.events.push(Event::Note(format!("Skipped {lines} of {}'s output {fault}.", title)));
            }
        }
        if !self.has_ended {
            let how = match exit_code {
                Some(code @ 129..=192) => format!("was ended by signal {}", code - 128),
                Some(code) => format!("exited with code {code}"),
                None => "was killed".to_owned(),
            };
            let stage = self.dialect.stage().map(|stage| format!(" at {},", stage.name)).unwrap_or_default();
            let last_words = self.last_words();
            self.effects
                .events
                .extend(trouble::at_exit(&last_words).map(|trouble| Event::RequestFailed(Some(trouble))));
            let cause = format!("{title} {how}{stage} before it gave a result. {last_words}");
            self.effects.events.push(Event::Ended(Ending::Failed(Reason::Crashed, cause)));
        }
    }
}
