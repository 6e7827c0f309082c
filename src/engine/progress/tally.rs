//! Folds a run's events into its snapshot, its live feed and its transcript. Here a child's text is made safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::answer::Answer;
use super::clock::Clock;
use super::feed::Feed;
use super::requests::Requests;
use crate::engine::pool::Queue;
use crate::run::{AgentMessage, Event, FeedKind, Hop, Price, Reason, RunSnapshot, Spend, Usage, limits, text};
use crate::store::transcript::Transcript;

const FACT_CHARS: usize = 300;
const NOTE_CHARS: usize = 1_000;
const NOTES: usize = 12;
/// A worker that never ends its calls cannot make this grow.
const OPEN_TOOLS: usize = 64;

/// From then on, the run's row says that it is silent.
const NOTABLE_SILENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct OpenTool {
    id: String,
    name: String,
    shown: String,
    files: Vec<String>,
}

#[derive(Default)]
pub struct Progress {
    pub is_admitted: bool,
    /// What it waits in, until it is admitted.
    pub queue: Queue,
    /// Why it waits between two legs, and until when.
    pub pause: Option<String>,
    pub requests: Requests,
    /// The parent has been told that the run seems stuck.
    pub has_alerted: bool,
    pub awaits_approval: bool,
    /// Those that the user allowed for the rest of the run, through all its legs and rounds.
    pub allowed_tools: BTreeSet<String>,
    pub is_stopping: bool,
    /// The worker's own time, which its timeout limits.
    pub clock: Clock,
    /// The time of the engine's steps before and after it.
    pub step_clock: Clock,
    /// Without its output and time, which [`Self::snapshot`] adds.
    pub snapshot: RunSnapshot,
    /// The worker gave its own total, so the spend is known even if the run was cut short.
    pub has_total: bool,
    pub used_tools: bool,
    pub feed: Feed,
    /// What the engine is doing for the run, before or after its worker.
    pub step: Option<String>,
    /// How much the model has thought, if the user wants to see that.
    pub thinking_chars: Option<usize>,
    /// Files that tools have changed since this was last emptied.
    pub edited: Vec<String>,
    /// All that they have changed, with links followed.
    pub own_edits: BTreeSet<std::path::PathBuf>,
    /// By the name of another live run: the files that both edited.
    pub overlaps: BTreeMap<String, BTreeSet<String>>,
    /// Messages that the worker's model has not been given.
    pub unread: Vec<String>,
    /// Its worker has put a question to the controller, and has had no message since.
    pub has_asked: bool,
    /// `snapshot.turns` at the start of this round.
    pub(super) turns_before_round: u32,
    /// During a review, all the other fields are about the reviewer, and this has the run's own.
    pub(super) review: Option<Box<SetAside>>,
    /// The clock's reading at the worker's last event.
    last_heard: Duration,
    is_partly_unmetered: bool,
    answer: Answer,
    open_tools: Vec<OpenTool>,
    /// The latest call and its output, and how many times in a row they have been the same.
    last_call: ((String, String), u32),
}

pub(super) struct SetAside {
    pub writer: Progress,
    /// Such as `review by codex`.
    pub step: String,
}

impl Progress {
    pub fn apply(&mut self, event: Event, transcript: &mut Transcript) {
        if matches!(event, Event::Text(_) | Event::Thinking(_) | Event::ToolStarted { .. }) {
            self.snapshot.first_output_ms.get_or_insert_with(|| self.clock.elapsed().as_millis() as u64);
        }
        let is_from_model = match &event {
            Event::Text(piece) | Event::Thinking(piece) => !piece.is_empty(),
            event => matches!(event, Event::ToolStarted { .. }),
        };
        // What a worker says as it is stopped must not hide why it was stuck.
        if is_from_model && !self.is_stopping {
            if !self.requests.has_answered() {
                self.answer = Answer::default();
            }
            self.requests.answered();
        }
        match event {
            Event::SessionStarted { id, model } => {
                self.snapshot.session_id = Some(text::one_line(&id, 4096));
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
                self.thinking_chars = self.thinking_chars.map(|count| count + piece.chars().count());
                transcript.thinking(&piece);
            }
            Event::ToolStarted { id, call } => {
                let shown = text::clean(&call.to_string()).into_owned();
                self.used_tools = true;
                self.answer.tool_called(&call.name);
                self.feed.add(FeedKind::ToolRunning, &shown, &id);
                transcript.marked(FeedKind::ToolRunning.mark(), &shown);
                self.open_tools.truncate(OPEN_TOOLS);
                self.open_tools.push(OpenTool {
                    id,
                    name: text::one_line(&call.name, FACT_CHARS),
                    shown,
                    files: call.files,
                });
            }
            Event::ToolEnded { id, ok, output } => {
                self.feed.tool_ended(&id, ok);
                let tool = self.open_tools.extract_if(.., |tool| tool.id == id).next().unwrap_or_default();
                // Successive edits of one file look alike, and are progress.
                let is_edit = ok && !tool.files.is_empty();
                let call = (tool.shown, output.clone());
                let times = if call == self.last_call.0 && !is_edit { self.last_call.1 + 1 } else { 1 };
                self.last_call = (call, times);
                self.edited.extend(tool.files.into_iter().filter(|_| ok));
                let name = Some(tool.name).filter(|name| !name.is_empty());
                let kind = if ok { FeedKind::ToolDone } else { FeedKind::ToolFailed };
                let entry = format!("{}\n\n{}", name.as_deref().unwrap_or("tool"), text::clean(&output));
                transcript.marked(kind.mark(), entry.trim_end());
            }
            Event::Usage(usage) => self.add_usage(usage, None),
            Event::Total(spend) => {
                self.snapshot.spend = self.snapshot.spend_before_last_leg();
                self.snapshot.spend += Spend { incomplete: spend.incomplete || self.is_partly_unmetered, ..spend };
                self.has_total = true;
            }
            Event::Confined { hold, .. } => self.snapshot.hold = hold,
            Event::Unmetered => (self.snapshot.spend.incomplete, self.is_partly_unmetered) = (true, true),
            Event::SessionCost(usd) => self.snapshot.session_usd = Some(usd),
            Event::ContextUsed(tokens) => self.snapshot.context_tokens = Some(tokens),
            Event::ContextWindow(tokens) => self.snapshot.context_window = Some(tokens),
            Event::RequestFailed(_) if self.is_stopping => {}
            Event::RequestFailed(trouble) => self.requests.failed(trouble),
            Event::ResponseDropped => self.answer.response_dropped(),
            Event::AnswerWithdrawn => self.answer = Answer::default(),
            Event::Quotas(quotas) => self.requests.set_quotas(quotas),
            Event::PaidBy(payer) => self.snapshot.payer = Some(payer),
            Event::Retry(cause) => {
                self.requests.retries(text::one_line(&cause, FACT_CHARS));
                self.answer.retrying();
                let kind = self.requests.failure().map(|failure| format!(" [{failure}]")).unwrap_or_default();
                self.announce(FeedKind::Retry, &format!("retry {cause}{kind}"), transcript);
            }
            Event::Denied(call) => {
                self.snapshot.denial_count += 1;
                if self.snapshot.denials.len() < limits::LISTED_DENIALS {
                    self.snapshot.denials.push(text::one_line(&call, FACT_CHARS));
                }
                self.announce(FeedKind::Denied, &format!("denied {call}"), transcript);
            }
            Event::SteeringDelivered(message) => {
                self.unread.extract_if(.., |sent| *sent == message).next();
                self.has_asked = false;
                self.announce(FeedKind::Message, &message, transcript);
            }
            Event::Note(note) | Event::NoteOnce(note) => self.note(&note),
            Event::Told(AgentMessage::Question(said)) => {
                self.has_asked = true;
                self.announce(FeedKind::Text, &said, transcript);
            }
            Event::Told(AgentMessage::Progress(said) | AgentMessage::Artifact(said)) => {
                self.announce(FeedKind::Text, &said, transcript)
            }
            Event::Text(_)
            | Event::Thinking(_)
            | Event::AccessRefused { .. }
            | Event::PermissionRequested(_)
            | Event::Ended(_) => {}
        }
    }

    /// `price` gives an estimate if the worker named no cost.
    pub fn add_usage(&mut self, usage: Usage, price: Option<&Price>) {
        let estimate = price.filter(|_| usage.usd.is_none()).map(|price| price.of(usage.tokens, usage.turns));
        let (usd, estimated) = (usage.usd.or(estimate), estimate.is_some());
        self.snapshot.spend += Spend { tokens: usage.tokens, usd, estimated, incomplete: false };
        // Claude's total is for a turn, and a steering message can start another.
        self.has_total = false;
        self.snapshot.turns = self.snapshot.turns.saturating_add(usage.turns);
        if usage.turns == 1 {
            self.snapshot.context_tokens = Some(usage.tokens.total());
            self.name_model(usage.model);
        }
    }

    /// The partial answer stays until the next worker says something.
    pub fn forget_worker(&mut self) {
        (self.requests, self.open_tools) = Default::default();
        let RunSnapshot { model, payer, session_usd, context_tokens, context_window, .. } = &mut self.snapshot;
        (*model, *payer, *session_usd, *context_tokens, *context_window) = Default::default();
    }

    pub fn begin_leg(&mut self) {
        self.forget_worker();
        self.has_total = false;
        self.clock.start();
        self.heard();
    }

    pub fn end_leg(&mut self, hop: Hop, pause: Option<String>) {
        self.snapshot.hops.push(hop);
        (self.pause, self.is_admitted, self.queue) = (pause, false, Queue::default());
        // No request is under way, so a stop leaves the spend whole.
        self.has_total = true;
    }

    pub fn end_pause(&mut self, length: Duration) {
        if let Some(hop) = self.pause.take().and(self.snapshot.hops.last_mut()) {
            hop.waited_ms = Some(length.as_millis() as u64);
        }
    }

    /// Whether a request may have been in flight when the worker ended. It is billed although nobody reported it.
    pub fn may_miss_a_request(&self, reason: Reason) -> bool {
        let was_cut_short = !matches!(reason, Reason::Completed | Reason::Error | Reason::CutOff);
        was_cut_short && !self.has_total && self.snapshot.session_id.is_some()
    }

    pub fn waits_for(&self) -> Option<String> {
        self.pause.clone().or_else(|| self.queue.reason())
    }

    pub fn has_an_answer(&self) -> bool {
        self.requests.has_answered() && !self.answer.is_missing()
    }

    pub fn may_have_only_a_plan(&self) -> bool {
        self.answer.may_be_a_plan()
    }

    /// The call that has just given the same output too many times in a row.
    pub fn repeated_call(&self) -> Option<String> {
        let ((call, _), times) = &self.last_call;
        (*times >= limits::REPEATED_CALLS).then(|| text::one_line(call, FACT_CHARS))
    }

    pub fn silence(&self) -> Duration {
        self.clock.elapsed().saturating_sub(self.last_heard)
    }

    /// The call or the retry that is under way.
    pub fn busy_with(&self) -> Option<String> {
        self.requests.retry().or_else(|| Some(text::one_line(&self.open_tools.last()?.shown, FACT_CHARS)))
    }

    pub fn elapsed_ms(&self) -> u64 {
        (self.clock.elapsed() + self.step_clock.elapsed()).as_millis() as u64
    }

    pub fn heard(&mut self) {
        self.last_heard = self.clock.elapsed();
    }

    pub fn warn(&mut self, warning: &str) {
        let warning = text::one_line(warning, 4 * NOTE_CHARS);
        if !self.snapshot.warnings.contains(&warning) {
            self.snapshot.warnings.push(warning);
        }
    }

    pub fn note(&mut self, note: &str) {
        let note = text::one_line(note, NOTE_CHARS);
        if self.snapshot.notes.len() < NOTES && !self.snapshot.notes.contains(&note) {
            self.snapshot.notes.push(note);
        }
    }

    pub fn note_on_template(&mut self, note: &str) {
        self.snapshot.template_notes.push(text::one_line(note, NOTE_CHARS));
        self.snapshot.template_notes.truncate(NOTES);
    }

    /// The start of the latest worker's answer, and whether there is more.
    pub fn answer(&self, max_chars: usize) -> (String, bool) {
        let (start, is_cut, _) = self.answer.start(max_chars);
        (start, is_cut)
    }

    /// The run's own, also during a review.
    pub fn snapshot(&self, output_chars: usize) -> RunSnapshot {
        let elapsed_ms = self.elapsed_ms();
        if let Some(review) = &self.review {
            let RunSnapshot { spend, hops, shares, .. } = self.snapshot.clone();
            return RunSnapshot { spend, hops, shares, elapsed_ms, ..review.writer.snapshot(limits::RESULT_CHARS) };
        }
        let (output, output_is_cut, output_line) = self.answer.start(output_chars);
        let overlaps = self.overlaps.iter().map(|(other, files)| {
            let files: Vec<_> = files.iter().cloned().collect();
            format!("{other} edited the same files while this run was live: {}", text::listed(&files, files.len()))
        });
        let warnings = self.snapshot.warnings.iter().cloned().chain(overlaps).collect();
        RunSnapshot { output, output_is_cut, output_line, elapsed_ms, warnings, ..self.snapshot.clone() }
    }

    /// What the run is doing now, in a few words.
    pub fn activity(&self) -> String {
        let silence = self.silence();
        let silence = (silence >= NOTABLE_SILENCE && self.step.is_none() && self.is_admitted)
            .then(|| format!("silent for {}m", silence.as_secs() / 60));
        let thought = self.thinking_chars.filter(|count| *count > 0).map(|count| format!("thought {count} chars"));
        let round = self.of_writer().snapshot.rounds.len();
        let (round, review) = ((round > 1).then(|| format!("round {round}")), self.review_step());
        [round, review, silence, Some(self.doing()), thought].into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    pub fn review_step(&self) -> Option<String> {
        self.review.as_ref().map(|review| review.step.clone())
    }

    pub fn of_writer(&self) -> &Self {
        self.review.as_ref().map_or(self, |review| &review.writer)
    }

    fn doing(&self) -> String {
        let doing = match (self.busy_with(), self.feed.latest()) {
            _ if self.is_stopping => "stopping",
            _ if self.step.is_some() => self.step.as_deref().unwrap_or_default(),
            _ if self.pause.is_some() => self.pause.as_deref().unwrap_or_default(),
            _ if !self.is_admitted => {
                return ["queued".into()].into_iter().chain(self.waits_for()).collect::<Vec<_>>().join(": ");
            }
            _ if self.awaits_approval => "waiting for approval",
            (Some(under_way), _) => return under_way,
            (None, Some(FeedKind::Text)) => "writing",
            (None, None) if self.snapshot.session_id.is_none() => "starting",
            (None, _) => "thinking",
        };
        doing.to_owned()
    }

    fn name_model(&mut self, model: Option<String>) {
        if model.is_some() && model != self.snapshot.model {
            self.snapshot.model = model.map(|model| text::one_line(&model, FACT_CHARS));
        }
    }

    pub fn announce(&mut self, kind: FeedKind, entry: &str, transcript: &mut Transcript) {
        let entry = text::clean(entry);
        self.feed.add(kind, &entry, "");
        transcript.marked(kind.mark(), &entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minutes_of_silence_show_until_the_worker_speaks() {
        let mut clock = Clock::default();
        clock.add(Duration::from_secs(200));
        let mut progress = Progress { is_admitted: true, clock, ..Progress::default() };
        assert_eq!(progress.activity(), "silent for 3m · starting");
        progress.heard();
        assert_eq!(progress.activity(), "starting");
    }
}
