//! What a session changed, kept for `diff` and `undo`.

use std::collections::HashSet;

use agent_shim_fs::disk;
use agent_shim_fs::git::history::History;
use agent_shim_policy::Place;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::format::{Stored, Tag, Writer};
use crate::node::{ChangeKind, Node};
use crate::rules::Depth;
use crate::saved::Saved;
use crate::store::{Area, Store};

const TAG: Tag = b"agent-shim record 1\n";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub worktree: Vec<u8>,
    pub depth: Depth,
    /// The session's `undo.max_size`.
    pub max_size: u64,
    pub history: Option<History>,
    /// Sorted by path, so a folder comes before what it holds.
    pub items: Vec<Item>,
    pub incomplete: Vec<String>,
    /// How many scratch files were deleted.
    pub deleted_scratch: usize,
    /// The absolute paths that the probe saw someone else change. `None` if no probe saw the whole run.
    pub foreign: Option<HashSet<Vec<u8>>>,
    /// When the sweep ran, if that was not at the session's end.
    pub swept_late: Option<jiff::Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    /// Absolute.
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub kind: ChangeKind,
    pub place: Place,
    pub secret: bool,
    /// A folder that came or went with what it holds.
    pub implied: bool,
    /// A folder of scratch or bookkeeping, recorded only in case something in it is undone.
    pub incidental: bool,
    pub violation: bool,
    /// The path at which this file was scratch at launch. No other copy of it is kept.
    pub scratch_origin: Option<Vec<u8>>,
}

impl Record {
    pub(super) fn begin(saved: &Saved) -> Self {
        Self {
            worktree: saved.rules.worktree.clone(),
            depth: saved.rules.depth,
            max_size: saved.rules.undo_max_size,
            deleted_scratch: 0,
            foreign: None,
            swept_late: None,
            history: saved.history.as_ref().map(History::head_only),
            items: Vec::new(),
            incomplete: Vec::new(),
        }
    }

    /// For a worktree that has a new path.
    pub fn move_to(&mut self, worktree: &[u8]) {
        let old = std::mem::replace(&mut self.worktree, worktree.to_vec());
        let rebase = |path: &mut Vec<u8>| {
            if let Some(rest) = disk::beneath(&old, path) {
                *path = if rest.is_empty() { worktree.to_vec() } else { disk::join(worktree, rest) };
            }
        };
        for item in &mut self.items {
            [&mut item.path].into_iter().chain(&mut item.scratch_origin).for_each(rebase);
        }
        self.history.iter_mut().flat_map(|it| [&mut it.git_dir, &mut it.common_dir]).for_each(rebase);
        if let Some(foreign) = &mut self.foreign {
            let mut paths: Vec<_> = foreign.drain().collect();
            paths.iter_mut().for_each(rebase);
            foreign.extend(paths);
        }
    }

    pub fn save(&self, store: &Store, session: &str) -> Result<()> {
        let (path, mut bytes) = (store.path(Area::Records, session), Vec::new());
        store.replace(&path, |file| Writer::begin(file, TAG)?.append(self, &mut bytes))?;
        Ok(store.note_growth(bytes.len() as u64)?)
    }

    pub fn load(store: &Store, session: &str) -> Result<Self> {
        let path = store.path(Area::Records, session);
        let record = Stored::open(&[TAG], &path).and_then(|stored| stored.first());
        record.with_context(|| format!("cannot read {}", path.display()))
    }
}
