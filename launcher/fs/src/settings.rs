//! Reading the agents' configuration, JSON or TOML, as plain values.
//!
//! A file that is missing or malformed reads as null: the agent reports that better than we can.

use std::borrow::Cow;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::links::real;

/// Claude's main file grows to many megabytes.
const MAX_BYTES: u64 = 256 << 20;

/// `None` for a link, too.
pub fn content_of(path: &Path) -> Option<Vec<u8>> {
    crate::files::read_untrusted(path, MAX_BYTES)
}

/// Reads a file of the operator's, which may be a link into their dotfiles.
pub fn read_own(path: &Path) -> Value {
    content_of(&real(path)).and_then(|content| parse(path, &content)).unwrap_or_default()
}

/// Takes what the agents take.
pub fn parse(name: &Path, content: &[u8]) -> Option<Value> {
    match is_toml(name) {
        true => toml::from_str(&text_of(name, content)).ok(),
        false if takes_comments(name) => {
            let mut text = decoded(content).into_owned();
            json_strip_comments::strip(&mut text).ok().and_then(|()| parse_json(text.as_bytes()).ok())
        }
        false => parse_json(content).ok(),
    }
}

/// JSON as JavaScript reads it.
pub fn parse_json<T: DeserializeOwned>(content: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(content).or_else(|_| serde_json::from_str(&mended(&decoded(content))))
}

/// A file's text, line for line, with nothing left that the agent takes and a strict parser does not.
pub fn text_of<'c>(name: &Path, content: &'c [u8]) -> Cow<'c, str> {
    if is_toml(name) { decoded(content) } else { mended(&decoded(content)).into() }
}

fn takes_comments(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "jsonc")
        || ["opencode.json", "opencode/config.json", "models.json"].iter().any(|end| name.ends_with(end))
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "toml")
}

fn decoded(content: &[u8]) -> Cow<'_, str> {
    let Some(wide) = content.strip_prefix(b"\xff\xfe") else {
        return String::from_utf8_lossy(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content));
    };
    let units: Vec<_> = wide.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair)).collect();
    String::from_utf16_lossy(&units).into()
}

/// Replaces halves of surrogate pairs, and numbers that are too large.
fn mended(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest, mut in_string) = (String::with_capacity(json.len()), json, false);
    while let Some(at) = rest.find(|it: char| matches!(it, '"' | '\\') || !in_string && it.is_ascii_digit()) {
        mended += &rest[..at];
        rest = &rest[at..];
        let (length, instead) = match (rest.as_bytes()[0], unit(rest)) {
            (b'"', _) => (1, None),
            (b'\\', Some(0xd800..0xdc00)) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, None),
            (b'\\', Some(0xd800..0xe000)) => (6, Some("\\ufffd")),
            (b'\\', _) => (rest.ceil_char_boundary(2), None),
            _ => {
                let end =
                    rest.find(|it: char| !it.is_ascii_digit() && !".eE+-".contains(it)).unwrap_or(rest.len());
                (end, rest[..end].parse().is_ok_and(f64::is_infinite).then_some("1e308"))
            }
        };
        in_string ^= rest.starts_with('"');
        mended += instead.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    mended + rest
}

/// Lays `upper` over `lower`: tables merge, and anything else replaces.
pub fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (_, Value::Null) => {}
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (lower, upper) => *lower = upper,
    }
}

/// `value` without the keys at these JSON pointers, and without the tables that this leaves empty.
pub fn without(mut value: Value, pointers: &[impl AsRef<str>]) -> Value {
    for mut pointer in pointers.iter().map(AsRef::as_ref) {
        while let Some((parent, key)) = pointer.rsplit_once('/')
            && let Some(table) = value.pointer_mut(parent).and_then(Value::as_object_mut)
        {
            table.remove(key);
            if !table.is_empty() {
                break;
            }
            pointer = parent;
        }
    }
    value
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|table| table.is_empty())
}

pub fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_read_as_javascript_reads_it() {
        let read = |content: &[u8]| parse(Path::new("settings.json"), content);
        let odd = b"\xef\xbb\xbf{\"a\": 1, \"a\": \"caf\xe9 \\ud83d \\ud83d\\ude00 \\\\ud83d \\\" 1e999\", \"b\": -1e999}";
        assert_eq!(
            read(odd),
            Some(json!({"a": "caf\u{fffd} \u{fffd} \u{1f600} \\ud83d \" 1e999", "b": -1e308}))
        );
        assert_eq!(read(b"\xff\xfe[\x007\x00]\x00"), Some(json!([7])));
        assert_eq!([&b"{\"a\": 1,}"[..], b"\"\\", b"// no\n{}"].map(read), [None, None, None]);
    }

    #[test]
    fn a_table_goes_with_its_last_key() {
        let value = json!({"a": {"b": 1}, "c": {"d": 1, "e": 2}});
        assert_eq!(without(value, &["/a/b", "/c/d", "/x/y"]), json!({"c": {"e": 2}}));
    }
}
