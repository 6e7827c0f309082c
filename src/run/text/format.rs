//! How numbers, lists, tables and code blocks are written in every view.

use std::time::Duration;

use super::one_line;
use crate::run::limits;

/// A Markdown code block that nothing in `content` can close.
pub fn fenced(language: &str, content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", content.trim_end_matches('\n'))
}

/// `plain`, escaped so that Markdown shows it as it is.
pub fn as_markdown(plain: &str) -> String {
    plain.chars().flat_map(|c| "\\`*_[]<>#~|$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Keeps Markdown from taking a name such as `__init__.py` for emphasis. Code, tables and lists stay what they are.
pub fn with_literal_names(markdown: &str) -> String {
    let (mut shown, mut open_code, mut rest) = (String::new(), None, markdown);
    while let Some(first) = rest.chars().next() {
        let ticks = rest.len() - rest.trim_start_matches('`').len();
        let (piece, after) = rest.split_at(ticks.max(first.len_utf8()));
        match open_code {
            Some(opening) => open_code = (ticks != opening).then_some(opening),
            None if ticks > 0 => open_code = after.contains(piece).then_some(ticks),
            None => {}
        }
        let is_prose = open_code.is_none() && !"`|#\\".contains(first);
        shown.push_str(&if is_prose { as_markdown(piece) } else { piece.to_owned() });
        rest = after;
    }
    shown
}

/// `999`, `12.3k`, `1.23M`.
pub fn token_count(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

/// `12 kB`, `3.4 MB`, `1.2 GB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..999_500 => format!("{:.0} kB", bytes as f64 / 1e3),
        999_500..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// `42s`, `3m05s`.
pub fn duration(ms: u64) -> String {
    match ms / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// `15:45 CET`, after its date unless that is today's.
pub fn local_time(time: jiff::Timestamp) -> String {
    let (time, today) = (time.to_zoned_datetime(jiff::tz::TimeZone::system()), jiff::ZonedDateTime::now().date());
    time.strftime(if time.date() == today { "%H:%M %Z" } else { "%a %-d %b %H:%M %Z" }).to_string()
}

/// Reads `30m`, `12 hours` or `2w`. A unit below `smallest_unit` is none.
pub fn age(text: &str, smallest_unit: Duration) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = Duration::from_secs(match unit.trim() {
        "s" => 1,
        "m" => 60,
        "h" | "hour" | "hours" => 3600,
        "d" | "day" | "days" => 86_400,
        "w" | "week" | "weeks" => 604_800,
        _ => return None,
    });
    unit.checked_mul(number.parse().ok()?).filter(|_| unit >= smallest_unit)
}

/// Reads `90`, `90s`, `5 min` or `1h` as seconds.
pub fn seconds(text: &str) -> Option<f64> {
    let with_unit = || Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64());
    text.parse().ok().filter(|seconds: &f64| seconds.is_finite()).or_else(with_unit)
}

/// `a, b and 3 more`, for a list of which `names` are the first.
pub fn listed(names: &[String], total: usize) -> String {
    let shown: Vec<_> = names.iter().take(limits::LISTED_FILES).map(|name| one_line(name, 200)).collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A Markdown table whose first row is its heading.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = Vec::new();
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| one_line(cell, 400).replace('|', "\\|")).collect();
        lines.push(format!("| {} |", cells.join(" | ")));
        if lines.len() == 1 {
            lines.push(format!("|{}", "---|".repeat(row.len())));
        }
    }
    lines.join("\n")
}

/// `1 turn`, `2 turns`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_documented() {
        assert_eq!([999, 12_345, 999_999, 1_234_567].map(token_count), ["999", "12.3k", "1.00M", "1.23M"]);
        assert_eq!([12_288, 999_999, 1_234_000_000].map(size), ["12 kB", "1.0 MB", "1.2 GB"]);
        assert_eq!([42_900, 185_000, 7_200_000].map(duration), ["42s", "3m05s", "120m00s"]);
    }

    #[test]
    fn a_fence_outgrows_its_content() {
        assert_eq!(fenced("diff", "a\n````\n"), "`````diff\na\n````\n`````");
    }

    #[test]
    fn names_are_escaped_outside_code_only() {
        let shown = with_literal_names("a/__init__.py, `b_c` and\n```\n`d_e\n```\n[f]");
        assert_eq!(shown, "a/\\_\\_init\\_\\_.py, `b_c` and\n```\n`d_e\n```\n\\[f\\]");
    }
}
