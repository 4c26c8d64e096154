//! The changes between two versions of a settings file, key by key, and making them in a third.

mod git;
mod tree;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

type Entries = BTreeMap<Vec<String>, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Git,
    Json,
    Toml,
    /// Each line is a key.
    Lines,
    /// It has no keys.
    Whole,
}

/// A value is null where the key is not set.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub key: Vec<String>,
    pub before: Value,
    pub after: Value,
}

impl Format {
    /// `None` if either text cannot be read so.
    pub fn changes(self, before: &[u8], after: &[u8]) -> Option<Vec<Change>> {
        let (before, after) = (self.entries(before)?, self.entries(after)?);
        let change = |key: &Vec<String>| {
            let [before, after] = [&before, &after].map(|side| side.get(key).cloned().unwrap_or_default());
            (before != after).then(|| Change { key: key.clone(), before, after })
        };
        Some(
            before
                .keys()
                .chain(after.keys())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .filter_map(change)
                .collect(),
        )
    }

    /// All else in `text` stays, comments too. `None` unless the result reads back as meant.
    pub fn apply(self, text: &[u8], changes: &[Change]) -> Option<Vec<u8>> {
        let (mut meant, mut edits) = (self.entries(text)?, Vec::new());
        for change in changes {
            let current = meant.remove(&change.key).unwrap_or_default();
            let value = if self == Self::Git { change.after.clone() } else { change.made_in(&current) };
            meant.extend((!value.is_null()).then(|| (change.key.clone(), value.clone())));
            edits.extend((value != current).then_some((&change.key[..], value)));
        }
        // A table may take the place of a value, or the reverse.
        edits.sort_by_key(|(_, value)| !value.is_null());
        let edited = match self {
            _ if edits.is_empty() => text.to_vec(),
            Self::Git => git::edit(text, &edits)?,
            Self::Json => tree::edit_json(text, &edits)?,
            Self::Toml => tree::edit_toml(text, &edits)?,
            Self::Lines | Self::Whole => edit_lines(str::from_utf8(text).ok()?, &edits),
        };
        (self.entries(&edited)? == meant).then_some(edited)
    }

    fn entries(self, text: &[u8]) -> Option<Entries> {
        match self {
            Self::Git => git::entries(text),
            Self::Json => tree::entries("json", text),
            Self::Toml => tree::entries("toml", text),
            Self::Lines => {
                let lines = str::from_utf8(text).ok()?.lines().filter(|line| !line.trim().is_empty());
                Some(lines.map(|line| (vec![line.into()], true.into())).collect())
            }
            Self::Whole => None,
        }
    }
}

impl Change {
    /// A list keeps what others have added to it.
    fn made_in(&self, current: &Value) -> Value {
        let list = |value: &Value| value.as_array().cloned().or(value.is_null().then(Vec::new));
        match (list(&self.before), list(&self.after), current.as_array()) {
            (Some(before), Some(after), Some(items)) if *current != self.before => {
                let kept = items.iter().filter(|item| after.contains(item) || !before.contains(item));
                kept.chain(after.iter().filter(|item| !before.contains(item) && !items.contains(item)))
                    .cloned()
                    .collect()
            }
            _ => self.after.clone(),
        }
    }

    pub fn reversed(&self) -> Self {
        Self { key: self.key.clone(), before: self.after.clone(), after: self.before.clone() }
    }

    /// Whether its key is, or lies beneath, one of these JSON pointers.
    pub fn is_among(&self, pointers: &[String]) -> bool {
        pointers.iter().any(|pointer| {
            self.key.starts_with(&pointer.split('/').skip(1).map(Into::into).collect::<Vec<_>>())
        })
    }
}

fn edit_lines(text: &str, edits: &[(&[String], Value)]) -> Vec<u8> {
    let kept = text.lines().filter(|line| !edits.iter().any(|(key, _)| key[0] == *line));
    let added = edits.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| &*key[0]);
    kept.chain(added).flat_map(|line| [line, "\n"]).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(format: Format, [before, after, other]: [&str; 3]) -> String {
        let changes = format.changes(before.as_bytes(), after.as_bytes()).unwrap();
        String::from_utf8(format.apply(other.as_bytes(), &changes).unwrap()).unwrap()
    }

    #[test]
    fn gits_config_keeps_its_comments_and_loses_emptied_sections() {
        let before = "[branch \"a.b\"]\n\tremote = origin\n";
        let after = "[Branch \"c\"]\n\tRemote = \"x\\n[core] # ;\"\n[core]\n\tbare\n";
        let text = merged(Format::Git, [before, after, &format!("# mine\n[user]\n\tname = A\n{before}")]);
        assert_eq!(
            text,
            "# mine\n[user]\n\tname = A\n[branch \"c\"]\n\tremote = \"x\\n[core] # ;\"\n[core]\n\tbare = true\n"
        );
    }

    #[test]
    fn toml_keeps_its_comments_and_a_list_what_others_added() {
        let toml =
            merged(Format::Toml, ["a = 1", "a = 2\nb.'c.d'.e = [3]", "# mine\na = 1 # why\n[t]\nx = 1\n"]);
        assert_eq!(toml, "# mine\na = 2 # why\n[t]\nx = 1\n\n[b.\"c.d\"]\ne = [3]\n");
        let json = merged(
            Format::Json,
            [r#"{"l": [1], "t": {"a": 1}}"#, r#"{"l": [2]}"#, r#"{"l": [1, 3], "t": {"a": 1}}"#],
        );
        assert_eq!(json.replace([' ', '\n'], ""), r#"{"l":[3,2]}"#);
        assert_eq!(merged(Format::Lines, ["a\n", "b\n", "a\nc"]), "c\nb\n");
    }
}
