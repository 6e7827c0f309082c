//! Text from children, made safe to show and cut to size.

mod format;

use std::borrow::Cow;

pub use format::{
    age, as_markdown, count, duration, fenced, listed, local_time, seconds, size, table, token_count,
    with_literal_names,
};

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

/// Without the backslashes that a terminal puts into the name of a file that is dragged into it.
pub fn unescaped(path: &str) -> String {
    path.replace('\\', "")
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
