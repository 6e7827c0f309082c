//! Front matter of one `key: value` a line. It is not YAML, so free text needs no quoting.

use std::collections::BTreeMap;

use gray_matter::engine::Engine;
use gray_matter::{Matter, Pod};

#[derive(Debug, PartialEq)]
pub struct Document {
    /// By lower-case key.
    pub fields: BTreeMap<String, String>,
    pub body: String,
}

struct KeyValueLines;

impl Engine for KeyValueLines {
    fn parse(matter: &str) -> gray_matter::Result<Pod> {
        let lines = matter.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let fields = lines.map(|line| match line.split_once(':') {
            Some((key, value)) => Ok((key.trim().to_lowercase(), Pod::String(unquoted(value.trim()).to_owned()))),
            None => Err(gray_matter::Error::deserialize_error(&format!("{line:?} is not `key: value`"))),
        });
        Ok(Pod::Hash(fields.collect::<Result<_, _>>()?))
    }
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inner: &&str| !inner.contains(quote));
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

pub fn parse(text: &str) -> Result<Document, String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let parsed = Matter::<KeyValueLines>::new().parse(text).map_err(|error| error.to_string())?;
    let fields = parsed.data.ok_or("it needs front matter between two `---` lines")?;
    Ok(Document { fields, body: parsed.content.trim().to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = parse("---\nname: fix\ndescription: Fix #12: the login\n---\nBody\n").unwrap();
        assert_eq!(clean.fields["description"], "Fix #12: the login");
        let saved = "\u{feff}\r\n---\r\nName: \"fix\"\r\n# why\r\ndescription:  Fix #12: the login \r\n---\r\n\r\nBody";
        assert_eq!(parse(saved).unwrap(), clean);
    }

    #[test]
    fn broken_front_matter_is_an_error() {
        assert!(parse("---\nname: fix\nBody").unwrap_err().contains("`---`"));
        assert!(parse("---\nname fix\n---\nBody").unwrap_err().contains("name fix"));
    }
}
