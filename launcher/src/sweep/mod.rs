//! The snapshot before a session and the sweep after it: what changed, judged against policy and scope.
//!
//! Both passes are the same walk ([`walk`]), which gives each name a place ([`frame`]). The files
//! whose metadata does not prove them unchanged are then hashed ([`contents`]). The sweep compares
//! the two trees ([`compare`]), judges the differences ([`judge`]) and leaves a [`record`].

mod author;
mod clock;
mod compare;
mod contents;
pub mod disk;
pub mod fingerprint;
mod format;
mod frame;
mod git;
mod guarded;
pub mod hashing;
mod judge;
mod launch;
pub mod look;
pub mod need;
pub mod node;
pub mod observed;
pub mod place;
pub mod pool;
pub mod progress;
pub mod record;
mod rules;
mod saved;
mod snapshot;
pub mod store;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

use std::path::{Path, PathBuf};

use agent_shim_policy::{Policy, Scope};
use serde::{Deserialize, Serialize};

use crate::git::Repo;
pub use author::Author;
pub use fingerprint::Fingerprint;
pub use guarded::Guarded;
pub use launch::before;
pub use node::ChangeKind;
pub use snapshot::Snapshot;

/// How much is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    Whole,
    /// Of the worktree, only protected and secret paths and git's control files.
    Governing,
    /// Nothing of the worktree.
    Outside,
}

/// What a session stands on.
pub struct Ground<'a> {
    pub policy: &'a Policy,
    pub scope: Option<&'a Scope>,
    /// Its paths hold no links.
    pub repo: &'a Repo,
    pub depth: Depth,
    /// Governing files and folders outside the worktree, whether or not they exist.
    /// A link is recorded as a link, so name its target too if that matters.
    pub outside: &'a [PathBuf],
    /// The agents' own settings, which a link can put inside a worktree.
    pub global: &'a [PathBuf],
    pub state: &'a Path,
    pub session: &'a str,
}

impl Ground<'_> {
    /// The git folder and the common one, if a repository is to be recorded.
    fn git_dirs(&self) -> Option<(&[u8], &[u8])> {
        let dirs = (disk::bytes(self.repo.git_dir.as_ref()?), disk::bytes(self.repo.common_dir.as_ref()?));
        (self.depth != Depth::Outside).then_some(dirs)
    }
}

/// What a sweep found. A path in the worktree is relative to it, and any other is absolute.
#[derive(Debug, Default)]
pub struct Findings {
    pub changes: Vec<Change>,
    pub violations: Vec<Violation>,
    /// No violations, but like a governing one each stops later launches until it is acknowledged.
    pub awaiting_ack: Vec<Violation>,
    /// Why a change could have gone unseen.
    pub incomplete: Vec<String>,
    /// Lines for the operator that do not bear on the verdict.
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub struct Change {
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub scratch: bool,
    pub author: Author,
}

#[derive(Debug)]
pub struct Violation {
    pub path: PathBuf,
    pub rule: String,
    /// What it was at launch, if it changes how agents or git are governed.
    pub was: Option<Fingerprint>,
    pub author: Author,
}

/// A path as users see it.
pub fn shown<'p>(worktree: &[u8], path: &'p [u8]) -> &'p Path {
    // A session that starts in `/` has no worktree to speak of.
    let within = disk::beneath(worktree, path).filter(|_| worktree != b"/");
    disk::as_path(within.map_or(path, |rest| if rest.is_empty() { b"." } else { rest }))
}
