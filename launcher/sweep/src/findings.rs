//! What a sweep found. A path in the worktree is relative to it, and any other is absolute.

use std::path::{Path, PathBuf};

use agent_shim_fs::{disk, paths};
use agent_shim_policy::{Author, Reason};
use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprint;
use crate::node::ChangeKind;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub changes: Vec<Change>,
    pub violations: Vec<Violation>,
    /// No violations, but like a governing one each stops later launches until it is acknowledged.
    pub awaiting_ack: Vec<Violation>,
    /// Why a change could have gone unseen.
    pub incomplete: Vec<String>,
    /// Lines for the operator that do not bear on the verdict.
    pub notices: Vec<String>,
    pub git: GitSummary,
    /// The store has the record for `diff` and `undo`, so the snapshot is no longer needed.
    pub is_recorded: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "paths::as_bytes")]
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub scratch: bool,
    pub author: Author,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Violation {
    #[serde(with = "paths::as_bytes")]
    pub path: PathBuf,
    pub rule: Reason,
    /// What it was at launch, if it changes how agents or git are governed.
    pub was: Option<Fingerprint>,
    pub author: Author,
    /// What broke the rule is the change to the file at that path, and not, say, a commit of it.
    pub is_change: bool,
    /// What became of the file.
    pub kind: Option<ChangeKind>,
}

/// Where the session's own repository went, as the report has it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GitSummary {
    /// The commit that was checked out.
    pub head: Option<Ends>,
    pub refs: Vec<RefMove>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ends {
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RefMove {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The session cannot have made it.
    pub foreign: bool,
}

impl Findings {
    pub fn incomplete(reason: String) -> Self {
        Self { incomplete: vec![reason], ..Self::default() }
    }
}

impl Violation {
    pub fn new(path: impl Into<PathBuf>, rule: Reason, was: Option<Fingerprint>) -> Self {
        Self { path: path.into(), rule, was, author: Author::Unknown, is_change: false, kind: None }
    }

    /// The rule, and what became of the file.
    pub fn reason(&self) -> String {
        format!("{}{}", self.rule, self.kind.map(|kind| format!("; {kind}")).unwrap_or_default())
    }
}

/// A path as users see it.
pub fn shown<'p>(worktree: &[u8], path: &'p [u8]) -> &'p Path {
    // A session that starts in `/` has no worktree to speak of.
    let within = disk::beneath(worktree, path).filter(|_| worktree != b"/");
    disk::as_path(within.map_or(path, |rest| if rest.is_empty() { b"." } else { rest }))
}
