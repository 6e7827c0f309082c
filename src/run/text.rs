//! Text from children made safe to show, and the number formats that every view shares.

use std::borrow::Cow;

/// Controls other than tab and line feed, and the marks that reorder text on screen.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Removes terminal escape sequences and unsafe characters; other line breaks become line feeds.
pub fn clean(text: &str) -> Cow<'_, str> {
    // Every unsafe character starts with one of these bytes. A fold without early exit vectorizes.
    let suspect = |b: u8| (b < 0x20) & (b != b'\n') & (b != b'\t') | (b == 0x7f) | (b == 0xc2) | (b == 0xe2);
    if !text.bytes().fold(false, |found, b| found | suspect(b)) || !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut cleaned = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
                chars.next_if(|c| ('@'..='~').contains(c));
            }
            '\x1b' if chars.next_if_eq(&']').is_some() => while chars.next_if(|c| !c.is_control()).is_some() {},
            '\x1b' => drop(chars.next_if_eq(&'\\')),
            '\r' if chars.peek().is_some_and(|next| *next != '\n') => cleaned.push('\n'),
            '\u{2028}' | '\u{2029}' => cleaned.push('\n'),
            c if is_unsafe(c) => {}
            c => cleaned.push(c),
        }
    }
    Cow::Owned(cleaned)
}

/// For text that a person must approve: nothing is dropped, and what would be invisible is spelled out.
pub fn spelled_out(text: &str) -> String {
    let invisible = |c| is_unsafe(c) || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    text.chars().map(|c| if invisible(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The first `max_chars` characters.
pub fn head(text: &str, max_chars: usize) -> &str {
    if text.len() <= max_chars {
        return text;
    }
    text.char_indices().nth(max_chars).map_or(text, |(end, _)| &text[..end])
}

/// The last `max_bytes` bytes, or a little less so as not to split a character.
pub fn tail(text: &str, max_bytes: usize) -> &str {
    let from = text.len().saturating_sub(max_bytes);
    (from..text.len()).find_map(|start| text.get(start..)).unwrap_or_default()
}

/// Clean, on one line, and ending in `…` if it was longer than `max_chars`.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let text = text.trim();
    let start = head(text, max_chars);
    let mut line = String::with_capacity(start.len());
    for word in clean(start).split_whitespace() {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(word);
    }
    if start.len() < text.len() {
        line.push('…');
    }
    line
}

/// A Markdown code block that nothing in `content` can close.
pub fn fenced(language: &str, content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", content.trim_end_matches('\n'))
}

/// `999`, `12.3k`, `1.23M`.
pub fn token_count(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

/// `42s`, `3m05s`.
pub fn duration(ms: u64) -> String {
    match ms / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// `a, b and 3 more`, for a list of which `names` are the first.
pub fn listed(names: &[String], total: usize) -> String {
    let shown: Vec<_> = names.iter().take(super::limits::LISTED_FILES).map(|name| one_line(name, 200)).collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A Markdown table whose first row is its heading.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = Vec::new();
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| one_line(cell, 200).replace('|', "\\|")).collect();
        lines.push(format!("| {} |", cells.join(" | ")));
        if lines.len() == 1 {
            lines.push(format!("|{}", "---|".repeat(row.len())));
        }
    }
    lines.join("\n")
}

/// `digits` random hexadecimal digits, at most 24.
pub fn random_hex(digits: usize) -> String {
    // These parts of the UUID hold neither its version nor its variant.
    let hex = uuid::Uuid::new_v4().simple().to_string();
    hex[..12].chars().chain(hex[20..].chars()).take(digits).collect()
}

/// `1 turn`, `2 turns`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;

    #[test]
    fn cleaning_keeps_the_words_and_drops_the_controls() {
        assert_eq!(clean("\x1b[31mred\x1b[0m \x1b]0;title\x07a\u{202e}b\r\nc\rd\u{9b}"), "red ab\nc\nd");
        assert_eq!(clean("tab\there — naïve 👩‍💻\n"), "tab\there — naïve 👩‍💻\n");
    }

    #[test]
    fn an_approval_shows_what_would_be_hidden() {
        assert_eq!(spelled_out("ls\r\x1b[Krm\u{200b}"), "ls\\r\\u{1b}[Krm\\u{200b}");
    }

    #[test]
    fn numbers_read_as_documented() {
        assert_eq!([999, 12_345, 999_999, 1_234_567].map(token_count), ["999", "12.3k", "1.00M", "1.23M"]);
        assert_eq!([42_900, 185_000, 7_200_000].map(duration), ["42s", "3m05s", "120m00s"]);
    }

    #[test]
    fn a_fence_outgrows_its_content() {
        assert_eq!(fenced("diff", "a\n````\n"), "`````diff\na\n````\n`````");
    }

    proptest::proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn nothing_unsafe_survives(text in "[\x1b\\[\\]0-9;m\r\n\u{7}\u{9b}\u{202e}é💥a ]{0,40}", cut in 0usize..50) {
            assert!(!clean(&text).contains(is_unsafe));
            assert!(!one_line(&text, cut).contains(|c| c == '\n' || is_unsafe(c)));
            assert!(text.ends_with(tail(&text, cut)) && tail(&text, cut).len() <= cut);
        }
    }
}
