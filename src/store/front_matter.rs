//! Front matter of one `key: value` a line, so that free text needs no quoting. A value may go on over further lines as
//! in YAML, and only such a value is read as YAML. So a fault in one field never spoils another.

use gray_matter::engine::Engine;
use gray_matter::{Matter, Pod};
use serde_json::Value;

use crate::run::slips;

#[derive(Debug, PartialEq)]
pub struct Document {
    /// In the file's order, with repeats.
    pub fields: Vec<Field>,
    pub body: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    /// 0 for a field that comes from another kind of file.
    pub line: usize,
    /// As written. Absent if the line is not `key: value`.
    pub key: Option<String>,
    pub indent: usize,
    /// As written, with its further lines.
    written: String,
    /// For a list, a map, or text of several lines.
    parsed: Option<Value>,
}

impl Field {
    pub fn of(key: &str, value: Value) -> Self {
        Self { key: Some(key.into()), written: value.to_string(), parsed: Some(value), ..Self::default() }
    }

    fn on_line(line: usize, text: &str) -> Self {
        let (indent, text) = (indent_of(text), text.trim());
        let (key, written) = match text.split_once(':') {
            Some((key, value)) => (Some(unquoted(key.trim()).to_owned()), value.trim()),
            None => (None, text),
        };
        Self { line, key, indent, written: written.into(), parsed: None }
    }

    /// Whether its key is `name`, whatever its case, hyphens and underscores. `name` is in lower case.
    pub fn is(&self, name: &str) -> bool {
        self.plain_key() == name
    }

    pub fn plain_key(&self) -> String {
        slips::plain(self.key.as_deref().unwrap_or_default())
    }

    /// Free text, in which `#` is text.
    pub fn text(&self) -> &str {
        match &self.parsed {
            Some(Value::String(text)) => text.trim(),
            Some(Value::Null) => "",
            _ => unquoted(&self.written),
        }
    }

    /// An enumerated or numeric value, without the comment that may follow it.
    pub fn word(&self) -> &str {
        match &self.parsed {
            Some(Value::String(_) | Value::Null) => self.text(),
            _ => unquoted(self.written.split('#').next().unwrap_or_default().trim()),
        }
    }

    /// The items of a YAML list, or else of `line`, which is its text or its word: `a, b` or `[a, b]`.
    pub fn items(&self, line: &str) -> Vec<String> {
        if let Some(Value::Array(items)) = &self.parsed {
            return items.iter().map(|item| item.as_str().map_or(item.to_string(), String::from)).collect();
        }
        let inner = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(line);
        let items = inner.split([',', '\n']).map(|item| unquoted(item.trim().trim_start_matches("- ")).to_owned());
        items.filter(|item| !item.is_empty()).collect()
    }

    pub fn map(&self) -> Option<&serde_json::Map<String, Value>> {
        self.parsed.as_ref()?.as_object()
    }

    /// Takes `other` as more of its own free text.
    pub fn absorb(&mut self, other: &Self) {
        let line = other.key.iter().map(|key| format!("{key}: ")).collect::<String>() + &other.written;
        (self.written, self.parsed) = (format!("{}\n{line}", self.text()), None);
    }

    fn is_block_text(&self) -> bool {
        let start = self.written.lines().next().unwrap_or_default().split(" #").next().unwrap_or_default().trim();
        start.strip_prefix(['>', '|']).is_some_and(|rest| rest.chars().all(|c| "+-123456789".contains(c)))
    }

    fn goes_on_with(&self, line: &str, may_hold_map: fn(&str) -> bool) -> bool {
        let (is_deeper, line) = (indent_of(line) > self.indent, line.trim());
        let Some(key) = &self.key else { return false };
        let is_open = |open, close| self.written.starts_with(open) && !self.written.contains(close);
        match self.written.chars().next() {
            _ if self.is_block_text() => is_deeper || line.is_empty(),
            _ if is_open('[', ']') || is_open('{', '}') => is_deeper || !line.contains(':'),
            None | Some('#' | '\n') => {
                let is_list = line.starts_with("- ") || line.starts_with('[') || self.written.contains("\n  [");
                is_list && (is_deeper || line.starts_with(['-', ']'])) || is_deeper && may_hold_map(key)
            }
            _ => false,
        }
    }

    fn is_wrapped_onto(&self, line: &str) -> bool {
        let is_free_text = ["description", "defaulttask", "verify"].iter().any(|name| self.is(name));
        let is_plain = !self.written.contains('\n') && !self.is_block_text() && !line.trim().starts_with("- ");
        is_free_text && is_plain && indent_of(line) > self.indent && is_wrapped_text(line)
    }

    fn read_yaml(&mut self) {
        if self.written.contains('\n') || self.written.starts_with(['[', '{']) {
            let yaml = format!("{}value: {}\n", " ".repeat(self.indent), self.written);
            self.parsed = serde_saphyr::from_str::<Value>(&yaml).ok().map(|mut field| field["value"].take());
        }
    }
}

/// Whether an indented line is more of the text above it. A key that was indented by mistake must not vanish there.
pub fn is_wrapped_text(line: &str) -> bool {
    let line = line.trim();
    let is_key = line
        .split_once(':')
        .is_some_and(|(key, rest)| !rest.starts_with("//") && (!key.trim().contains(' ') || slips::may_limit(key)));
    !(is_key || slips::starts_with_a_limit(line) || line.is_empty() || line.starts_with("# "))
}

fn indent_of(line: &str) -> usize {
    line.chars().take_while(|c| c.is_whitespace()).count()
}

struct Lines;

impl Engine for Lines {
    fn parse(matter: &str) -> gray_matter::Result<Pod> {
        Ok(Pod::Array(matter.lines().map(|line| Pod::String(line.to_owned())).collect()))
    }
}

fn unquoted(value: &str) -> &str {
    let inside = |(open, close): (char, char)| {
        value.strip_prefix(open)?.strip_suffix(close).filter(|inner: &&str| !inner.contains(close))
    };
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')].into_iter().find_map(inside).unwrap_or(value)
}

/// `None` without front matter between two `---` lines. Indented keys below a key are its map if `may_hold_map` says
/// so, and otherwise fields of their own.
pub fn parse(text: &str, may_hold_map: fn(&str) -> bool) -> Option<Document> {
    let text = text.trim_start_matches('\u{feff}');
    let lines = Matter::<Lines>::new().parse::<Vec<String>>(text.trim_start()).ok()?.data?;
    // gray_matter drops the blank lines around the opening `---`.
    let first_line = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).nth(1)?.1;
    let mut fields: Vec<Field> = Vec::new();
    for (line, number) in lines.iter().zip(first_line..) {
        match fields.last_mut() {
            Some(field) if field.is_wrapped_onto(line) => {
                field.written = format!("{} {}", field.written, line.trim()).trim_start().into();
            }
            Some(field) if field.goes_on_with(line, may_hold_map) => {
                field.written.extend(["\n", &" ".repeat(indent_of(line)), line.trim_start()]);
            }
            _ if line.trim().is_empty() || line.trim().starts_with('#') => {}
            _ => fields.push(Field::on_line(number, line)),
        }
    }
    fields.iter_mut().for_each(Field::read_yaml);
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
        let Document { fields, body } = parse(saved, |_| true).unwrap();
        assert_eq!(fields.iter().map(|field| field.line).collect::<Vec<_>>(), [4, 6, 7]);
        assert!(fields[0].is("defaulttask") && fields[2].key.is_none());
        assert_eq!((fields[0].word(), fields[1].text(), body.as_str()), ("fix", "Fix #12: a", "Body"));
    }

    #[test]
    fn a_value_may_go_on_as_in_yaml() {
        let only = |matter: &str| {
            let fields = parse(&format!("---\n{matter}\nlast: 1\n---\n"), |_| true).unwrap().fields;
            assert_eq!(fields.len(), 2, "{matter}");
            fields[0].clone()
        };
        for list in [
            "a, b",
            "[a, 'b']",
            "\n- a\n- b # why",
            "\n\t- a\n\n\t- b",
            "[\n  a,\n  b\n]",
            "\n  [\n    a,\n    b,\n  ]",
        ] {
            let field = only(&format!("tools: {list}"));
            assert_eq!(field.items(field.word()), ["a", "b"], "{list}");
        }
        assert_eq!(only("about: >-\n  Fix #12:\n  it").text(), "Fix #12: it");
        assert_eq!(only("about: |\n  one\n\n  # two").text(), "one\n\n# two");
        for wrapped in ["Fix #12,\n  such as: it", "\n  Fix #12,\n  such as: it", "\"Fix #12,\n  such as: it\""] {
            assert_eq!(only(&format!("description: {wrapped}")).text(), "Fix #12, such as: it");
        }
        assert_eq!(only("verify: npm ci &&\n  timeout 60 npm test").text(), "npm ci && timeout 60 npm test");
        for limit in ["permission: readonly", "permission = readonly", "tools Read, Grep", "readonly"] {
            let indented = parse(&format!("---\ndescription: Fix it\n  {limit}\n---\n"), |_| false).unwrap();
            assert_eq!(indented.fields.len(), 2, "{limit}");
        }
        assert_eq!(only("about: [draft] Fix it").text(), "[draft] Fix it");
        assert_eq!(only("tools:\n  write: false").map().unwrap()["write"], false);
    }

    #[test]
    fn unclosed_front_matter_is_none() {
        assert_eq!(["---\nname: fix\nBody", "Body", ""].map(|text| parse(text, |_| true)), [None, None, None]);
    }
}
