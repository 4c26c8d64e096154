//! The policy entries that make up one grant.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use agent_shim_policy::{Grant, Permissions};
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

    /// Gives a token that is granted again what these entries have and it does not name.
    pub fn complete(&self, grant: &mut Grant) {
        // The logins of one grant all have the same limits.
        let Some(saved) = self.credentials.values().next() else { return };
        let keep = |key: &str, list: &mut Vec<String>| {
            if list.is_empty() {
                list.extend(saved.get(key).into_iter().flatten().cloned());
            }
        };
        let Permissions { methods, paths, push, delete } = match grant {
            Grant::Gh(permissions) | Grant::Registry(permissions) => permissions,
            Grant::Token { hosts, from, permissions, .. } => {
                keep("hosts", hosts);
                let command = || shlex::try_join(saved.get("from")?.iter().map(String::as_str)).ok();
                *from = from.take().or_else(command);
                permissions
            }
            _ => return,
        };
        for (key, list) in [("methods", methods), ("paths", paths), ("push", push), ("delete", delete)] {
            keep(key, list);
        }
    }

    /// What its tokens may do, with the defaults spelt out.
    pub fn token_summary(&self) -> Option<String> {
        let saved = self.credentials.values().next()?;
        let list = |key: &str, default: &str| saved.get(key).map_or(default.into(), |it| it.join(", "));
        let (methods, push) = match (saved.get("methods"), saved.contains_key("push")) {
            (_, true) => ("reads, and writes to pull requests and issues but no merge", ""),
            (Some(methods), _) if !methods.iter().any(|it| it.eq_ignore_ascii_case("POST")) => ("", "none"),
            _ => ("all", "all"),
        };
        let hosts =
            BTreeSet::from_iter(self.credentials.values().flat_map(|it| it.get("hosts")).flatten().cloned());
        let is_write = |method: &String| !["GET", "HEAD"].iter().any(|it| it.eq_ignore_ascii_case(method));
        let gets_round =
            saved.contains_key("push") && saved.get("methods").is_some_and(|it| it.iter().any(is_write));
        let gap =
            if gets_round { " (with git; these methods let the API merge and move any branch)" } else { "" };
        Some(format!(
            "at {}; methods: {}; paths: {}; push: {}{gap}; delete: {}",
            Vec::from_iter(hosts).join(", "),
            list("methods", methods),
            list("paths", "all"),
            list("push", push),
            list("delete", "none")
        ))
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
