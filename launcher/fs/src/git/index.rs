//! The paths that a repository tracks, and what is staged at them.

use std::io;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::index::extension::Link;
use gix::index::{State, decode};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::objects::Leaf;
use crate::disk;

const SIZE_LIMIT: u64 = 2 << 30;
/// Of the paths in an index that is read whole.
const MAX_STAGED_BYTES: u64 = 512 << 20;
/// An entry takes at least 64 bytes, so this is enough for paths of `PATH_MAX`.
const MAX_EXPANSION: usize = 64;
/// An entry is this much from `stat`, an id, flags and a path.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u8 = 0x40;

/// Sorted paths, relative to the repository's worktree.
#[derive(Default, Serialize, Deserialize)]
pub struct Tracked {
    text: Vec<u8>,
    spans: Vec<Range<u32>>,
}

impl Tracked {
    /// Reads the index of `git_dir`. A repository without one tracks nothing.
    pub fn read(git_dir: &[u8], hash: gix::hash::Kind) -> io::Result<Self> {
        Self::read_at_most(git_dir, hash, SIZE_LIMIT)
    }

    /// The same, with a limit on the bytes of each file and of its paths.
    pub fn read_at_most(git_dir: &[u8], hash: gix::hash::Kind, limit: u64) -> io::Result<Self> {
        let Some((own, link)) = disk::present(paths_in(&disk::join(git_dir, "index"), hash, limit))? else {
            return Ok(Self::default());
        };
        let Some(link) = link else {
            return Ok(own);
        };
        // A split index is the shared one, less the deleted entries, plus its own. Replacements have no name.
        let (shared, _) = paths_in(&disk::join(git_dir, shared_name(&link)), hash, limit)?;
        let mut paths: Vec<&[u8]> = shared.paths().collect();
        if let Some(bitmaps) = &link.bitmaps {
            bitmaps.delete.for_each_set_bit(|position| paths.get_mut(position).map(|path| *path = b""));
        }
        paths.extend(own.paths());
        paths.retain(|path| !path.is_empty());
        paths.sort_unstable();
        Ok(Self::from_sorted(paths.into_iter()))
    }

    pub fn from_sorted<'p>(paths: impl Iterator<Item = &'p [u8]>) -> Self {
        let mut tracked = Self::default();
        tracked.spans.reserve(paths.size_hint().0);
        paths.for_each(|path| tracked.push(path));
        tracked
    }

    fn push(&mut self, path: &[u8]) {
        let start = self.text.len() as u32;
        self.text.extend_from_slice(path);
        self.spans.push(start..self.text.len() as u32);
        self.text.push(0);
    }

    /// Every path, each ended by a NUL.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.text[span.start as usize..span.end as usize])
    }

    pub fn all(&self) -> Paths<'_> {
        Paths { text: &self.text, spans: &self.spans, skipped: 0 }
    }
}

/// The tracked paths beneath one folder, relative to it.
#[derive(Clone, Copy, Default)]
pub struct Paths<'t> {
    text: &'t [u8],
    spans: &'t [Range<u32>],
    /// The length of what they all begin with.
    skipped: usize,
}

impl Paths<'_> {
    fn path(&self, span: &Range<u32>) -> &[u8] {
        // An index that is out of order can put any path here.
        self.text.get(span.start as usize + self.skipped..span.end as usize).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.spans.binary_search_by(|span| self.path(span).cmp(path)).is_ok()
    }

    pub fn beneath(self, dir: &[u8]) -> Self {
        let prefix = [dir, b"/"].concat();
        let spans = &self.spans[self.spans.partition_point(|span| self.path(span) < &prefix[..])..];
        let spans = &spans[..spans.partition_point(|span| self.path(span).starts_with(&prefix))];
        Self { spans, skipped: self.skipped + prefix.len(), ..self }
    }

    /// Whether `name` is tracked, or is a folder that holds something tracked.
    pub fn cover(self, name: &[u8], kind: FileType) -> bool {
        self.contains(name) || kind == FileType::Directory && !self.beneath(name).is_empty()
    }
}

/// One path as it is staged.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Staged {
    pub path: BString,
    /// Not 0 in a conflict.
    pub stage: u8,
    pub mode: u32,
    pub id: ObjectId,
    /// Assume-unchanged, skip-worktree and intent-to-add.
    pub flags: [u8; 2],
    /// What `stat` said of the file when git last looked.
    pub stat: [u8; STAT_BYTES],
}

impl Staged {
    pub const INTENT_TO_ADD: u8 = 0x20;

    /// One whose file git has yet to look at.
    pub fn of(path: BString, (mode, id): Leaf) -> Self {
        Self { path, stage: 0, mode: mode.kind() as u32, id, flags: [0; 2], stat: [0; STAT_BYTES] }
    }

    /// `None` in a conflict.
    pub fn leaf(&self) -> Option<Leaf> {
        Some((self.mode.try_into().ok().filter(|_| self.stage == 0)?, self.id))
    }

    /// The file's time, in seconds.
    pub fn modified(&self) -> u32 {
        u32::from_be_bytes(self.stat.as_chunks().0[2])
    }

    /// An index of these sorted entries.
    pub fn write_all(entries: &[Self], hash: gix::hash::Kind) -> Option<Vec<u8>> {
        let mut data = [&b"DIRC\0\0\0\x03"[..], &u32::try_from(entries.len()).ok()?.to_be_bytes()].concat();
        for Self { path, stage, mode, id, flags: [valid, more], stat } in entries {
            let (start, [high, low]) = (data.len(), (path.len().min(0xfff) as u16).to_be_bytes());
            let flags =
                [valid | stage << 4 | high | if *more == 0 { 0 } else { HAS_MORE_FLAGS }, low, *more, 0];
            let flags = &flags[..if *more == 0 { 2 } else { 4 }];
            data.extend([&stat[..24], &mode.to_be_bytes(), &stat[28..], id.as_slice(), flags, path].concat());
            data.resize(start + (data.len() + 1 - start).next_multiple_of(8), 0);
        }
        let mut hasher = gix::hash::hasher(hash);
        hasher.update(&data);
        data.extend(hasher.try_finalize().ok()?.as_slice());
        Some(data)
    }

    /// The sorted entries of an index. `file` gives the content of a file beside it. `None` if it is damaged.
    pub fn parse_all(
        data: &[u8],
        hash: gix::hash::Kind,
        file: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Option<Vec<Self>> {
        let list = |data: &[u8]| {
            let mut all = Vec::new();
            let link =
                decode(data, hash, MAX_STAGED_BYTES, |head, path| all.push(Self::new(head, path, hash)));
            Some((all, link.ok()?))
        };
        let (own, link) = list(data)?;
        let Some(link) = link else { return Some(own) };
        let (mut all, _) = list(&file(shared_name(&link).as_bytes())?)?;
        let mut own = own.into_iter();
        if let Some(bitmaps) = &link.bitmaps {
            bitmaps.replace.for_each_set_bit(|position| {
                let entry = all.get_mut(position)?;
                *entry = Self { path: std::mem::take(&mut entry.path), ..own.next()? };
                Some(())
            })?;
            bitmaps.delete.for_each_set_bit(|position| all.get_mut(position).map(|it| it.path.clear()))?;
        }
        all.extend(own);
        all.retain(|entry| !entry.path.is_empty());
        all.sort_unstable();
        Some(all)
    }

    fn new(head: &[u8], path: &[u8], hash: gix::hash::Kind) -> Self {
        let (id, flags) = head[STAT_BYTES..].split_at(hash.len_in_bytes());
        Self {
            path: path.into(),
            stage: flags[0] >> 4 & 3,
            mode: u32::from_be_bytes(head.as_chunks().0[6]),
            id: ObjectId::from_bytes_or_panic(id),
            flags: [flags[0] & 0x80, flags.get(2).copied().unwrap_or(0)],
            stat: head.as_chunks().0[0],
        }
    }
}

fn shared_name(link: &Link) -> String {
    format!("sharedindex.{}", link.shared_index_checksum)
}

fn paths_in(path: &[u8], hash: gix::hash::Kind, limit: u64) -> io::Result<(Tracked, Option<Link>)> {
    let mut tracked = Tracked::default();
    let link = decode(&disk::read(path, limit)?, hash, limit, |_, path| tracked.push(path))?;
    Ok((tracked, link))
}

/// Visits each entry's fixed part and its path. Returns the link to a shared index.
fn decode(
    data: &[u8],
    hash: gix::hash::Kind,
    limit: u64,
    visit: impl FnMut(&[u8], &[u8]),
) -> io::Result<Option<Link>> {
    let rest =
        entries(data, hash, limit, visit).ok_or_else(|| io::Error::other("its entries are damaged"))?;
    let index = required_extensions(rest, hash).ok_or_else(|| io::Error::other("it is cut short"))?;
    let options = decode::Options { thread_limit: Some(1), ..Default::default() };
    let (state, _checksum) = State::from_bytes(&index, UNIX_EPOCH.into(), hash, options)
        .map_err(|error| io::Error::other(error.to_string()))?;
    Ok(state.link().filter(|link| !link.shared_index_checksum.is_null()).cloned())
}

/// Returns what follows them. gix would let the paths of version 4 grow with the square of the file's size.
fn entries(
    data: &[u8],
    hash: gix::hash::Kind,
    limit: u64,
    mut visit: impl FnMut(&[u8], &[u8]),
) -> Option<&[u8]> {
    let (&[version @ 2..=4], rest) = data.strip_prefix(b"DIRC\0\0\0")?.split_first_chunk()? else {
        return None;
    };
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut path = Vec::new();
    let mut room = (data.len() * MAX_EXPANSION).min(limit as usize);
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = STAT_BYTES + hash.len_in_bytes();
        let mut at = flags + if rest.get(flags)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let head = rest.get(..at)?;
        // Version 4 says how much to drop of the path before, seven bits to a byte.
        let mut dropped = if version == 4 { 0 } else { path.len() };
        while version == 4 && dropped <= path.len() {
            let byte = *rest.get(at)?;
            (at, dropped) = (at + 1, dropped << 7 | usize::from(byte & 0x7f));
            if byte < 0x80 {
                break;
            }
            dropped += 1;
        }
        path.truncate(path.len().checked_sub(dropped)?);
        let end = at + rest.get(at..)?.find_byte(0)?;
        path.extend_from_slice(&rest[at..end]);
        room = room.checked_sub(path.len() + 1)?;
        visit(head, &path);
        rest = rest.get((end + 1).next_multiple_of(if version == 4 { 1 } else { 8 })..)?;
    }
    Some(rest)
}

/// An index of just the extensions that a reader must know. gix recurses without limit in the others.
fn required_extensions(rest: &[u8], hash: gix::hash::Kind) -> Option<Vec<u8>> {
    let (mut rest, checksum) = rest.split_at(rest.len().checked_sub(hash.len_in_bytes())?);
    let mut index = b"DIRC\0\0\0\x02\0\0\0\0".to_vec();
    while !rest.is_empty() {
        let size = u32::from_be_bytes(*rest.get(4..)?.first_chunk()?);
        let extension = rest.split_off(..8 + size as usize)?;
        if !extension[0].is_ascii_uppercase() {
            index.extend(extension);
        }
    }
    index.extend(checksum);
    Some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads an index of version 4 in which each path is the one before, and more.
    fn read(additions: &[&[u8]], extensions: &[u8]) -> io::Result<Tracked> {
        let mut index = [b"DIRC\0\0\0\x04", &(additions.len() as u32).to_be_bytes()[..]].concat();
        index.extend(additions.iter().flat_map(|more| [&[0; 63], *more, b"\0"].concat()));
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("index"), [&index, extensions, &[0; 20]].concat()).unwrap();
        Tracked::read(disk::bytes(&dir.path().canonicalize().unwrap()), gix::hash::Kind::Sha1)
    }

    #[test]
    fn a_deep_cache_of_trees_costs_no_stack() {
        let trees = b"a\0-1 1\n".repeat(200_000);
        let extension = [b"TREE", &(trees.len() as u32).to_be_bytes()[..], &trees].concat();
        assert_eq!(read(&[b"a", b"b"], &extension).unwrap().text(), b"a\0ab\0");
    }

    #[test]
    fn paths_cannot_grow_far_beyond_the_file() {
        let sharing = |length| read(&[&[&vec![b'a'; length][..]][..], &[&b"b"[..]; 1000]].concat(), b"");
        assert_eq!(sharing(3000).unwrap().paths().len(), 1001);
        assert!(sharing(100_000).is_err());
    }
}
