//! Tolerant, cheap reading of JSON lines: borrow what is needed and skip the rest.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::run::limits::TRANSCRIPT_TOOL_OUTPUT_CHARS;
use crate::run::{ToolCall, text};

/// A string that is borrowed from the line unless it has escapes.
#[derive(Default, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::ops::Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<Str<'_>> for String {
    fn from(text: Str) -> Self {
        text.0.into_owned()
    }
}

/// Replaces invalid UTF-8 and lone surrogate escapes, which JavaScript writes after cutting an emoji in half.
pub fn repaired(bytes: &[u8]) -> Cow<'_, str> {
    // Much faster than the lossy conversion when there is nothing to replace.
    let mut line = std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    let unit = |line: &str, at: usize| u16::from_str_radix(line.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut from = 0;
    while let Some(found) = line.as_bytes().get(from..).and_then(|rest| UNICODE_ESCAPE.find(rest)) {
        let at = from + found;
        from = at + 2;
        let is_escaped = line.as_bytes()[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        match unit(&line, at).filter(|_| !is_escaped) {
            Some(0xd800..=0xdbff) if matches!(unit(&line, at + 6), Some(0xdc00..=0xdfff)) => from = at + 12,
            Some(0xd800..=0xdfff) => line.to_mut().replace_range(at + 2..at + 6, "fffd"),
            _ => {}
        }
    }
    line
}

static UNICODE_ESCAPE: std::sync::LazyLock<memchr::memmem::Finder> =
    std::sync::LazyLock::new(|| memchr::memmem::Finder::new("\\u"));

/// The `type` of a line. It nearly always comes first, which saves a pass over the line.
pub fn type_of(line: &str) -> serde_json::Result<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Typed<'a> {
        #[serde(borrow, default)]
        r#type: Str<'a>,
    }
    match line.strip_prefix(r#"{"type":""#).and_then(|rest| rest.split_once('"')) {
        Some((name, _)) => Ok(Cow::Borrowed(name)),
        None => serde_json::from_str(line).map(|typed: Typed| typed.r#type.0),
    }
}

/// A list, in a field that may hold a plain string instead, which reads as an empty list. Unlike an untagged enum,
/// this takes one pass and can borrow.
pub fn list_or_text<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list or a string")
        }

        fn visit_str<E>(self, _: &str) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }
    deserializer.deserialize_any(List(PhantomData))
}

/// The start of a string, or of the first text block in a list, without decoding the rest.
pub fn preview(raw: Option<&RawValue>) -> String {
    #[derive(Deserialize)]
    struct Block<'a> {
        #[serde(borrow)]
        text: Option<&'a RawValue>,
    }
    const LONGEST_ESCAPE_BYTES: usize = 12;
    let json = raw.map_or("", RawValue::get);
    if json.starts_with('[') {
        let blocks: Vec<Block> = serde_json::from_str(json).unwrap_or_default();
        return preview(blocks.iter().find_map(|block| block.text.filter(|text| text.get().starts_with('"'))));
    }
    let start = text::head(json, TRANSCRIPT_TOOL_OUTPUT_CHARS);
    if start.len() == json.len() {
        return serde_json::from_str(json).unwrap_or_default();
    }
    let closed_at = |end| serde_json::from_str(&format!("{}…\"", start.get(..end)?)).ok();
    (start.len() - LONGEST_ESCAPE_BYTES..=start.len()).rev().find_map(closed_at).unwrap_or_default()
}

/// Describes a tool call by its most informative argument.
pub fn tool_call(name: String, arguments: Option<&RawValue>) -> ToolCall {
    const TARGET_KEYS: [&str; 10] =
        ["command", "cmd", "pattern", "file_path", "filePath", "notebook_path", "path", "url", "query", "description"];
    const PATHS: [&str; 4] = ["file_path", "filePath", "notebook_path", "path"];
    const WRITERS: [&str; 7] =
        ["write", "edit", "multiedit", "notebookedit", "create_file", "edit_file", "delete_file"];
    let fields: std::collections::BTreeMap<Cow<str>, &RawValue> =
        arguments.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let target = preview(TARGET_KEYS.iter().chain(&["code"]).find_map(|key| fields.get(*key).copied()));
    let writes = WRITERS.iter().any(|writer| name.eq_ignore_ascii_case(writer));
    let paths = PATHS.iter().filter(|_| writes).filter_map(|key| serde_json::from_str(fields.get(*key)?.get()).ok());
    ToolCall { files: paths.collect(), name, target }
}

pub fn tool_call_in(name: &str, arguments: &Value) -> ToolCall {
    tool_call(name.to_owned(), serde_json::value::to_raw_value(arguments).ok().as_deref())
}

/// The string, or an empty one for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The whole number, or zero for any other value.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// The items of a list, or none for any other value.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// As much of a tool's output as a transcript keeps.
pub fn shortened(output: &str) -> String {
    let start = text::head(output, TRANSCRIPT_TOOL_OUTPUT_CHARS);
    if start.len() < output.len() { format!("{start}…") } else { start.to_owned() }
}

/// Every text in a value, at any depth.
pub fn strings(input: &Value) -> Vec<&str> {
    match input {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_broken_is_repaired() {
        let read = |json: &[u8]| serde_json::from_str::<String>(&repaired(json)).unwrap();
        assert_eq!(read(br#""a\ud83d b \udca5 \ud83d\udca5 \\ud83d \\\ud83d""#), "a� b � 💥 \\ud83d \\�");
        assert_eq!(read(b"\"caf\xe9 \\u00e9\""), "caf� é");
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_preview_is_a_start_of_the_text(piece in "[a\"\\\\\n\u{1}é💥]{1,9}") {
            let whole = piece.repeat(3000);
            let raw = serde_json::value::to_raw_value(&serde_json::json!([{"type": "image"}, {"text": whole}])).unwrap();
            let shown = preview(Some(&raw));
            assert!(shown.len() > 300 && whole.starts_with(shown.strip_suffix('…').unwrap()));
        }

        #[test]
        fn repair_takes_any_bytes(text in r"(\\|u|d8|dc|3d|é|\+){0,20}") {
            assert_eq!(repaired(text.as_bytes()).len(), text.len());
        }
    }
}
