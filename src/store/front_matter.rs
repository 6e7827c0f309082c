//! Front matter of one `key: value` a line. It is not YAML, so free text needs no quoting.

use gray_matter::engine::Engine;
use gray_matter::{Matter, Pod};
use serde::Deserialize;

#[derive(Debug, PartialEq)]
pub struct Document {
    /// In the file's order, with repeats.
    pub fields: Vec<Field>,
    pub body: String,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Field {
    pub line: usize,
    /// As written. Absent if the line is not `key: value`.
    pub key: Option<String>,
    value: String,
}

impl Field {
    /// Whether its key is `name`, whatever its case, hyphens and underscores. `name` is in lower case.
    pub fn is(&self, name: &str) -> bool {
        self.plain_key() == name
    }

    pub fn plain_key(&self) -> String {
        crate::run::slips::plain(self.key.as_deref().unwrap_or_default())
    }

    /// Free text, in which `#` is text.
    pub fn text(&self) -> &str {
        unquoted(&self.value)
    }

    /// An enumerated or numeric value, without the comment that may follow it.
    pub fn word(&self) -> &str {
        unquoted(self.value.split('#').next().unwrap_or_default().trim())
    }

    /// `a, b` or `[a, b]`.
    pub fn list(value: &str) -> Vec<String> {
        let inner = value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(value);
        inner.split(',').map(|item| unquoted(item.trim()).to_owned()).filter(|item| !item.is_empty()).collect()
    }
}

struct KeyValueLines;

impl Engine for KeyValueLines {
    fn parse(matter: &str) -> gray_matter::Result<Pod> {
        let lines = matter.lines().map(str::trim).zip(0..);
        let fields = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
            let (key, value) = match line.split_once(':') {
                Some((key, value)) => (Pod::String(unquoted(key.trim()).to_owned()), value.trim()),
                None => (Pod::Null, line),
            };
            let parts = [("line", Pod::Integer(number)), ("key", key), ("value", Pod::String(value.to_owned()))];
            Pod::Hash(parts.into_iter().map(|(name, part)| (name.to_owned(), part)).collect())
        });
        Ok(Pod::Array(fields.collect()))
    }
}

fn unquoted(value: &str) -> &str {
    let inside = |(open, close): (char, char)| {
        value.strip_prefix(open)?.strip_suffix(close).filter(|inner: &&str| !inner.contains(close))
    };
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')].into_iter().find_map(inside).unwrap_or(value)
}

/// `None` without front matter between two `---` lines.
pub fn parse(text: &str) -> Option<Document> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed = Matter::<KeyValueLines>::new().parse::<Vec<Field>>(text.trim_start()).ok()?;
    let mut fields = parsed.data?;
    // gray_matter drops the blank lines around the opening `---`.
    let first_line = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).nth(1)?.1;
    fields.iter_mut().for_each(|field| field.line += first_line);
    Some(Document { fields, body: split(text)?.1.trim().to_owned() })
}

/// The front matter without its two `---` lines, and the body, both exactly as written. gray_matter trims both.
pub fn split(file: &str) -> Option<(&str, &str)> {
    let (_, rest) = file.trim_start().split_once('\n').filter(|(first, _)| first.trim_end() == "---")?;
    let matter_bytes = rest.split_inclusive('\n').take_while(|line| line.trim_end() != "---").map(str::len).sum();
    let (matter, closed) = rest.split_at(matter_bytes);
    Some((matter, &closed[closed.split_inclusive('\n').next()?.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_know_their_lines_and_free_text_keeps_its_marks() {
        let saved = "\u{feff}\r\n---\r\n\r\nDefault-Task: \"fix\" # why\r\n# note\r\nabout:  Fix #12: a \r\nstray\r\n---\r\n\r\nBody";
        let Document { fields, body } = parse(saved).unwrap();
        assert_eq!(fields.iter().map(|field| field.line).collect::<Vec<_>>(), [4, 6, 7]);
        assert!(fields[0].is("defaulttask") && fields[2].key.is_none());
        assert_eq!((fields[0].word(), fields[1].text(), body.as_str()), ("fix", "Fix #12: a", "Body"));
    }

    #[test]
    fn unclosed_front_matter_is_none() {
        assert_eq!([parse("---\nname: fix\nBody"), parse("Body"), parse("")], [None, None, None]);
    }
}
