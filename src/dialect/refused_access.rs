//! No sandbox reports a write that it blocks, so such a write is recognized by the program's own error.

use crate::run::{Event, text};

/// In lower case. OpenCode names only the operation.
const SIGNS: [&str; 10] = [
    "read-only file system",
    "erofs",
    "permission denied",
    "eacces",
    "operation not permitted",
    "eperm",
    "resource busy",
    "cross-device link",
    "filesystem.write",
    "filesystem.makedirectory",
];
const MOST_LINES: usize = 20;
const LINE_CHARS: usize = 1_000;
/// cargo and others name the path this many lines before the cause.
const LINES_BEFORE: usize = 3;

/// For Claude's and Codex's own sandboxes, whose rules we do not know.
pub(super) fn blocked_by_sandbox(failed_output: &str) -> bool {
    let signs = match cfg!(target_os = "macos") {
        true => ["Operation not permitted", "operation not permitted"],
        false => ["Read-only file system", "EROFS"],
    };
    signs.iter().any(|sign| failed_output.contains(sign))
}

/// The lines of `output` in which the system refuses something.
pub fn refusing_lines(output: &str) -> Vec<String> {
    let lowered = output.to_ascii_lowercase();
    let has_sign = |line: &str| SIGNS.iter().any(|sign| line.contains(sign));
    let lines: Vec<_> = if has_sign(&lowered) { output.lines().zip(lowered.lines()).collect() } else { Vec::new() };
    let with_its_path = |place: usize| {
        let gives_only_cause = lines[place].1.contains("(os error") && !lines[place].1.contains('/');
        let first = if gives_only_cause { place.saturating_sub(LINES_BEFORE) } else { place };
        let together = lines[first..=place].iter().map(|(line, _)| *line).collect::<Vec<_>>().join(" ");
        text::head(&together, LINE_CHARS).to_owned()
    };
    (0..lines.len()).filter(|place| has_sign(lines[*place].1)).take(MOST_LINES).map(with_its_path).collect()
}

/// For the whole output of a command, or of a call that failed. It goes before the call's end.
pub(super) fn in_output(call_id: &str, output: &str) -> Option<Event> {
    let lines = refusing_lines(output);
    (!lines.is_empty()).then(|| Event::AccessRefused { id: call_id.to_owned(), lines })
}
