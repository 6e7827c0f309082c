//! Picks the answer out of all that a worker says: its words since its last tool call, in bounded memory.

use crate::run::limits::RESULT_CHARS;
use crate::run::text;

/// A last passage this short, after one that long, is a closing remark and not the report.
const REMARK_BYTES: usize = 300;
const REPORT_BYTES: usize = 1_000;
/// Enough for more than [`RESULT_CHARS`] of the widest characters.
const KEPT_BYTES: usize = 4 * RESULT_CHARS + 8;

/// What is said between two tool calls.
#[derive(Default)]
struct Passage {
    text: String,
    /// Where it starts in the transcript.
    line: usize,
    /// The length of its messages that are complete.
    whole_bytes: usize,
}

#[derive(Default)]
pub struct Answer {
    previous: Passage,
    latest: Passage,
    tool_called: bool,
    retried: bool,
}

impl Answer {
    /// `line` is asked for only when a passage begins.
    pub fn push(&mut self, piece: &str, line: impl FnOnce() -> usize) {
        if std::mem::take(&mut self.retried) {
            self.latest.text.truncate(self.latest.whole_bytes);
        }
        if !piece.trim().is_empty() && std::mem::take(&mut self.tool_called) && !self.latest.text.is_empty() {
            self.previous = std::mem::take(&mut self.latest);
        }
        let passage = &mut self.latest;
        if passage.text.is_empty() {
            if piece.trim().is_empty() {
                return;
            }
            passage.line = line();
        }
        if passage.text.len() < KEPT_BYTES {
            if passage.whole_bytes > 0 && passage.whole_bytes == passage.text.len() {
                passage.text.push_str("\n\n");
            }
            passage.text.push_str(text::head(piece, KEPT_BYTES));
        }
    }

    pub fn message_ended(&mut self) {
        if !self.retried {
            self.latest.whole_bytes = self.latest.text.len();
        }
    }

    pub fn tool_called(&mut self) {
        self.message_ended();
        self.tool_called = true;
    }

    /// The unfinished message stays as partial output until the retry says something.
    pub fn retrying(&mut self) {
        self.retried = true;
    }

    pub fn response_dropped(&mut self) {
        if !self.tool_called {
            self.latest.whole_bytes = 0;
        }
    }

    /// Whether its last words are only the remark before a tool call, or there are none.
    pub fn is_missing(&self) -> bool {
        let has_report = self.latest.text.len() > REPORT_BYTES || self.previous.text.len() > REPORT_BYTES;
        self.latest.text.is_empty() || self.tool_called && !has_report
    }

    /// The start of the answer, whether there is more, and its line in the transcript.
    pub fn start(&self, max_chars: usize) -> (String, bool, usize) {
        let (previous, latest) = (&self.previous, &self.latest);
        let (whole, line) = if latest.text.len() < REMARK_BYTES && previous.text.len() > REPORT_BYTES {
            (format!("{}\n\n{}", previous.text.trim_end(), latest.text), previous.line)
        } else {
            (latest.text.clone(), latest.line)
        };
        let whole = whole.trim_end();
        let start = text::head(whole, max_chars);
        (start.to_owned(), start.len() < whole.len(), line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `.` ends a message, `>` is a tool call, `!` a retry, and any other step is text.
    fn answer_to(steps: &[&str]) -> (String, bool, usize) {
        let mut answer = Answer::default();
        for (line, step) in steps.iter().enumerate() {
            match *step {
                "." => answer.message_ended(),
                ">" => answer.tool_called(),
                "!" => answer.retrying(),
                piece => answer.push(piece, || line),
            }
        }
        answer.start(RESULT_CHARS)
    }

    #[test]
    fn the_answer_is_all_that_follows_the_last_tool_call() {
        assert_eq!(answer_to(&["Looking", ">", "It ", "is", ".", "fine", "."]), ("It is\n\nfine".into(), false, 2));
        assert_eq!(answer_to(&["Looking", ">", "\n", ">"]).0, "Looking");
    }

    #[test]
    fn a_closing_remark_does_not_replace_the_report() {
        let report = "finding ".repeat(200);
        assert_eq!(answer_to(&[&report, ">", "Done.", "."]).0, format!("{}\n\nDone.", report.trim()));
    }

    #[test]
    fn a_retry_replaces_only_the_broken_message() {
        assert_eq!(answer_to(&["One", ".", "Tw", "!", "Two", "."]).0, "One\n\nTwo");
        assert_eq!(answer_to(&["Tw", "!", "!"]).0, "Tw");
    }

    #[test]
    fn the_limit_counts_characters() {
        let at_limit = "💥".repeat(RESULT_CHARS);
        assert_eq!(answer_to(&[&at_limit]), (at_limit.clone(), false, 0));
        assert_eq!(answer_to(&[&at_limit, "💥"]), (at_limit, true, 0));
    }
}
