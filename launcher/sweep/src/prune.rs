//! Keeps the store within `undo.max_size`, dropping the oldest records and caches first.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use agent_shim_fs::disk;

use crate::node::{Hash, Node};
use crate::record::Record;
use crate::repository::{GitRecord, Keeper};
use crate::saved;
use crate::steps::Timeline;
use crate::store::{Area, Packs, Store, entries};
use crate::undo::rewinds;

const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The store is pruned after this many additions, or when they come to a tenth of its limit.
const MAX_ADDITIONS: usize = 500;
/// Each is searched for every content that is kept, and pruning merges them.
const MAX_INDEXES: usize = 16;
/// Room for governing files and records, which are kept whatever the limit.
const MIN_GROWTH: u64 = 1 << 20;

pub fn if_due(state: &Path, max_size: u64) -> io::Result<()> {
    let store = Store::open(state)?;
    let mut growth_log = Vec::new();
    (&store.growth_log).read_to_end(&mut growth_log)?;
    let additions = growth_log.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    let due = additions.len() >= MAX_ADDITIONS
        || additions.fold(0, u64::saturating_add) > MIN_GROWTH.max(max_size / 10)
        || store.packs().index_names().count() > MAX_INDEXES
        || !entries(&Area::Partial.path(state))?.is_empty();
    if due && store.growth_log.try_lock().is_ok() {
        prune(&store, max_size)?;
        store.growth_log.set_len(0)?;
    }
    Ok(())
}

/// Removes the steps and git's record of a session that has neither a snapshot nor a record of its files.
pub fn discard_if_orphaned(state: &Path, session: &str) {
    let of_session = |area: Area| area.path(state).join(session);
    if ![Area::Snapshots, Area::Records].map(of_session).iter().any(|path| path.exists()) {
        [Area::Steps, Area::GitRecords, Area::GitRemotes, Area::GitNames]
            .map(of_session)
            .iter()
            .for_each(|path| _ = fs::remove_file(path));
    }
}

/// A snapshot, record or cache.
struct Holder {
    area: Area,
    name: String,
    size: u64,
    written: SystemTime,
}

impl Holder {
    fn is_old(&self) -> bool {
        self.written.elapsed().is_ok_and(|age| age > MAX_AGE)
    }

    /// As a live session's snapshot is.
    fn is_locked(&self, store: &Store) -> bool {
        File::open(store.path(self.area, &self.name)).is_ok_and(|file| file.try_lock().is_err())
    }

    fn is_in_use(&self, store: &Store) -> bool {
        let on = |area| store.path(area, &self.name);
        match self.area {
            Area::Snapshots => !self.is_old() || self.is_locked(store),
            Area::Records => {
                let is_undone = || rewinds::all(store, &self.name).map_or(true, |all| !all.is_empty());
                on(Area::Undone).exists() || on(Area::Snapshots).exists() || is_undone()
            }
            _ => false,
        }
    }

    /// The kept contents that it refers to, with their sizes.
    fn contents(&self, store: &Store) -> anyhow::Result<HashMap<Hash, u64>> {
        let mut needs = HashMap::new();
        match self.area {
            Area::GitFolders => Keeper::add_needs(store, &store.path(self.area, &self.name), &mut needs)?,
            _ => {
                // What a damaged record of git's needs is past saving, and the session's files are not.
                let _ = GitRecord::add_needs(store, &self.name, &mut needs);
                needs.extend(self.files(store)?);
            }
        }
        Ok(needs)
    }

    fn files(&self, store: &Store) -> anyhow::Result<HashMap<Hash, u64>> {
        let kept = |node: &Node| Some((*node.kept()?, node.meta.size));
        let steps = Timeline::read(&store.state, &self.name).ok();
        let mut contents: HashMap<_, _> = steps.iter().flat_map(Timeline::nodes).filter_map(kept).collect();
        if self.area == Area::Records {
            let items = Record::load(store, &self.name)?.items;
            contents
                .extend(items.iter().flat_map(|item| item.before.iter().chain(&item.after)).filter_map(kept));
        } else {
            let tree = saved::load_tree(&store.path(self.area, &self.name))?;
            contents.extend(tree.entries().filter_map(|entry| kept(&entry.node)));
        }
        Ok(contents)
    }
}

/// Newest first.
fn holders(store: &Store) -> io::Result<Vec<Holder>> {
    let mut holders = Vec::new();
    for area in [Area::Snapshots, Area::Records, Area::Latest, Area::GitFolders] {
        for entry in entries(&area.path(&store.state))? {
            let Some(found) = disk::present(entry.metadata())? else { continue };
            let name = entry.file_name().to_string_lossy().into_owned();
            holders.push(Holder { area, name, size: found.len(), written: found.modified()? });
        }
    }
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.written));
    Ok(holders)
}

/// The largest limit that any worktree last had. One project's small limit must not cost the others their undo.
fn shared_limit(store: &Store, holders: &[Holder]) -> u64 {
    let records = holders.iter().rev().filter(|holder| holder.area == Area::Records && !holder.is_old());
    let records = records.filter_map(|holder| Record::load(store, &holder.name).ok());
    let limits: HashMap<_, _> = records.map(|record| (record.worktree, record.max_size)).collect();
    limits.into_values().max().unwrap_or(0)
}

fn prune(store: &Store, max_size: u64) -> io::Result<()> {
    entries(&Area::Partial.path(&store.state))?.iter().try_for_each(|left| fs::remove_file(left.path()))?;
    let holders = holders(store)?;
    let limit = shared_limit(store, &holders).max(max_size).saturating_add(MIN_GROWTH);
    // The run that just ended can be undone however much it changed, and the next need not copy it all again.

    let is_of = |area, holder: &Holder| holder.area == area && !holder.name.contains(rewinds::SEPARATOR);
    let newest = [Area::Records, Area::Latest, Area::GitFolders]
        .map(|area| holders.iter().position(|holder| is_of(area, holder)));

    let (mut wanted, mut total) = (HashSet::new(), 0);
    for (position, holder) in holders.iter().enumerate() {
        let is_kept = holder.is_in_use(store) || newest.contains(&Some(position));
        let contents = (is_kept || !holder.is_old()).then(|| holder.contents(store)).transpose();
        // Damage lasts, so waiting would help nobody but a live session, which has its snapshot in memory.
        let may_pass = |error: &anyhow::Error| {
            error.downcast_ref::<io::Error>().is_some_and(|error| error.raw_os_error().is_some())
        };
        if contents.as_ref().is_err_and(|error| is_kept && (may_pass(error) || holder.is_locked(store))) {
            return Err(io::Error::other("what a session in use needs is not known"));
        }
        let contents = contents.ok().flatten();
        let own = if holder.area == Area::Records { holder.size } else { 0 };
        let unshared = contents.iter().flatten().filter(|(hash, _)| !wanted.contains(*hash));
        let cost = own + unshared.map(|(_, size)| size).sum::<u64>();
        if is_kept || contents.is_some() && total + cost <= limit {
            total += cost;
            wanted.extend(contents.unwrap_or_default().into_keys());
        } else {
            disk::present(fs::remove_file(store.path(holder.area, &holder.name)))?;
        }
    }
    for area in [Area::Steps, Area::GitRecords] {
        for file in entries(&area.path(&store.state))? {
            discard_if_orphaned(&store.state, &file.file_name().to_string_lossy());
        }
    }
    for dir in entries(&Area::Contents.path(&store.state))? {
        for file in entries(&dir.path())? {
            let hex = [dir.file_name(), file.file_name()].join("".as_ref());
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
