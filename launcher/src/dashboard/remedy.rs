//! For each refusal and violation, the line that would allow it.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::allow::pattern_of;
use crate::trail::{Logged, Session};

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
enum Remedy {
    /// `to` is `policy`, for the operator's, or `scope`, for the manifest.
    Add { line: String, to: &'static str },
    /// Only a path that exists can be granted.
    CreateAndAdd { line: String },
    /// Nothing in the operator's policy takes back what a worktree's adds, so an entry goes where it stands.
    Remove { line: String, from: String },
}

/// Gives the event a field `remedy`, if a line would allow what it records.
pub fn add_to(event: &mut Logged, session: &Session) {
    if let Some(remedy) = remedy(event, session) {
        event.detail.insert("remedy".into(), json!(remedy));
    }
}

fn remedy(event: &Logged, session: &Session) -> Option<Remedy> {
    let (rule, path) = (event.text("rule"), event.text("path"));
    let add = |key: &str, entry: &str| Some(Remedy::Add { line: line(key, entry), to: "policy" });
    match event.event.as_str() {
        "host-denied" => add("network.allow", event.detail.get("allow")?.as_str()?),
        "socket-denied" if path.starts_with('/') => add("filesystem.sockets", &literal(path)?),
        "command-denied" if event.text("door") == "shim" => {
            add(&format!("agents.{}.may_start", session.agent), event.text("command"))
        }
        _ if rule.starts_with(agent_shim_policy::Scope::BREACH) => {
            Some(Remedy::Add { line: line("write", &literal(path)?), to: "scope" })
        }
        _ if rule.starts_with(crate::plan::UNGRANTED) => {
            // The folder of a missing file may be all of HOME, so the advice stays with the file.
            let line = line("filesystem.writable", &literal(path)?);
            let exists = Path::new(path).exists();
            Some(if exists { Remedy::Add { line, to: "policy" } } else { Remedy::CreateAndAdd { line } })
        }
        // A hidden folder holds more than the file that was asked for.
        "read-denied" if path.starts_with('/') && rule.contains("\" (baseline:") => {
            add("filesystem.secret", &format!("!{}", literal(path)?))
        }
        _ => take_back(rule),
    }
}

/// `rule` is an entry's origin, as in `denied_commands: "sudo" (baseline:75)`.
fn take_back(rule: &str) -> Option<Remedy> {
    let (key, rest) = rule.split_once(": \"")?;
    let (entry, place) = rest.strip_suffix(')')?.rsplit_once("\" (")?;
    Some(match place.split(':').next() {
        Some("baseline") => Remedy::Add { line: line(key, &format!("!{entry}")), to: "policy" },
        _ => Remedy::Remove { line: line(key, entry), from: place.into() },
    })
}

/// One line of YAML, such as `network: {allow: ["example.com:443"]}`. A JSON string is a YAML string.
fn line(key: &str, entry: &str) -> String {
    let mut keys = key.rsplit('.');
    let list = format!("{}: [{}]", keys.next().unwrap_or_default(), Value::from(entry));
    keys.fold(list, |inner, key| format!("{key}: {{{inner}}}"))
}

/// A pattern that matches only this path from the root, so that an agent's file name cannot widen the advice.
fn literal(path: &str) -> Option<String> {
    pattern_of(&Path::new("/").join(path)).ok()
}
