//! What a session once changed in a cache hides the operator's file of that name, until theirs is the newer.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use agent_shim_fs::disk;
use agent_shim_fs::removal::remove_tree_in;
use rustix::fs::{AtFlags, CWD, FileType, Stat, fgetxattr, statat, unlinkat};

use super::slot::{Slot, upper};
use super::{MAX_DEPTH, open_dir};
use crate::plan::caches::Caches;

/// The agent's start waits for this many names, nearest the top first, which is where tools keep their settings.
const FIRST_NAMES: usize = 256;

/// A folder of the layer, and the operator's of the same name.
type Pair = Rc<(OwnedFd, OwnedFd)>;

/// Removes from the layers what the operator has changed since. `first` is dropped when the agent may start.
pub fn remove(caches: &Caches, slot: &Slot, first: impl Sized) {
    let (mut pending, mut first, mut seen) = (VecDeque::new(), Some(first), 0);
    let list = |pair: Pair, depth, pending: &mut VecDeque<_>| {
        let names = disk::names(pair.0.as_fd()).unwrap_or_default();
        pending.extend(names.into_iter().map(|(name, _)| (Rc::clone(&pair), name, depth)));
    };
    for cache in caches.each.iter().filter(|cache| cache.exists) {
        let ours = open_dir(CWD, upper(&slot.dir, cache.kind.name));
        if let Ok(pair) = ours.and_then(|ours| Ok((ours, open_dir(CWD, &cache.operators)?))) {
            list(pair.into(), 0, &mut pending);
        }
    }
    // After that it goes depth first, which keeps few folders open.
    while let Some((pair, name, depth)) =
        if first.is_some() { pending.pop_front() } else { pending.pop_back() }
    {
        if let Some(merged) = settle(&pair, &name).filter(|_| depth < MAX_DEPTH) {
            list(merged, depth + 1, &mut pending);
        }
        seen += 1;
        first.take_if(|_| seen == FIRST_NAMES);
    }
}

/// Removes our entry if theirs is newer. Returns two folders that the session sees as one.
fn settle(pair: &Pair, name: &CStr) -> Option<Pair> {
    let look = |dir| statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let (theirs, ours) = (look(&pair.1)?, look(&pair.0)?);
    let is_dir = |found: &Stat| FileType::from_raw_mode(found.st_mode) == FileType::Directory;
    if is_dir(&ours) && is_dir(&theirs) {
        let dir = open_dir(&pair.0, name).ok()?;
        // One that replaced the operator's hides all of theirs, as a file does.
        if fgetxattr(&dir, "user.overlay.opaque", &mut [0u8; 1]).is_err() {
            return Some((dir, open_dir(&pair.1, name).ok()?).into());
        }
    }
    // Not the time of modification, which archives and `cp -p` set back. But the whiteouts that mark deleted files
    // are links to one inode, whose time of change moves whenever one of them comes or goes.
    let ours_changed = match FileType::from_raw_mode(ours.st_mode) {
        FileType::CharacterDevice => (ours.st_mtime, ours.st_mtime_nsec),
        _ => (ours.st_ctime, ours.st_ctime_nsec),
    };
    if (theirs.st_ctime, theirs.st_ctime_nsec) > ours_changed {
        let _ =
            unlinkat(&pair.0, name, AtFlags::empty()).or_else(|_| remove_tree_in(&pair.0, name.to_bytes()));
    }
    None
}
