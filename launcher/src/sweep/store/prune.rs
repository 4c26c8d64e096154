//! Keeps the store within `undo.max_size`, dropping the oldest records and caches first.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::packs::Packs;
use super::{Shelf, Store, entries};
use crate::sweep::node::{Hash, Node};
use crate::sweep::record::Record;
use crate::sweep::{disk, saved};

const LONGEST_KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The store is pruned after this many additions, or when they come to a tenth of its limit.
const MOST_ADDITIONS: usize = 500;
/// Each is searched for every content that is kept, and pruning merges them.
const MOST_INDEXES: usize = 16;
/// Room for governing files and records, which are kept whatever the limit.
const LEAST_GROWTH: u64 = 1 << 20;

pub fn if_due(state: &Path, max_size: u64) -> io::Result<()> {
    let store = Store::open(state)?;
    let mut ledger = Vec::new();
    (&store.ledger).read_to_end(&mut ledger)?;
    let additions = ledger.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    let due = additions.len() >= MOST_ADDITIONS
        || additions.fold(0, u64::saturating_add) > LEAST_GROWTH.max(max_size / 10)
        || store.packs().index_names().count() > MOST_INDEXES
        || !entries(&Shelf::Partial.path(state))?.is_empty();
    if due && store.ledger.try_lock().is_ok() {
        prune(&store, max_size)?;
        store.ledger.set_len(0)?;
    }
    Ok(())
}

/// A snapshot, record or cache.
struct Holder {
    shelf: Shelf,
    name: String,
    size: u64,
    written: SystemTime,
}

impl Holder {
    fn is_old(&self) -> bool {
        self.written.elapsed().is_ok_and(|age| age > LONGEST_KEPT)
    }

    /// As a live session's snapshot is.
    fn is_locked(&self, store: &Store) -> bool {
        File::open(store.path(self.shelf, &self.name)).is_ok_and(|file| file.try_lock().is_err())
    }

    fn is_in_use(&self, store: &Store) -> bool {
        let on = |shelf| store.path(shelf, &self.name);
        match self.shelf {
            Shelf::Snapshots => !self.is_old() || self.is_locked(store),
            Shelf::Records => on(Shelf::Undone).exists() || on(Shelf::Snapshots).exists(),
            _ => false,
        }
    }

    /// The kept contents that it refers to, with their sizes.
    fn contents(&self, store: &Store) -> anyhow::Result<HashMap<Hash, u64>> {
        let kept = |node: &Node| Some((*node.kept()?, node.meta.size));
        if self.shelf == Shelf::Records {
            let items = Record::load(store, &self.name)?.items;
            return Ok(items
                .iter()
                .flat_map(|item| item.before.iter().chain(&item.after))
                .filter_map(kept)
                .collect());
        }
        let tree = saved::load_tree(&store.path(self.shelf, &self.name))?;
        Ok(tree.entries().filter_map(|entry| kept(&entry.node)).collect())
    }
}

/// Newest first.
fn holders(store: &Store) -> io::Result<Vec<Holder>> {
    let mut holders = Vec::new();
    for shelf in [Shelf::Snapshots, Shelf::Records, Shelf::Latest] {
        for entry in entries(&shelf.path(&store.state))? {
            let Some(found) = disk::present(entry.metadata())? else { continue };
            let name = entry.file_name().to_string_lossy().into_owned();
            holders.push(Holder { shelf, name, size: found.len(), written: found.modified()? });
        }
    }
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.written));
    Ok(holders)
}

/// The largest limit that any worktree last had. One project's small limit must not cost the others their undo.
fn shared_limit(store: &Store, holders: &[Holder]) -> u64 {
    let records = holders.iter().rev().filter(|holder| holder.shelf == Shelf::Records && !holder.is_old());
    let records = records.filter_map(|holder| Record::load(store, &holder.name).ok());
    let limits: HashMap<_, _> = records.map(|record| (record.worktree, record.max_size)).collect();
    limits.into_values().max().unwrap_or(0)
}

fn prune(store: &Store, max_size: u64) -> io::Result<()> {
    entries(&Shelf::Partial.path(&store.state))?.iter().try_for_each(|left| fs::remove_file(left.path()))?;
    let holders = holders(store)?;
    let limit = shared_limit(store, &holders).max(max_size).saturating_add(LEAST_GROWTH);
    // The run that just ended can be undone however much it changed, and the next need not copy it all again.
    let newest =
        [Shelf::Records, Shelf::Latest].map(|shelf| holders.iter().position(|holder| holder.shelf == shelf));

    let (mut wanted, mut total) = (HashSet::new(), 0);
    for (position, holder) in holders.iter().enumerate() {
        let spared = holder.is_in_use(store) || newest.contains(&Some(position));
        let contents = (spared || !holder.is_old()).then(|| holder.contents(store)).transpose();
        // Damage lasts, so waiting would help nobody but a live session, which has its snapshot in memory.
        let may_pass = |error: &anyhow::Error| {
            error.downcast_ref::<io::Error>().is_some_and(|error| error.raw_os_error().is_some())
        };
        if contents.as_ref().is_err_and(|error| spared && (may_pass(error) || holder.is_locked(store))) {
            return Err(io::Error::other("what a session in use needs is not known"));
        }
        let contents = contents.ok().flatten();
        let own = if holder.shelf == Shelf::Records { holder.size } else { 0 };
        let unshared = contents.iter().flatten().filter(|(hash, _)| !wanted.contains(*hash));
        let cost = own + unshared.map(|(_, size)| size).sum::<u64>();
        if spared || contents.is_some() && total + cost <= limit {
            total += cost;
            wanted.extend(contents.unwrap_or_default().into_keys());
        } else {
            disk::present(fs::remove_file(store.path(holder.shelf, &holder.name)))?;
        }
    }
    for folder in entries(&Shelf::Contents.path(&store.state))? {
        for file in entries(&folder.path())? {
            let hex = [folder.file_name(), file.file_name()].join("".as_ref());
            if !blake3::Hash::from_hex(hex.as_encoded_bytes())
                .is_ok_and(|hash| wanted.contains(hash.as_bytes()))
            {
                fs::remove_file(file.path())?;
            }
        }
    }
    // Listed anew, since the lock was not held before.
    Packs::open(store).retain(store, &wanted)
}
