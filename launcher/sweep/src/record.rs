//! What a session changed, kept for `diff` and `undo`.

use std::collections::{HashMap, HashSet};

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
    /// How many ignored files were deleted, in a record from before those were kept.
    pub deleted_scratch: usize,
    /// The absolute paths that the probe saw someone else change too. `None` if no probe saw the whole run.
    pub foreign: Option<HashSet<Vec<u8>>>,
    /// When the sweep ran, if that was not at the session's end.
    pub swept_late: Option<jiff::Timestamp>,
    /// Stored as a second part, which older records lack.
    #[serde(skip)]
    pub besides: Besides,
}

/// What is worth saying of a session's changes, besides the changes. Paths are absolute.
#[derive(Default, Serialize, Deserialize)]
pub struct Besides {
    /// Changes that the session cannot have made.
    pub operators: Vec<(Vec<u8>, ChangeKind)>,
    /// For a path whose changes have somebody else's between them, each of its own in order.
    pub shared: HashMap<Vec<u8>, Vec<Item>>,
    /// Paths that changed with no step open, while a command was alive.
    #[serde(skip)]
    pub in_doubt: HashSet<Vec<u8>>,
    #[serde(skip)]
    pub discarded: Vec<Discarded>,
    /// Folders that lost files and were not kept, since a tool can make them again.
    pub remakeable: Vec<Vec<u8>>,
    /// In the record of an undo, what it takes back of git's state.
    pub moves: Vec<crate::repository::Move>,
}

/// A content from between two steps, which only an undo of the step that replaced it brings back.
pub struct Discarded {
    pub path: Vec<u8>,
    pub step: u32,
    /// Otherwise it may have been a background job's.
    pub is_operators: bool,
}

#[derive(Clone, Serialize, Deserialize)]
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
    /// Bookkeeping, or what a tool can make again. Such a folder is recorded in case something in it is undone.
    pub incidental: bool,
    pub violation: bool,
    /// The path at which this file was scratch at launch. No other copy of it is kept.
    pub scratch_origin: Option<Vec<u8>>,
}

impl Item {
    /// Whether the operator is shown it. What git ignores is not, unless the session took something from it.
    pub fn is_listed(&self) -> bool {
        let is_output = self.place.is_scratch() && self.kind == ChangeKind::Added;
        self.violation || !(self.implied || self.incidental || is_output)
    }

    /// Whether it took away a content of which there is no copy.
    pub fn is_loss(&self) -> bool {
        let is_unkept =
            |before: &Node| before.meta.is_file() && before.meta.size > 0 && before.kept().is_none();
        !self.incidental && self.kind != ChangeKind::Mode && self.before.as_ref().is_some_and(is_unkept)
    }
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
            besides: Besides::default(),
            history: saved.history.as_ref().map(History::head_only),
            items: Vec::new(),
            incomplete: Vec::new(),
        }
    }

    pub fn save(&self, store: &Store, session: &str) -> Result<()> {
        let (path, mut bytes) = (store.path(Area::Records, session), Vec::new());
        store.replace(&path, |file| {
            let writer = Writer::begin(file, TAG)?;
            writer.append(self, &mut bytes)?;
            writer.append(&self.besides, &mut Vec::new())
        })?;
        Ok(store.note_growth(bytes.len() as u64)?)
    }

    pub fn load(store: &Store, session: &str) -> Result<Self> {
        let path = store.path(Area::Records, session);
        let record = Stored::open(&[TAG], &path).and_then(|stored| {
            let besides = stored.others.first().map(|part| stored.read(part, &mut Vec::new())).transpose()?;
            Ok(Self { besides: besides.unwrap_or_default(), ..stored.first()? })
        });
        record.with_context(|| format!("cannot read {}", path.display()))
    }
}
