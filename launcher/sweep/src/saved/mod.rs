//! The state at launch as a file: one part for the session's rules, and the tree in as many as it takes.

mod version_1;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use agent_shim_fs::git::history::History;
use agent_shim_fs::git::index::Tracked;
use agent_shim_policy::Exemption;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::format::{Stored, Tag, Writer};
use crate::pool;
use crate::rules::{Root, SessionRules};
use crate::tree::{Listing, Tree};

const TAG: Tag = b"agent-shim snapshot 2\n";
const ENTRIES_IN_A_PART: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    #[serde(skip)]
    pub tree: Tree,
    pub rules: SessionRules,
    pub roots: Vec<Root>,
    /// The agents' own settings, which a link can put inside a worktree.
    pub global: Vec<Vec<u8>>,
    /// Tracked paths that were not on disk.
    pub absent: Tracked,
    pub history: Option<History>,
    /// When the walk began.
    pub moment: Moment,
}

/// Some of a tree's listings. The parts of a file are in no order.
#[derive(Serialize, Deserialize)]
struct Stretch<L> {
    start: usize,
    /// How many the whole tree has.
    total: usize,
    /// See [`Tree::store`].
    store: u64,
    listings: L,
}

impl Saved {
    pub fn write(&self, file: &File) -> io::Result<()> {
        let (writer, listings) = (Writer::begin(file, TAG)?, &self.tree.listings);
        writer.append(self, &mut Vec::new())?;
        let written = pool::map(stretches(listings), |range, buffer| {
            let stretch = Stretch {
                start: range.start,
                total: listings.len(),
                store: self.tree.store,
                listings: &listings[range],
            };
            writer.append(&stretch, buffer)
        });
        written.into_iter().collect()
    }

    /// Also returns the open file. Version 1 stored no exemptions, so it takes those that `exemptions` gives.
    pub fn load(path: &Path, exemptions: impl FnOnce() -> Vec<Exemption>) -> Result<(Self, File)> {
        let stored = Stored::open(&[TAG, version_1::TAG], path)?;
        let saved = match stored.tag {
            TAG => stored.first()?,
            _ => stored.first::<version_1::Saved>()?.migrate(exemptions()),
        };
        Ok((Self { tree: tree_in(&stored)?, ..saved }, stored.file))
    }
}

pub fn load_tree(path: &Path) -> Result<Tree> {
    tree_in(&Stored::open(&[TAG, version_1::TAG], path)?)
}

fn stretches(listings: &[Listing]) -> Vec<Range<usize>> {
    let (mut ranges, mut start, mut entries) = (Vec::new(), 0, 0);
    for (end, listing) in (1..).zip(listings) {
        entries += 1 + listing.entries.len();
        if entries >= ENTRIES_IN_A_PART || end == listings.len() {
            ranges.push(start..end);
            (start, entries) = (end, 0);
        }
    }
    ranges
}

fn tree_in(stored: &Stored) -> Result<Tree> {
    let read = pool::map(stored.others.iter().collect(), |part, buffer| stored.read(part, buffer));
    let mut stretches: Vec<Stretch<Vec<Listing>>> = read.into_iter().collect::<Result<_>>()?;
    stretches.sort_unstable_by_key(|stretch| stretch.start);
    let &Stretch { total, store, .. } = stretches.first().context("it is cut short")?;
    let mut listings = Vec::with_capacity(stretches.iter().map(|stretch| stretch.listings.len()).sum());
    for stretch in stretches {
        ensure!(stretch.start == listings.len(), "it is damaged");
        listings.extend(stretch.listings);
    }
    ensure!(total == listings.len(), "it is cut short");
    Some(Tree { listings, store }).filter(Tree::is_sound).context("it is damaged")
}

#[cfg(test)]
mod tests {
    use agent_shim_fs::meta::Meta;

    use super::*;
    use crate::node::{Content, Node};
    use crate::tree::Entry;

    /// Each folder is its parent's number, and those of the folders in it.
    fn loads(total: usize, dirs: &[(u32, &[u32])]) -> bool {
        let entry = |number: &u32| {
            let node =
                Node { content: Content::Dir(*number), meta: Meta { mode: 0o40755, ..Meta::default() } };
            Entry { name: c"a".into(), place: Default::default(), settled: false, node }
        };
        let listing = |&(parent, inner): &(u32, &[u32])| Listing {
            parent,
            entries: Vec::from_iter(inner.iter().map(entry)).into(),
            ..Listing::default()
        };
        let stretch =
            Stretch { start: 0, total, store: 0, listings: Vec::from_iter(dirs.iter().map(listing)) };
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Writer::begin(file.as_file(), TAG).unwrap();
        writer.append(&(), &mut Vec::new()).and_then(|()| writer.append(&stretch, &mut Vec::new())).unwrap();
        load_tree(file.path()).is_ok()
    }

    #[test]
    fn numbers_that_make_no_tree_are_damage() {
        assert!(loads(3, &[(0, &[1, 1]), (0, &[2]), (1, &[])]));
        assert!(!loads(usize::MAX, &[(0, &[])]));
        assert!(!loads(0, &[]));
        assert!(!loads(1, &[(0, &[7])]));
        assert!(!loads(1, &[(0, &[0])]));
        assert!(!loads(2, &[(0, &[1]), (1, &[])]));
        assert!(!loads(2, &[(0, &[]), (1, &[1])]));
        assert!(!loads(3, &[(0, &[1]), (0, &[2, 2]), (1, &[])]));
    }
}
