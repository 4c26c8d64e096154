//! One pass over a git folder, which reads and keeps only what the last one has not.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agent_shim_fs::disk;
use agent_shim_fs::meta::Meta;
use rustix::fs::{FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::listing::{Content, EMPTY, Entry, MAX_READ};
use crate::clock::Moment;
use crate::hashing::Reader;
use crate::node::Hash;
use crate::pool;
use crate::progress::Progress;
use crate::store::{Batch, Pack, Room, Store};

const MAX_INLINE: u64 = 128;
const MAX_DEPTH: usize = 64;
const MAX_NAMES: usize = 4_000_000;
/// A quick pass looks at the files of an unchanged folder only if they are this few.
const FEW: usize = 24;
/// The files of a larger folder are looked at by all threads, this many at a time.
const STRETCH: usize = 1000;
/// Git touches a pack whenever it would have written one of its objects. A larger one is not read again for that.
const LARGE_PACK: u64 = 16 << 20;
/// After this many files the rest go into a pack of the store's.
const WORTH_PACKING: usize = 100;
/// Git writes these again at will. Each repository in `modules` is a git folder of its own.
const PASSED_OVER: &str =
    "AUTO_MERGE COMMIT_EDITMSG FETCH_HEAD ORIG_HEAD fsmonitor--daemon gc.log gc.pid modules";

/// How hard a pass looks. Git itself only ever replaces a file, which changes its folder.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Care {
    /// Between steps. It can miss an edit in place, and a later pass says so.
    Quick,
    /// Every file but the objects, of which the kept copies are the better ones.
    Refs,
    /// Every file.
    Files,
    /// Large packs too, if they were touched.
    Contents,
}

/// A name as the last pass found it.
#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub entry: Entry,
    meta: Meta,
    /// Any change will show in `meta`.
    settled: bool,
    inside: Vec<Seen>,
}

impl Seen {
    pub fn new(name: Vec<u8>) -> Self {
        let entry = Entry { name, permissions: 0, content: Content::Unread };
        Self { entry, meta: Meta::default(), settled: false, inside: Vec::new() }
    }

    /// How many bytes beneath it are kept, and how many are not.
    pub fn sizes(&self) -> [u64; 2] {
        let own = match self.entry.content {
            Content::Kept { size, .. } => [size, 0],
            Content::Unkept { size } => [0, size],
            _ => [0, 0],
        };
        self.inside
            .iter()
            .map(Self::sizes)
            .fold(own, |sum, more| [0, 1].map(|at| sum[at].saturating_add(more[at])))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Zone {
    /// The git folder, or that of a linked worktree.
    Top,
    Worktrees,
    Refs,
    Objects,
    /// Of the objects, what git can work out again, and `alternates`.
    ObjectInfo,
    Other,
}

impl Zone {
    /// That of a name in this zone. `None` if it is not kept.
    fn of(self, name: &[u8]) -> Option<Self> {
        let is_derived = || {
            let starts =
                ["tmp_", ".tmp", "multi-pack-index"].iter().any(|it| name.starts_with(it.as_bytes()));
            starts || name.ends_with(b".bitmap") || name.ends_with(b".rev")
        };
        Some(match (self, name) {
            (Self::Worktrees, _) => Self::Top,
            _ if name.ends_with(b".lock") => return None,
            (Self::Top, _) if PASSED_OVER.split(' ').any(|it| it.as_bytes() == name) => return None,
            (Self::Top, b"worktrees") => Self::Worktrees,
            (Self::Top, b"objects" | b"lfs") => Self::Objects,
            (Self::Top, b"refs" | b"reftable" | b"packed-refs" | b"logs" | b"index" | b"config") => {
                Self::Refs
            }
            (Self::Top, b"HEAD" | b"gitdir") => Self::Refs,
            (Self::Top, _) if name.starts_with(b"sharedindex.") => Self::Refs,
            (Self::Objects, b"info") => Self::ObjectInfo,
            (Self::Objects, _) if is_derived() => return None,
            (Self::ObjectInfo, _) if name != b"alternates" => return None,
            (Self::Top | Self::ObjectInfo, _) => Self::Other,
            _ => self,
        })
    }
}

pub struct Scan<'s> {
    store: &'s Store,
    room: Room<'s>,
    batch: Batch<'s>,
    pack: Option<Pack>,
    reader: Reader,
    care: Care,
    /// `None` where times prove nothing.
    moment: Option<Moment>,
    /// How many more bytes may be kept.
    allowance: u64,
    names: usize,
    written: usize,
    stored: u64,
    /// It stops with an error at the first difference, and leaves all as it was.
    pub only_looks: bool,
    /// Whether anything was not as the last pass left it.
    pub is_stirred: bool,
    /// The earliest change time of the files, other than objects, that now hold something else.
    pub earliest_change: i64,
}

impl<'s> Scan<'s> {
    pub fn new(store: &'s Store, care: Care, moment: Option<Moment>, allowance: u64) -> Self {
        Self {
            store,
            room: store.room(0),
            batch: Batch::new(store),
            pack: None,
            reader: Reader::default(),
            care,
            moment,
            allowance,
            names: 0,
            written: 0,
            stored: 0,
            only_looks: false,
            is_stirred: false,
            earliest_change: i64::MAX,
        }
    }

    /// Brings `seen` up to date with the git folder `name` in `parent`. Returns whether the store has new packs.
    pub fn run(&mut self, parent: BorrowedFd, seen: &mut Seen) -> io::Result<bool> {
        self.visit(parent, seen, Zone::Top, 0)?;
        let (batch, pack) = (std::mem::replace(&mut self.batch, Batch::new(self.store)), self.pack.take());
        let packed = batch.finish(pack.into_iter().collect())?;
        if self.stored + packed > 0 {
            self.store.note_growth(self.stored + packed)?;
        }
        Ok(packed > 0)
    }

    /// Returns whether the entry changed. One that is gone is left with a mode of 0.
    fn visit(&mut self, dir: BorrowedFd, seen: &mut Seen, zone: Zone, depth: usize) -> io::Result<bool> {
        let meta = match disk::present(disk::stat(dir, &seen.entry.name[..])) {
            Ok(meta) => meta.unwrap_or_default(),
            Err(_) => Meta { mode: FileType::Socket.as_raw_mode(), ..Meta::default() },
        };
        let is_same = seen.settled && seen.meta == meta;
        let is_object = zone == Zone::Objects && matches!(seen.entry.content, Content::Kept { .. });
        let trust = if meta.size > LARGE_PACK { Care::Contents } else { Care::Files };
        let is_touched = is_object && (meta.inode, meta.size) == (seen.meta.inode, seen.meta.size);
        if !meta.is_dir() && (is_same || is_touched && self.care < trust) {
            return Ok(false);
        }
        if self.only_looks && !is_same {
            return Err(io::ErrorKind::Other.into());
        }
        self.is_stirred |= !is_same;
        (seen.meta, seen.settled) = (meta, self.moment.is_some_and(|moment| moment.settled(&meta)));
        let content = match meta.kind() {
            FileType::Directory if depth < MAX_DEPTH => self.dir(dir, seen, is_same, zone, depth)?,
            FileType::RegularFile => self.file(dir, seen, zone)?,
            FileType::Symlink => rustix::fs::readlinkat(dir, &seen.entry.name[..], Vec::new())
                .map_or(Content::Unread, |target| Content::Link(target.into_bytes())),
            _ => Content::Unread,
        };
        if !matches!(content, Content::Dir(_)) {
            seen.inside.clear();
            if zone == Zone::Refs && meta.mode != 0 && content != seen.entry.content {
                self.earliest_change = self.earliest_change.min(meta.changed);
            }
        }
        seen.settled &= !matches!(content, Content::Unkept { .. } | Content::Unread);
        let is_changed = (&content, meta.permissions()) != (&seen.entry.content, seen.entry.permissions);
        (seen.entry.content, seen.entry.permissions) = (content, meta.permissions());
        Ok(is_changed || meta.mode == 0)
    }

    fn dir(
        &mut self,
        parent: BorrowedFd,
        seen: &mut Seen,
        is_same: bool,
        zone: Zone,
        depth: usize,
    ) -> io::Result<Content> {
        let is_trusted = match zone {
            Zone::Objects => self.care < Care::Files,
            _ => self.care == Care::Quick && seen.inside.len() > FEW && zone != Zone::Top,
        };
        let is_due = |inner: &Seen| !(is_same && is_trusted && inner.settled) || inner.meta.is_dir();
        if is_same && !seen.inside.iter().any(is_due) {
            return Ok(seen.entry.content.clone());
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = match rustix::fs::openat(parent, &seen.entry.name[..], flags, Mode::empty()) {
            Err(error) if self.only_looks => return Err(error.into()),
            Err(_) => return Ok(Content::Unread),
            Ok(dir) => dir,
        };
        let mut is_changed = seen.entry.dir().is_none();
        if !is_same {
            let Ok(names) = disk::names(dir.as_fd()) else { return Ok(Content::Unread) };
            self.names += names.len();
            if self.names > MAX_NAMES {
                return Err(io::Error::other(format!("it holds over {MAX_NAMES} files; run `git gc`")));
            }
            let names = names.into_iter().map(|(name, _)| name.into_bytes());
            is_changed |= relist(&mut seen.inside, names.filter(|name| zone.of(name).is_some()));
        }
        // These change only along with something else.
        let follows = |inner: &Seen| {
            zone == Zone::Top && matches!(&inner.entry.name[..], b"objects" | b"lfs" | b"logs" | b"hooks")
        };
        let is_large = seen.inside.len() > STRETCH && !(is_same && is_trusted);
        let unchanged = if is_large { unchanged_files(dir.as_fd(), &seen.inside) } else { Vec::new() };
        for is_later in [false, true] {
            let rest = seen.inside.iter_mut().enumerate().filter(|(at, _)| unchanged.get(*at) != Some(&true));
            for (_, inner) in rest.filter(|(_, inner)| follows(inner) == is_later && is_due(inner)) {
                if !is_later || self.is_stirred || self.care > Care::Quick {
                    let zone = zone.of(&inner.entry.name).unwrap_or(Zone::Other);
                    is_changed |= self.visit(dir.as_fd(), inner, zone, depth + 1)?;
                }
            }
        }
        if !is_changed {
            return Ok(seen.entry.content.clone());
        }
        seen.inside.retain(|inner| inner.meta.mode != 0);
        self.keep_listing(&seen.inside).map(Content::Dir)
    }

    fn file(&mut self, dir: BorrowedFd, seen: &Seen, zone: Zone) -> io::Result<Content> {
        let size = seen.meta.size;
        // Judging reads these, so they are kept whatever the allowance.
        let is_essential = zone == Zone::Refs && size <= MAX_READ;
        let held = if let Content::Kept { size, .. } = seen.entry.content { size } else { 0 };
        let allowance = self.allowance.saturating_add(held).checked_sub(size);
        if allowance.is_none() && !is_essential {
            return Ok(Content::Unkept { size });
        }
        let progress = Progress::start("keeping git's history", size);
        let Ok(hashed) = self.reader.read(dir, &seen.entry.name[..], &progress) else {
            return Ok(Content::Unread);
        };
        if let Some(content) = hashed.whole.filter(|_| hashed.size <= MAX_INLINE && zone != Zone::Objects) {
            return Ok(Content::Inline(content.to_vec()));
        }
        self.allowance = allowance.unwrap_or(0);
        let content = Content::Kept { hash: hashed.hash, size: hashed.size };
        if content == seen.entry.content && self.care < Care::Contents {
            return Ok(content);
        }
        self.written += 1;
        let kept = match hashed.whole.filter(|_| self.written > WORTH_PACKING && !is_essential) {
            Some(whole) => self.batch.add(&mut self.pack, &hashed.hash, whole, &self.room),
            None => {
                let make_room = |bytes| if is_essential { Ok(()) } else { self.room.take(bytes) };
                self.store.keep(&hashed, make_room).map(|bytes| self.stored += bytes)
            }
        };
        match kept {
            Ok(()) => Ok(content),
            Err(error) if is_essential && hashed.is_unchanged() => Err(error),
            Err(_) => Ok(Content::Unkept { size }),
        }
    }

    fn keep_listing(&mut self, inside: &[Seen]) -> io::Result<Hash> {
        if inside.is_empty() {
            return Ok(EMPTY);
        }
        let entries: Vec<_> = inside.iter().map(|inner| &inner.entry).collect();
        let listing = postcard::to_stdvec(&entries).map_err(io::Error::other)?;
        let hash = blake3::hash(&listing).into();
        if self.pack.is_none() || self.batch.add(&mut self.pack, &hash, &listing, &self.room).is_err() {
            self.stored += self.store.keep_bytes(&hash, &listing)?;
        }
        Ok(hash)
    }
}

/// For each name, whether it is a file that is as the last pass found it.
fn unchanged_files(dir: BorrowedFd, inside: &[Seen]) -> Vec<bool> {
    let mut unchanged = vec![false; inside.len()];
    pool::map(
        inside.chunks(STRETCH).zip(unchanged.chunks_mut(STRETCH)).collect(),
        |(files, answers), _: &mut ()| {
            // Threads that share a descriptor contend for its count.
            let Ok(dir) = rustix::fs::openat(dir, c".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
                return;
            };
            for (seen, answer) in files.iter().zip(answers) {
                *answer = seen.settled
                    && seen.meta.is_file()
                    && disk::stat(&dir, &seen.entry.name[..]).ok() == Some(seen.meta);
            }
        },
    );
    unchanged
}

/// Makes `inside` hold these sorted names, with what is known of each. Returns whether any came or went.
fn relist(inside: &mut Vec<Seen>, names: impl Iterator<Item = Vec<u8>>) -> bool {
    let (mut known, mut differs) = (std::mem::take(inside).into_iter().peekable(), false);
    for name in names {
        while known.next_if(|seen| seen.entry.name < name).is_some() {
            differs = true;
        }
        let seen = known.next_if(|seen| seen.entry.name == name);
        differs |= seen.is_none();
        inside.push(seen.unwrap_or_else(|| Seen::new(name)));
    }
    differs || known.next().is_some()
}
