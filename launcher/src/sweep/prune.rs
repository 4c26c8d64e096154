//! Keeps the store within `undo.max_size`, dropping the oldest records and caches first.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::node::{Hash, Node};
use super::record::Record;
use super::store::{Shelf, Store};
use super::tree::Tree;
use super::{disk, format, snapshot};

const LONGEST_KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The store is pruned after this many additions, or when they come to a tenth of its limit.
const MOST_ADDITIONS: usize = 500;
/// Room for governing files and records, which are kept whatever the limit.
const LEAST_GROWTH: u64 = 1 << 20;

pub fn if_due(state: &Path, max_size: u64) -> io::Result<()> {
    let store = Store::open(state)?;
    let mut ledger = Vec::new();
    (&store.ledger).read_to_end(&mut ledger)?;
    let additions = ledger.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    let due = additions.len() >= MOST_ADDITIONS
        || additions.fold(0, u64::saturating_add) > LEAST_GROWTH.max(max_size / 10);
    if due && store.ledger.try_lock().is_ok() {
        prune(&store, max_size)?;
        store.ledger.set_len(0)?;
    }
    Ok(())
}

struct Holder {
    shelf: Shelf,
    path: PathBuf,
    name: String,
    size: u64,
    written: SystemTime,
}

impl Holder {
    fn is_old(&self) -> bool {
        self.written.elapsed().is_ok_and(|age| age > LONGEST_KEPT)
    }

    /// The kept contents that it refers to, with their sizes. `None` if it cannot be read.
    fn contents(&self, store: &Store) -> Option<Vec<(Hash, u64)>> {
        let kept = |node: &Node| Some((*node.kept()?, node.meta.size));
        Some(match self.shelf {
            Shelf::Records => {
                let items = Record::load(store, &self.name).ok()?.items;
                items.iter().flat_map(|item| item.before.iter().chain(&item.after)).filter_map(kept).collect()
            }
            _ => format::load::<Tree>(snapshot::TAG, &self.path)
                .ok()?
                .entries()
                .filter_map(|entry| kept(&entry.node))
                .collect(),
        })
    }

    fn is_spared(&self, store: &Store) -> bool {
        match self.shelf {
            Shelf::Snapshots => {
                !self.is_old() || File::open(&self.path).is_ok_and(|file| file.try_lock().is_err())
            }
            Shelf::Records => {
                [Shelf::Undone, Shelf::Snapshots].iter().any(|shelf| store.path(*shelf, &self.name).exists())
            }
            _ => false,
        }
    }
}

fn prune(store: &Store, max_size: u64) -> io::Result<()> {
    let mut holders = Vec::new();
    for shelf in [Shelf::Snapshots, Shelf::Records, Shelf::Latest] {
        for entry in entries(&shelf.path(&store.state))? {
            let Some(found) = disk::present(entry.metadata())? else { continue };
            let name = entry.file_name().to_string_lossy().into_owned();
            holders.push(Holder {
                shelf,
                path: entry.path(),
                name,
                size: found.len(),
                written: found.modified()?,
            });
        }
    }
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.written));
    // The run that just ended can be undone however much it changed.
    let newest_record = holders.iter().position(|holder| matches!(holder.shelf, Shelf::Records));

    let (mut wanted, mut total) = (HashSet::new(), 0);
    for (position, holder) in holders.iter().enumerate() {
        let spared = holder.is_spared(store) || Some(position) == newest_record;
        let mut contents = (spared || !holder.is_old()).then(|| holder.contents(store)).flatten();
        contents.iter_mut().for_each(|contents| contents.retain(|(hash, _)| !wanted.contains(hash)));
        let cost =
            contents.iter().flatten().collect::<HashSet<_>>().into_iter().map(|(_, size)| size).sum::<u64>();
        match contents {
            Some(contents) if spared || total + cost <= max_size + LEAST_GROWTH => {
                total += if matches!(holder.shelf, Shelf::Records) { cost + holder.size } else { cost };
                wanted.extend(contents.into_iter().map(|(hash, _)| hash));
            }
            None if spared => {}
            _ => _ = disk::present(fs::remove_file(&holder.path))?,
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
    Ok(())
}

fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    disk::present(fs::read_dir(folder))?.into_iter().flatten().collect()
}
