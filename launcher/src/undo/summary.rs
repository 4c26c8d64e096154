//! The few lines with which a supervised run ends.

use std::collections::{BTreeMap, HashSet};

use crate::sweep::{Findings, counted};
use crate::terminal;

/// Says what changed, if anything but scratch did, and how to review and undo the violations.
pub fn print(findings: &Findings, session: &str) {
    let mut counts = BTreeMap::new();
    for change in findings.changes.iter().filter(|change| !change.scratch) {
        *counts.entry(change.kind).or_insert(0) += 1;
    }
    if !counts.is_empty() {
        let kinds: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let paths = counted(counts.values().sum(), "path");
        terminal::say(format_args!("session {session} changed {paths}: {}", kinds.join(", ")));
    }
    // A write that was put back, or a lost commit, leaves no file to show or restore.
    let changed: HashSet<_> = findings.changes.iter().map(|change| &change.path).collect();
    if findings.violations.iter().any(|violation| changed.contains(&violation.path)) {
        terminal::detail(format_args!("review: agent-shim diff {session} --violations"));
        terminal::detail(format_args!("undo:   agent-shim undo {session} --violations"));
    }
}
