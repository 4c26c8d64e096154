//! The policy entries that make up one grant.

use std::collections::BTreeMap;
use std::path::Path;

use agent_shim_policy::Permissions;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Lists by section and key, as in a policy.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GrantEntries {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    denied_commands: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    credentials: BTreeMap<String, Lists>,
    #[serde(flatten)]
    sections: BTreeMap<String, Lists>,
}

type Lists = BTreeMap<String, Vec<String>>;

impl GrantEntries {
    pub fn add(&mut self, section: &str, key: &str, entry: impl Into<String>) {
        let (list, entry) =
            (self.sections.entry(section.into()).or_default().entry(key.into()).or_default(), entry.into());
        if !list.contains(&entry) {
            list.push(entry);
        }
    }

    /// Makes a secret readable and keeps it from being changed.
    pub fn reveal(&mut self, pattern: &str) {
        self.add("filesystem", "secret", format!("!{pattern}"));
        self.add("filesystem", "protected", pattern);
    }

    pub fn keep_variable(&mut self, name: &str) {
        self.add("environment", "remove", format!("!{name}"));
    }

    pub fn allow_host(&mut self, host: impl Into<String>) {
        self.add("network", "allow", host);
    }

    pub fn allow_socket(&mut self, pattern: impl Into<String>) {
        self.add("filesystem", "sockets", pattern);
    }

    pub fn allow_command(&mut self, line: &str) {
        self.denied_commands.push(format!("!{line}"));
    }

    pub fn credential(&mut self, name: &str) -> &mut Lists {
        self.credentials.entry(name.into()).or_default()
    }

    pub fn add_credential(&mut self, name: &str, hosts: &[String], permissions: &Permissions) {
        let Permissions { methods, paths, push, delete } = permissions;
        for (key, entries) in
            [("hosts", hosts), ("methods", methods), ("paths", paths), ("push", push), ("delete", delete)]
        {
            for entry in entries {
                let list = self.credential(name).entry(key.into()).or_default();
                list.extend((!list.contains(entry)).then(|| entry.clone()));
            }
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let credentials = self.credentials.iter().map(|(name, lists)| (format!("credentials.{name}"), lists));
        let sections = self.sections.iter().map(|(section, lists)| (section.clone(), lists));
        let lists = credentials.chain(sections).flat_map(|(section, lists)| {
            lists.iter().map(move |(key, list)| format!("{section}.{key}: {}", list.join(", ")))
        });
        lists.chain(self.denied_commands.iter().map(|entry| format!("denied_commands: {entry}")))
    }
}

/// The pattern that matches this absolute path and no other.
pub fn pattern_of(path: &Path) -> Result<String> {
    // A policy's entries are trimmed.
    let is_plain = |text: &&str| !text.contains(char::is_control) && !text.ends_with(char::is_whitespace);
    let text = path.to_str().filter(is_plain).with_context(|| {
        format!("a policy cannot hold the name {path:?}; rename it, or grant the folder above it")
    })?;
    let mut pattern = String::new();
    for character in text.chars() {
        if matches!(character, '*' | '?' | '[' | '\\' | '$') || character == '{' && text.contains(',') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    Ok(pattern)
}
