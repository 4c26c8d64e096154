//! The few lines with which a supervised run ends.

use std::collections::{BTreeMap, HashSet};

use agent_shim_policy::Author;
use agent_shim_sweep::Findings;
use agent_shim_sys::terminal::{counted, detail, say};
use agent_shim_trail::Event;

const MAX_SHOWN: usize = 10;

/// Says what changed, if anything but scratch did, and how to review and undo the violations.
pub fn of_changes(findings: &Findings, session: &str) {
    let mut counts = BTreeMap::new();
    let listed = findings.changes.iter().filter(|change| !change.scratch);
    let (theirs, ours): (Vec<_>, Vec<_>) = listed.partition(|change| change.author == Author::Foreign);
    for change in ours {
        *counts.entry(change.kind).or_insert(0) += 1;
    }
    if !counts.is_empty() {
        let kinds: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let paths = counted(counts.values().sum(), "path");
        say(format_args!("session {session} changed {paths}: {}", kinds.join(", ")));
    }
    if !theirs.is_empty() {
        say(format_args!("{} changed meanwhile, not by session {session}:", counted(theirs.len(), "path")));
        theirs
            .iter()
            .take(MAX_SHOWN)
            .for_each(|it| detail(format_args!("{} ({})", it.path.display(), it.kind)));
    }
    // A write that was put back, or a lost commit, leaves no file to show or restore.
    let changed: HashSet<_> = findings.changes.iter().map(|change| &change.path).collect();
    if findings.violations.iter().any(|violation| changed.contains(&violation.path)) {
        detail(format_args!("review: agent-shim diff {session} --violations"));
        detail(format_args!("undo:   agent-shim undo {session} --violations"));
    }
}

pub fn of_refused_hosts(denials: &[Event], idle_hosts: &[String], session: &str) {
    let line = |event: &Event| match event {
        Event::HostDenied { host, rule, .. } if !idle_hosts.contains(host) => Some(format!("{host}: {rule}")),
        _ => None,
    };
    let lines: Vec<_> = denials.iter().filter_map(line).collect();
    if !lines.is_empty() {
        say(format_args!("{} refused in session {session}:", counted(lines.len(), "host")));
        lines.iter().take(MAX_SHOWN).for_each(detail);
    }
    if lines.len() > MAX_SHOWN {
        detail(format_args!("and {} more; `agent-shim log {session}` lists them", lines.len() - MAX_SHOWN));
    }
}
