//! A run's Markdown transcript, written as the run goes so that a crash loses none of it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::files;
use crate::run::{Check, FeedKind, Outcome, RunKey, RunSpec, WorkerKind, limits, text};

pub(super) const FORMAT_MARK: &str = "<!-- pi-deputy transcript 1 -->";

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Closed,
    Text,
    Thinking,
}

pub struct Transcript {
    file: io::Result<File>,
    pending: String,
    block: Block,
    /// The number of line feeds in the file, and in `pending` up to `counted_to`.
    lines: usize,
    counted_to: usize,
}

/// A run's tasks, words and calls so far, for the worker that takes it over. The calls' output is left out, since it
/// may show a file that this worker's own rules hide from it.
pub fn outline(path: &Path) -> String {
    let whole = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let ended_calls = [FeedKind::ToolDone.mark(), FeedKind::ToolFailed.mark()];
    let (mut outline, mut is_in_output) = (String::new(), false);
    for line in whole.lines().skip_while(|line| *line != "## Task").filter(|line| !line.trim().is_empty()) {
        let is_output = is_in_output && line.starts_with("    ");
        is_in_output = is_output || line.starts_with(ended_calls);
        if !is_output {
            outline.extend([line, "\n"]);
        }
    }
    let start = text::head(&outline, limits::HANDED_LOG_CHARS / 3);
    let end = text::tail(&outline[start.len()..], limits::HANDED_LOG_CHARS * 2 / 3);
    [start, if start.len() + end.len() < outline.len() { "\n[…]\n" } else { "" }, end].concat()
}

impl Transcript {
    /// Appends, so that a continued run has one transcript.
    pub fn open(path: &Path, key: &RunKey, spec: &RunSpec) -> Self {
        let earlier = std::fs::read(path).unwrap_or_default();
        let mut transcript = Self {
            file: files::open_appending(path),
            pending: String::new(),
            block: Block::Closed,
            lines: memchr::memchr_iter(b'\n', &earlier).count(),
            counted_to: 0,
        };
        if earlier.is_empty() {
            transcript.paragraph(&heading(key, spec));
        } else if !earlier.ends_with(b"\n") {
            transcript.pending.push_str("\n\n");
        }
        transcript.paragraph(&format!("## Task\n\n{}\n\n## Activity", text::clean(spec.task.trim())));
        transcript
    }

    /// The line on which text written now would stand.
    pub fn line_for_text(&mut self) -> usize {
        self.enter(Block::Text);
        self.count_lines();
        self.lines + 1
    }

    pub fn text(&mut self, piece: &str) {
        self.enter(Block::Text);
        self.pending.push_str(piece);
    }

    pub fn thinking(&mut self, piece: &str) {
        self.enter(Block::Thinking);
        self.push_prefixed(piece, "> ");
    }

    pub fn close_block(&mut self) {
        self.enter(Block::Closed);
    }

    /// Writes an entry that starts with `mark`. Its further lines are indented, which makes them a code block.
    pub fn marked(&mut self, mark: char, entry: &str) {
        self.close_block();
        self.pending.extend([mark, ' ']);
        self.push_prefixed(entry, "    ");
        self.pending.push_str("\n\n");
    }

    pub fn heading(&mut self, title: &str) {
        self.paragraph(&format!("### {}", text::one_line(title, 200)));
    }

    pub fn conclude(&mut self, outcome: &Outcome) {
        let snapshot = &outcome.snapshot;
        let tokens = snapshot.spend.tokens;
        let counts = format!(
            "{} in, {} out, {} cache read, {} cache write",
            tokens.input, tokens.output, tokens.cache_read, tokens.cache_write
        );
        let facts = [
            ("status", Some(outcome.status().to_string())),
            ("cause", outcome.cause.clone()),
            ("model", snapshot.model.clone()),
            ("session", snapshot.session_id.clone()),
            ("turns", Some(snapshot.turns.to_string())),
            ("tokens", Some(counts)),
            ("cost", Some(snapshot.spend.cost_text())),
            ("duration", Some(text::duration(snapshot.elapsed_ms))),
            ("changes", snapshot.changes.as_ref().map(ToString::to_string)),
            ("verify", snapshot.check.as_ref().map(ToString::to_string)),
            ("review", snapshot.review.as_ref().map(ToString::to_string)),
        ];
        let notes = snapshot.notes.iter().map(|note| ("note", Some(note.clone())));
        let warnings = snapshot.warnings.iter().map(|warning| ("warning", Some(warning.clone())));
        self.paragraph(&format!("## Result\n\n{}", bullets(facts.into_iter().chain(warnings).chain(notes))));
        if let Some(output) = snapshot.check.as_ref().map(Check::output_tail).filter(|output| !output.is_empty()) {
            self.paragraph(&format!("### Verify\n\n{}", text::fenced("", output)));
        }
        self.flush();
    }

    pub fn flush(&mut self) {
        self.count_lines();
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(self.pending.as_bytes())
        {
            self.file = Err(error);
        }
        self.pending.clear();
        self.counted_to = 0;
    }

    pub fn error(&self) -> Option<&io::Error> {
        self.file.as_ref().err()
    }

    fn paragraph(&mut self, paragraph: &str) {
        self.close_block();
        self.pending.extend([paragraph, "\n\n"]);
    }

    fn enter(&mut self, block: Block) {
        if block == self.block {
            return;
        }
        if self.block != Block::Closed {
            self.pending.push_str("\n\n");
        }
        if block == Block::Thinking {
            self.pending.push_str("> ");
        }
        self.block = block;
    }

    fn push_prefixed(&mut self, lines: &str, prefix: &str) {
        for line in lines.split_inclusive('\n') {
            self.pending.extend([line, if line.ends_with('\n') { prefix } else { "" }]);
        }
    }

    fn count_lines(&mut self) {
        self.lines += memchr::memchr_iter(b'\n', &self.pending.as_bytes()[self.counted_to..]).count();
        self.counted_to = self.pending.len();
    }
}

fn bullets(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let known =
        facts.into_iter().filter_map(|(name, value)| Some(format!("- {name}: {}", text::one_line(&value?, 4096))));
    known.collect::<Vec<_>>().join("\n")
}

fn heading(key: &RunKey, spec: &RunSpec) -> String {
    let (title, permission) = match &spec.worker {
        WorkerKind::Harness { name, mode, permission, .. } => {
            (format!("Delegated {name} run — {mode}"), Some(permission))
        }
        WorkerKind::Subagent { permission, .. } => ("Subagent run".to_owned(), permission.as_ref()),
    };
    let facts = bullets([
        ("id", Some(key.id.to_string())),
        ("permission", permission.map(ToString::to_string)),
        ("cwd", Some(spec.cwd.display().to_string())),
        ("submitted", Some(format!("{:.0}", jiff::Timestamp::now()))),
    ]);
    format!("{FORMAT_MARK}\n# {title}\n\n{facts}")
}
