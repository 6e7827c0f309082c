//! Folds a run's events into its standing, its live feed and its transcript. Here a child's text is made safe.

use std::time::{Duration, Instant};

use super::answer::Answer;
use super::feed::{Feed, FeedKind};
use crate::run::{Event, Spend, Standing, Usage, limits, text};
use crate::store::transcript::Transcript;

const FACT_CHARS: usize = 300;
const NOTE_CHARS: usize = 1_000;
const NOTES: usize = 12;
/// A worker that never ends its calls cannot make this grow.
const OPEN_TOOLS: usize = 64;

/// Counts only while the worker has the floor: not in the queue, and not during a dialog.
#[derive(Default)]
pub struct Clock {
    counted: Duration,
    since: Option<Instant>,
}

impl Clock {
    pub fn set_running(&mut self, running: bool) {
        self.counted = self.elapsed();
        self.since = running.then(Instant::now);
    }

    pub fn elapsed(&self) -> Duration {
        self.counted + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

struct OpenTool {
    id: String,
    name: String,
    shown: String,
}

#[derive(Default)]
pub struct Progress {
    pub is_admitted: bool,
    pub awaits_approval: bool,
    pub is_stopping: bool,
    pub clock: Clock,
    /// Without its output and time, which [`Self::snapshot`] adds.
    pub standing: Standing,
    /// The worker gave its own total, so the spend is known even if the run was cut short.
    pub has_total: bool,
    pub used_tools: bool,
    pub feed: Feed,
    answer: Answer,
    open_tools: Vec<OpenTool>,
}

impl Progress {
    pub fn apply(&mut self, event: Event, transcript: &mut Transcript) {
        if matches!(event, Event::Text(_) | Event::Thinking(_) | Event::ToolStarted { .. }) {
            self.standing.first_output_ms.get_or_insert_with(|| self.clock.elapsed().as_millis() as u64);
        }
        match event {
            Event::SessionStarted { id, model } => {
                self.standing.session_id = Some(text::one_line(&id, 4096));
                self.name_model(model);
            }
            Event::Text(piece) if !piece.is_empty() => {
                let piece = text::clean(&piece);
                self.answer.push(&piece, || transcript.line_for_text());
                self.feed.stream(FeedKind::Text, &piece);
                transcript.text(&piece);
            }
            Event::TextEnded => {
                self.answer.message_ended();
                transcript.close_block();
            }
            Event::Thinking(piece) if !piece.is_empty() => {
                let piece = text::clean(&piece);
                self.feed.stream(FeedKind::Thinking, &piece);
                transcript.thinking(&piece);
            }
            Event::ToolStarted { id, call } => {
                let shown = text::clean(&call.to_string()).into_owned();
                self.used_tools = true;
                self.answer.tool_called();
                self.feed.add(FeedKind::ToolRunning, &shown, &id);
                transcript.marked(FeedKind::ToolRunning.mark(), &shown);
                self.open_tools.truncate(OPEN_TOOLS);
                self.open_tools.push(OpenTool { id, name: text::one_line(&call.name, FACT_CHARS), shown });
            }
            Event::ToolEnded { id, ok, output } => {
                self.feed.tool_ended(&id, ok);
                let name = self.open_tools.extract_if(.., |tool| tool.id == id).next().map(|tool| tool.name);
                let kind = if ok { FeedKind::ToolDone } else { FeedKind::ToolFailed };
                let entry = format!("{}\n\n{}", name.as_deref().unwrap_or("tool"), text::clean(&output));
                transcript.marked(kind.mark(), entry.trim_end());
            }
            Event::Usage(usage) => self.add_usage(usage, false),
            Event::Total(spend) => (self.standing.spend, self.has_total) = (spend, true),
            Event::ContextWindow(tokens) => self.standing.context_window = Some(tokens),
            Event::Retry(cause) => {
                self.answer.retrying();
                self.announce(FeedKind::Retry, &format!("retry {cause}"), transcript);
            }
            Event::Denied(call) => {
                self.standing.denial_count += 1;
                if self.standing.denials.len() < limits::LISTED_DENIALS {
                    self.standing.denials.push(text::one_line(&call, FACT_CHARS));
                }
                self.announce(FeedKind::Denied, &format!("denied {call}"), transcript);
            }
            Event::SteeringDelivered(message) => self.announce(FeedKind::Message, &message, transcript),
            Event::Note(note) => self.note(&note),
            Event::Text(_) | Event::Thinking(_) | Event::PermissionRequested(_) | Event::Ended(_) => {}
        }
    }

    pub fn add_usage(&mut self, usage: Usage, estimated: bool) {
        self.standing.spend += Spend { tokens: usage.tokens, usd: usage.usd, estimated, incomplete: false };
        if !usage.aside {
            self.standing.turns += 1;
            self.standing.context_tokens = Some(usage.tokens.total());
            self.name_model(usage.model);
        }
    }

    pub fn note(&mut self, note: &str) {
        let note = text::one_line(note, NOTE_CHARS);
        if self.standing.notes.len() < NOTES && !self.standing.notes.contains(&note) {
            self.standing.notes.push(note);
        }
    }

    pub fn snapshot(&self, output_chars: usize) -> Standing {
        let (output, output_is_cut, output_line) = self.answer.start(output_chars);
        let elapsed_ms = self.clock.elapsed().as_millis() as u64;
        Standing { output, output_is_cut, output_line, elapsed_ms, ..self.standing.clone() }
    }

    /// What the run is doing now, in a few words.
    pub fn activity(&self) -> String {
        let doing = match (self.open_tools.last(), self.feed.latest()) {
            _ if self.is_stopping => "stopping",
            _ if !self.is_admitted => "queued",
            _ if self.awaits_approval => "waiting for approval",
            (Some(tool), _) => return text::one_line(&tool.shown, FACT_CHARS),
            (None, Some(FeedKind::Text)) => "writing",
            (None, Some(FeedKind::Retry)) => "retrying",
            (None, None) if self.standing.session_id.is_none() => "starting",
            (None, _) => "thinking",
        };
        doing.to_owned()
    }

    fn name_model(&mut self, model: Option<String>) {
        if model.is_some() && model != self.standing.model {
            self.standing.model = model.map(|model| text::one_line(&model, FACT_CHARS));
        }
    }

    fn announce(&mut self, kind: FeedKind, entry: &str, transcript: &mut Transcript) {
        let entry = text::clean(entry);
        self.feed.add(kind, &entry, "");
        transcript.marked(kind.mark(), &entry);
    }
}
