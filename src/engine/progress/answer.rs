//! Picks the answer out of all that a worker says: its words since its last tool call, in bounded memory.

use crate::run::limits::RESULT_CHARS;
use crate::run::{slips, text};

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
    /// The calls before it only updated a to-do list.
    follows_bookkeeping: bool,
}

impl Passage {
    /// Whether it is only a closing remark to `report`.
    fn closes(&self, report: &Self) -> bool {
        let (own, other) = (self.text.len(), report.text.len());
        other > REPORT_BYTES && own < REMARK_BYTES.max(other / 10)
            || self.follows_bookkeeping && other > REMARK_BYTES && own < other
    }
}

#[derive(Default)]
pub struct Answer {
    previous: Passage,
    latest: Passage,
    tool_called: bool,
    /// A call since the latest passage did more than update a to-do list.
    has_worked: bool,
    retried: bool,
}

impl Answer {
    /// `line` is asked for only when a passage begins.
    pub fn push(&mut self, piece: &str, line: impl FnOnce() -> usize) {
        if std::mem::take(&mut self.retried) {
            self.latest.text.truncate(self.latest.whole_bytes);
        }
        if !piece.trim().is_empty() && std::mem::take(&mut self.tool_called) {
            self.begin_passage();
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

    fn begin_passage(&mut self) {
        let follows_bookkeeping = !std::mem::take(&mut self.has_worked);
        let ended = std::mem::replace(&mut self.latest, Passage { follows_bookkeeping, ..Passage::default() });
        if follows_bookkeeping && ended.closes(&self.previous) {
            self.latest.follows_bookkeeping = ended.follows_bookkeeping;
            if self.previous.text.len() < KEPT_BYTES {
                self.previous.text = format!("{}\n\n{}", self.previous.text.trim_end(), ended.text);
            }
        } else if !ended.text.is_empty() {
            self.previous = ended;
        }
    }

    pub fn message_ended(&mut self) {
        if !self.retried {
            self.latest.whole_bytes = self.latest.text.len();
        }
    }

    pub fn tool_called(&mut self, name: &str) {
        let name = slips::plain(name);
        self.message_ended();
        self.has_worked |= !(name.contains("todo") || ["updateplan", "taskupdate"].contains(&name.as_str()));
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

    /// Whether work came after its last words, which may then be a plan, however long they are.
    pub fn may_be_a_plan(&self) -> bool {
        self.has_worked
    }

    /// The start of the answer, whether there is more, and its line in the transcript.
    pub fn start(&self, max_chars: usize) -> (String, bool, usize) {
        let (previous, latest) = (&self.previous, &self.latest);
        let (whole, line) = if latest.closes(previous) {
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

    /// `.` ends a message, `>` is a tool call, `+` one that updates a to-do list, `!` a retry, and any other step is text.
    fn answer_to(steps: &[&str]) -> (String, bool, usize) {
        let mut answer = Answer::default();
        for (line, step) in steps.iter().enumerate() {
            match *step {
                "." => answer.message_ended(),
                ">" => answer.tool_called("Read"),
                "+" => answer.tool_called("TodoWrite"),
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
        let (short, long, sign_off) = ("finding ".repeat(100), "finding ".repeat(700), "Goodbye. ".repeat(40));
        for steps in
            [&[&short, "+", "Done."][..], &[&long, ">", &sign_off], &[&report, "+", "Now the list.", "+", "Done."]]
        {
            assert!(answer_to(steps).0.starts_with("finding"), "{:?}", &steps[1..]);
        }
    }

    #[test]
    fn a_plan_is_no_part_of_the_answer() {
        let plan = "step ".repeat(300);
        assert_eq!(answer_to(&[&plan, ">", "Now the edit.", ">", "Fixed."]).0, "Fixed.");
        let report = "finding ".repeat(100);
        assert_eq!(answer_to(&[&plan, ">", "Now the list.", "+", &report]).0, report.trim());
        assert_eq!(answer_to(&["I will make a list.", "+", "Done."]).0, "Done.");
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
