//! Whether a file in someone else's checkout shows that they made a change.

use agent_shim_fs::disk;
use agent_shim_fs::git::objects::{Leaf, Objects};
use gix_imara_diff::{Algorithm, Diff, InternedInput};

const MAX_READ: u64 = 256 << 20;
/// A larger file has to be just what was committed.
const MAX_DIFFED: usize = 1 << 20;

/// Whether the file at `path` is `after`, or has gone from `before` by way of it.
pub fn has_change(objects: &Objects, path: &[u8], [before, after]: [Option<Leaf>; 2]) -> bool {
    let found = disk::parent_of(path).and_then(|(dir, name)| Ok((disk::stat(&dir, name)?, dir, name)));
    let ((mode, id), (meta, dir, name)) = match (after, found) {
        (Some(leaf), Ok(found)) => (leaf, found),
        (None, found) => return found.map_or(true, |(meta, ..)| meta.is_dir()),
        (Some(_), Err(_)) => return false,
    };
    let content = match mode.is_link() {
        _ if mode.is_commit() => return meta.is_dir(),
        true => rustix::fs::readlinkat(dir, name, Vec::new()).map(|target| target.into_bytes()).ok(),
        false => disk::open_in(dir, name).and_then(|file| disk::read_opened(file, MAX_READ)).ok(),
    };
    let Some(content) = content else { return false };
    let is_on_the_way = || {
        let old = before.map_or(Some(Vec::new()), |(_, id)| Some(objects.find(id)?.1))?;
        let new = objects.find(id).map(|(_, new)| new).filter(|new| *new != old && mode.is_blob())?;
        Some(distance(&old, &new)? + distance(&new, &content)? == distance(&old, &content)?)
    };
    objects.is_checkout_of((mode, id), meta, &content) || is_on_the_way() == Some(true)
}

/// Whether the file was written, made or removed since then.
pub fn was_touched(path: &[u8], since: i64) -> bool {
    let stat = |path: &std::path::Path| {
        disk::parent_of(disk::bytes(path)).and_then(|(dir, name)| disk::stat(dir, name)).ok()
    };
    disk::as_path(path).ancestors().find_map(stat).is_some_and(|meta| meta.changed >= since)
}

/// How many lines come and go.
fn distance(old: &[u8], new: &[u8]) -> Option<u32> {
    let input = (old.len().max(new.len()) <= MAX_DIFFED).then(|| InternedInput::new(old, new))?;
    let diff = Diff::compute(Algorithm::Myers, &input);
    Some(diff.count_additions() + diff.count_removals())
}
