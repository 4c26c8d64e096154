//! Hashes the files of a recorded tree, and keeps their contents as far as the allowance goes.

use std::ffi::CStr;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

use super::disk::{self, Cursor};
use super::node::{Content, Hash, Meta, Node};
use super::place::Place;
use super::pool;
use super::progress::Progress;
use super::store::Store;
use super::tree::{Entry, ROOTS, Tree};

/// Files up to this size are read in one piece.
const CHUNK: u64 = 1 << 20;
/// Larger files, which only a sparse one is likely to be, are compared by their metadata.
const LARGEST_HASHED: u64 = 64 << 30;
/// Governing files up to this size are kept whatever the allowance, since judging reads them.
pub const LARGEST_JUDGED: u64 = 16 << 20;
const FILES_IN_A_JOB: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Hash,
    Keep,
}

/// Which files fit `undo.max_size`: the smallest ones.
pub struct Allowance {
    /// Files smaller than this are kept.
    below: u64,
}

impl Allowance {
    pub fn new<'t>(max_size: u64, files: impl Iterator<Item = &'t Entry> + Clone) -> Self {
        let sizes = files.filter(|entry| is_hashed(entry)).map(|entry| entry.node.meta.size);
        if max_size == 0 || sizes.clone().sum::<u64>() <= max_size {
            return Self { below: if max_size == 0 { 0 } else { u64::MAX } };
        }
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable();
        let mut total = 0;
        let first_too_many = sizes.into_iter().find(|size| {
            total += size;
            total > max_size
        });
        Self { below: first_too_many.unwrap_or(u64::MAX) }
    }

    pub fn need(&self, entry: &Entry) -> Need {
        let size = entry.node.meta.size;
        let keep = size < self.below || entry.place.governs() && size <= LARGEST_JUDGED;
        match entry.node.content {
            _ if !is_hashed(entry) => Need::Nothing,
            Content::Unread | Content::Hashed { kept: false, .. } if keep => Need::Keep,
            Content::Unread => Need::Hash,
            _ => Need::Nothing,
        }
    }
}

/// A large program outside the worktree, which is known by its metadata.
pub fn is_program(place: Place, meta: &Meta) -> bool {
    let least_size = if meta.mode & 0o111 == 0 { LARGEST_JUDGED } else { CHUNK };
    place.outside && meta.is_file() && meta.size > least_size
}

/// Stands in for a program's hash. The change time is left out, so that a mode can be put back.
pub fn program_hash(meta: &Meta) -> Hash {
    *blake3::hash(format!("{} {} {}", meta.size, meta.inode, meta.modified).as_bytes()).as_bytes()
}

pub fn is_hashed(entry: &Entry) -> bool {
    let meta = &entry.node.meta;
    meta.is_file()
        && meta.size <= LARGEST_HASHED
        && !entry.place.is_scratch()
        && !is_program(entry.place, meta)
}

/// Reads files one after another.
#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    /// Bytes that were new to the store.
    pub stored: u64,
    /// Why a file could not be kept.
    pub failure: Option<io::Error>,
}

impl Reader {
    /// Hashes a regular file, and keeps it if there is a store.
    pub fn read(
        &mut self,
        folder: BorrowedFd,
        name: impl rustix::path::Arg,
        store: Option<&Store>,
        progress: &Progress,
    ) -> io::Result<Node> {
        let (file, meta) = disk::open_seen(folder, name)?;
        let mut hasher = blake3::Hasher::new();
        // Only the length seen at the start is read, so a file that keeps growing cannot hold the sweep.
        let mut rest = (&file).take(meta.size);
        let piece = meta.size.min(CHUNK) as usize;
        self.buffer.resize(self.buffer.len().max(piece), 0);
        let mut last = 0;
        while let read @ 1.. = rest.read(&mut self.buffer[..piece])? {
            hasher.update(&self.buffer[..read]);
            progress.advance(read as u64);
            last = read;
        }
        let (hash, size) = (*hasher.finalize().as_bytes(), hasher.count());
        let still = || rustix::fs::fstat(&file).is_ok_and(|now| Meta::from(&now) == meta);
        let kept = match store {
            None => return Ok(Node { meta, content: Content::Hashed { hash, kept: false } }),
            Some(store) if size == last as u64 => store.put(&hash, &self.buffer[..last]),
            Some(store) => store.put_file(&hash, &file, size, still),
        };
        self.stored += if matches!(kept, Ok(true)) { size } else { 0 };
        let kept = kept.map_err(|error| self.failure = Some(error)).is_ok();
        Ok(Node { meta, content: Content::Hashed { hash, kept } })
    }
}

#[derive(Default)]
struct Worker {
    cursor: Cursor,
    reader: Reader,
    /// For a listing and a position in it: the content, and whether the file was still what the walk saw.
    read: Vec<(u32, usize, Content, bool)>,
}

/// Reads every file of `tree` that `need` asks for. One that cannot be read stays known by its metadata.
///
/// Returns why some file could not be kept, if that happened.
pub fn fill(tree: &mut Tree, store: &Store, need: impl Fn(&Entry) -> Need + Sync) -> Option<io::Error> {
    let unread_program =
        |entry: &Entry| entry.node.content == Content::Unread && is_program(entry.place, &entry.node.meta);
    for listing in tree.listings.iter_mut().filter(|listing| listing.entries.iter().any(unread_program)) {
        for entry in listing.entries.edit().iter_mut().filter(|entry| unread_program(entry)) {
            entry.node.content = Content::Hashed { hash: program_hash(&entry.node.meta), kept: false };
        }
    }
    let (jobs, bytes) = plan(tree, &need);
    let progress = Progress::start("reading the worktree", bytes);
    let workers = pool::drain(jobs, |worker: &mut Worker, (number, positions), _| {
        let entries = &tree.listing(number).entries;
        let folder = (number != ROOTS).then(|| worker.cursor.enter(&tree.path(number)));
        let mut cost = 0;
        for position in positions {
            let entry = &entries[position];
            let store = (need(entry) == Need::Keep).then_some(store);
            let mut read =
                |folder: BorrowedFd, name: &CStr| worker.reader.read(folder, name, store, &progress);
            let node = match &folder {
                Some(Ok(folder)) => read(folder.as_fd(), &entry.name),
                Some(Err(_)) => break,
                None => disk::parent_of(entry.name.to_bytes())
                    .and_then(|(folder, name)| read(folder.as_fd(), &std::ffi::CString::new(name)?)),
            };
            worker
                .read
                .extend(node.map(|node| (number, position, node.content, node.meta == entry.node.meta)));
            cost += 4 + entry.node.meta.size as usize / 2048;
        }
        cost
    });
    let (mut stored, mut failure) = (0, None);
    for worker in workers {
        for (number, position, content, same) in worker.read {
            let entry = &mut tree.listings[number as usize].entries.edit()[position];
            entry.node.content = content;
            entry.settled &= same;
        }
        stored += worker.reader.stored;
        failure = failure.or(worker.reader.failure);
    }
    failure.or_else(|| (stored > 0).then(|| store.note_growth(stored).err()).flatten())
}

/// The files to read, in batches of one folder each, and their total size.
fn plan(tree: &Tree, need: impl Fn(&Entry) -> Need) -> (Vec<(u32, Vec<usize>)>, u64) {
    let (mut jobs, mut total) = (Vec::new(), 0);
    for (number, listing) in (0..).zip(&tree.listings) {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (position, entry) in listing.entries.iter().enumerate() {
            if need(entry) == Need::Nothing {
                continue;
            }
            batch.push(position);
            bytes += entry.node.meta.size;
            total += entry.node.meta.size;
            if batch.len() == FILES_IN_A_JOB || bytes > 8 * CHUNK {
                jobs.push((number, std::mem::take(&mut batch)));
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            jobs.push((number, batch));
        }
    }
    (jobs, total)
}
