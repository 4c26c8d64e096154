//! JSON and TOML. A key leads through tables to a value that is none.

use std::path::Path;

use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::Entries;
use crate::settings;

pub fn entries(extension: &str, text: &[u8]) -> Option<Entries> {
    let (mut entries, mut pending) = (Entries::new(), vec![(Vec::new(), parse(extension, text)?)]);
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Object(table) => {
                pending.extend(table.into_iter().map(|(name, value)| ([&key[..], &[name]].concat(), value)));
            }
            Value::Null => {}
            value => _ = entries.insert(key, value),
        }
    }
    Some(entries)
}

fn parse(extension: &str, text: &[u8]) -> Option<Value> {
    let name = Path::new("settings").with_extension(extension);
    if text.is_empty() { Some(json!({})) } else { settings::parse(&name, text).filter(Value::is_object) }
}

pub fn edit_json(text: &[u8], edits: &[(&[String], Value)]) -> Option<Vec<u8>> {
    let mut root = parse("json", text)?;
    edits.iter().try_for_each(|(key, value)| set_in_json(&mut root, key, value))?;
    Some(format!("{root:#}\n").into())
}

fn set_in_json(table: &mut Value, key: &[String], value: &Value) -> Option<()> {
    let (table, (name, rest)) = (table.as_object_mut()?, key.split_first()?);
    let slot = table.entry(name).or_insert(json!({}));
    if rest.is_empty() {
        value.clone_into(slot);
    } else {
        set_in_json(slot, rest, value)?;
    }
    if settings::is_empty(slot) {
        table.remove(name);
    }
    Some(())
}

pub fn edit_toml(text: &[u8], edits: &[(&[String], Value)]) -> Option<Vec<u8>> {
    let mut root: DocumentMut = str::from_utf8(text).ok()?.parse().ok()?;
    edits.iter().try_for_each(|(key, value)| set_in_toml(root.as_table_mut(), key, value))?;
    Some(root.to_string().into())
}

fn set_in_toml(table: &mut dyn TableLike, key: &[String], value: &Value) -> Option<()> {
    let (name, rest) = key.split_first()?;
    let mut unwritten = Table::new();
    unwritten.set_implicit(true);
    let slot = table.entry(name).or_insert(Item::Table(unwritten));
    if !rest.is_empty() {
        set_in_toml(slot.as_table_like_mut()?, rest, value)?;
    } else if !value.is_null() {
        let mut new: toml_edit::Value = toml::Value::try_from(value).ok()?.to_string().parse().ok()?;
        *new.decor_mut() = slot.as_value().map(|old| old.decor().clone()).unwrap_or_default();
        *slot = Item::Value(new);
    }
    if rest.is_empty() && value.is_null() || slot.as_table_like().is_some_and(TableLike::is_empty) {
        table.remove(name);
    }
    Some(())
}
