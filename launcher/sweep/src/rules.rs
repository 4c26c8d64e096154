//! The rules of one session as they stood at launch.

use agent_shim_fs::git::Marks;
use agent_shim_policy::{Judge, Place};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

/// Folders of a git folder that hold only bookkeeping, and a great deal of it.
const BOOKKEEPING: [&[u8]; 8] =
    [b"objects", b"refs", b"reftable", b"logs", b"lfs", b"annex", b"rr-cache", b"svn"];

/// How much is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    Whole,
    /// Of the worktree, only protected and secret paths and git's control files.
    Governing,
    /// Nothing of the worktree.
    Outside,
}

#[derive(Serialize, Deserialize)]
pub struct SessionRules {
    pub judge: Judge,
    pub depth: Depth,
    pub worktree: Vec<u8>,
    /// The operator's ignore file.
    pub operator_excludes: Vec<u8>,
    /// The same, then the repository's `info/exclude`. `None` if nothing counts as ignored.
    pub excludes: Option<Vec<u8>>,
    pub undo_max_size: u64,
    pub probe_required: bool,
}

/// A path that is recorded with all that it holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Root {
    pub path: Vec<u8>,
    pub place: Place,
}

impl SessionRules {
    /// Whether a name in a folder with this place and these marks is worth recording.
    pub fn records(
        &self,
        place: Place,
        (parent, marks): (Place, Marks),
        name: &[u8],
        kind: FileType,
    ) -> bool {
        match kind {
            _ if place.control.is_some() || place.guard.is_some() => true,
            FileType::Directory => {
                !(place.in_git && marks.git_dir && BOOKKEEPING.contains(&name)) || self.judge.guards_git()
            }
            _ if place.in_git => false,
            _ => {
                self.depth == Depth::Whole
                    || parent.guard.is_some()
                    || place.tracked_secret
                    || name == b".gitignore"
            }
        }
    }
}
