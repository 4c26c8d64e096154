//! Which files are hashed, and which of those are kept.

use agent_shim_fs::meta::Meta;
use agent_shim_policy::Place;

use crate::node::{Content, Node};
use crate::tree::Entry;

/// Larger files, which only a sparse one is likely to be, are compared by their metadata.
const MAX_HASHED: u64 = 64 << 30;
/// Governing files up to this size are kept whatever the allowance, since judging reads them.
pub const MAX_JUDGED: u64 = 16 << 20;
const MAX_SCRIPT: u64 = 1 << 20;
const MAX_SCRATCH_IN_A_STEP: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// What [`program`] gives.
    StandIn,
    Hash,
    Keep,
}

/// Which files fit `undo.max_size`: the smallest ones, and ignored ones only in the room that the others leave.
pub struct Allowance {
    /// Files smaller than this are kept.
    below: u64,
    scratch_below: u64,
}

/// The size of the first file that does not fit, smallest first. The others are taken off `room`.
fn first_too_large(room: &mut u64, mut sizes: Vec<u64>) -> u64 {
    if sizes.iter().sum::<u64>() > *room {
        sizes.sort_unstable();
    }
    let is_too_large = |size: &u64| room.checked_sub(*size).map(|left| *room = left).is_none();
    sizes.into_iter().find(is_too_large).unwrap_or(u64::MAX)
}

impl Allowance {
    pub fn new<'t>(mut max_size: u64, files: impl Iterator<Item = &'t Entry>) -> Self {
        if max_size == 0 {
            return Self { below: 0, scratch_below: 0 };
        }
        let mut sizes = [Vec::new(), Vec::new()];
        for entry in files.filter(|entry| is_hashed(entry)) {
            sizes[usize::from(entry.place.is_scratch())].push(entry.node.meta.size);
        }
        let [below, scratch_below] = sizes.map(|sizes| first_too_large(&mut max_size, sizes));
        Self { below, scratch_below }
    }

    /// A database that every command writes would fill the store, one copy a step.
    pub fn for_a_step(self) -> Self {
        Self { scratch_below: self.scratch_below.min(MAX_SCRATCH_IN_A_STEP), ..self }
    }

    pub fn need(&self, entry: &Entry) -> Need {
        let size = entry.node.meta.size;
        if entry.place.is_scratch() && size >= self.scratch_below {
            return Need::Nothing;
        }
        let keep = size < self.below || entry.place.governs() && size <= MAX_JUDGED;
        match entry.node.content {
            Content::Unread if is_program(entry.place, &entry.node.meta) => Need::StandIn,
            _ if !is_hashed(entry) => Need::Nothing,
            Content::Unread | Content::Hashed { kept: false, .. } if keep => Need::Keep,
            Content::Unread => Need::Hash,
            _ => Need::Nothing,
        }
    }
}

/// A large program outside the worktree, which is known by its metadata.
pub fn is_program(place: Place, meta: &Meta) -> bool {
    let least_size = if meta.mode & 0o111 == 0 { MAX_JUDGED } else { MAX_SCRIPT };
    place.outside && meta.is_file() && meta.size > least_size
}

/// A program, with a stand-in for its hash. The change time is left out, so that a mode can be put back.
pub fn program(meta: Meta) -> Node {
    let hash = blake3::hash(format!("{} {} {}", meta.size, meta.inode, meta.modified).as_bytes()).into();
    Node { meta, content: Content::Hashed { hash, kept: false } }
}

/// Whether a small file in this place is hashed, and is kept only as far as the allowance goes.
pub fn follows_the_allowance(place: Place) -> bool {
    !place.is_scratch() && !place.governs()
}

fn is_hashed(entry: &Entry) -> bool {
    let meta = &entry.node.meta;
    meta.is_file() && meta.size <= MAX_HASHED && !is_program(entry.place, meta)
}
