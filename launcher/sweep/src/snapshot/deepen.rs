//! Completing a snapshot of only the governing files, while the agent loads.

use anyhow::Result;

use super::{Extent, Snapshot, launch};
use crate::progress;
use crate::store::Store;
use crate::tree::{Entry, ROOTS, Tree};

impl Snapshot {
    /// The snapshot of all of `extent`, in which all that this one holds is as it is here. It replaces the saved one.
    pub fn deepen(&self, extent: &Extent) -> Result<Self> {
        progress::hide();
        let mut store = Store::open(extent.state)?;
        let mut whole = launch::survey(extent, Some(&store), drop)?;
        let (first, saved) = (&self.saved, &mut whole.saved);
        let is_plain = |entry: &Entry, listing: &crate::tree::Listing| {
            let (name, kind) = (entry.name.to_bytes(), entry.node.meta.kind());
            !first.rules.records(entry.place, (listing.place, listing.marks), name, kind)
        };
        saved.tree = graft(&first.tree, std::mem::take(&mut saved.tree), is_plain);
        (saved.roots, saved.history) = (first.roots.clone(), first.history.clone());
        saved.rules.judge = first.rules.judge.clone();
        saved.rules.excludes.clone_from(&first.rules.excludes);
        whole.notices.clear();
        whole.keep(&mut store)
    }
}

/// `first`, with those entries of the same folders in `whole` that it had no use for.
fn graft(first: &Tree, mut whole: Tree, is_plain: impl Fn(&Entry, &crate::tree::Listing) -> bool) -> Tree {
    let mut tree = Tree { store: whole.store, ..first.clone() };
    let mut open = vec![(ROOTS, ROOTS)];
    while let Some((ours, theirs)) = open.pop() {
        let mut fuller = std::mem::take(&mut whole.listings[theirs as usize]);
        let listing = &mut tree.listings[ours as usize];
        let dirs = listing
            .entries
            .iter()
            .filter_map(|entry| entry.node.listing().zip(fuller.get(entry.name.to_bytes())?.node.listing()));
        open.extend(dirs);
        if ours == ROOTS || fuller.name.is_empty() {
            continue;
        }
        listing.proof =
            listing.proof.filter(|_| listing.proof == fuller.proof && listing.digest == fuller.digest);
        let mut entries = std::mem::take(fuller.entries.edit());
        entries.retain(|entry| is_plain(entry, listing) && listing.get(entry.name.to_bytes()).is_none());
        entries.extend_from_slice(&listing.entries);
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        listing.entries = entries.into();
    }
    tree
}
