//! Hashes the files of a recorded tree, and keeps their contents as far as the allowance goes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agent_shim_fs::disk;
use agent_shim_fs::disk::Cursor;
use agent_shim_fs::meta::Meta;

use crate::hashing::Reader;
use crate::need::Need;
use crate::node::{Content, Node};
use crate::progress::Progress;
use crate::store::{Batch, Pack, Room, Store};
use crate::tree::{Entry, ROOTS, Tree};
use crate::{need, pool};

const FILES_IN_A_JOB: usize = 128;
const BYTES_IN_A_JOB: u64 = 8 << 20;
/// Fewer files than this are kept one by one, so that everyday runs add no pack.
const WORTH_PACKING: usize = 100;

/// Some files of one listing, by their positions in it.
struct Job {
    listing: u32,
    files: Vec<(usize, Need)>,
}

/// What became of one file.
struct Outcome {
    listing: u32,
    position: usize,
    content: Content,
    /// What it was when it was read, if that is not what the walk saw.
    newer: Option<Box<Meta>>,
    /// It is kept only if the whole batch is.
    batched: bool,
}

#[derive(Default)]
struct Worker {
    cursor: Cursor,
    reader: Reader,
    pack: Option<Pack>,
    outcomes: Vec<Outcome>,
    /// Bytes that were new to the store.
    stored: u64,
    /// Why a file could not be kept.
    failure: Option<io::Error>,
}

struct Pass<'p> {
    tree: &'p Tree,
    store: &'p Store,
    batch: Option<Batch<'p>>,
    room: Room<'p>,
    progress: Progress,
}

/// What a pass added to the store.
pub struct Filled {
    pub bytes: u64,
    /// Why some file could not be kept.
    pub failure: Option<io::Error>,
}

/// The entries of these listings that are worth keeping.
pub fn keepable<'t>(tree: &'t Tree, listings: &[u32]) -> impl Iterator<Item = &'t Entry> {
    listings.iter().flat_map(|number| tree.keepable(*number)).map(|(_, entry)| entry)
}

/// Reads those that `need` asks for. One that cannot be read stays known by its metadata.
pub fn fill(tree: &mut Tree, listings: &[u32], store: &mut Store, need: impl Fn(&Entry) -> Need) -> Filled {
    let (jobs, bytes) = plan(tree, listings, need);
    let to_keep = jobs.iter().flat_map(|job| &job.files).filter(|(_, need)| *need == Need::Keep).count();
    let is_packing = to_keep >= WORTH_PACKING;
    let pass = Pass {
        tree,
        store,
        batch: is_packing.then(|| Batch::new(store)),
        room: store.room(listings.iter().map(|number| tree.listing(*number).entries.len()).sum()),
        progress: Progress::start("reading the worktree", bytes),
    };
    let mut workers = pool::drain(jobs, |worker, job, _| pass.run(worker, job));
    let packs = workers.iter_mut().filter_map(|worker| worker.pack.take()).collect();
    let packed = pass.batch.map_or(Ok(0), |batch| batch.finish(packs));
    if is_packing {
        store.rescan();
    }

    let (mut stored, mut failure) = (0, None);
    for worker in workers {
        for Outcome { listing, position, mut content, newer, batched } in worker.outcomes {
            if let Content::Hashed { kept, .. } = &mut content {
                *kept &= !batched || packed.is_ok();
            }
            let entry = &mut tree.listings[listing as usize].entries.edit()[position];
            entry.node.content = content;
            if let Some(meta) = newer {
                (entry.node.meta, entry.settled) = (*meta, false);
            }
        }
        stored += worker.stored;
        failure = failure.or(worker.failure);
    }
    match packed {
        Ok(bytes) => stored += bytes,
        Err(error) => failure = Some(error),
    }
    let unnoted = (stored > 0).then(|| store.note_growth(stored).err()).flatten();
    Filled { bytes: stored, failure: failure.or(unnoted) }
}

impl Pass<'_> {
    /// Returns what the job cost.
    fn run(&self, worker: &mut Worker, Job { listing, files }: Job) -> usize {
        let entries = &self.tree.listing(listing).entries;
        let dir = (listing != ROOTS).then(|| worker.cursor.enter(&self.tree.path(listing)));
        let mut cost = 0;
        for (position, need) in files {
            let entry = &entries[position];
            let read = match &dir {
                Some(Ok(dir)) => self.read(worker, (dir.as_fd(), entry.name.to_bytes()), entry, need),
                Some(Err(_)) => break,
                None => disk::parent_of(entry.name.to_bytes())
                    .and_then(|(dir, name)| self.read(worker, (dir.as_fd(), name), entry, need)),
            };
            if let Ok((Node { meta, content }, batched)) = read {
                worker.outcomes.push(Outcome {
                    listing,
                    position,
                    content,
                    newer: (meta != entry.node.meta).then(|| Box::new(meta)),
                    batched,
                });
            }
            cost += 4 + entry.node.meta.size as usize / 2048;
        }
        cost
    }

    /// Also returns whether the content went to the batch.
    fn read(
        &self,
        worker: &mut Worker,
        (dir, name): (BorrowedFd, &[u8]),
        entry: &Entry,
        need: Need,
    ) -> io::Result<(Node, bool)> {
        if need == Need::StandIn {
            return Ok((need::program(entry.node.meta), false));
        }
        let hashed = worker.reader.read(dir, name, &self.progress)?;
        if need == Need::Hash {
            return Ok((hashed.node(false), false));
        }
        // The sweep reads governing files, so they wait for no room and do not share the fate of a batch.
        let governs = entry.place.governs();
        let batch = self.batch.as_ref().zip(hashed.whole).filter(|_| !governs);
        let kept = match batch {
            Some((batch, content)) => batch.add(&mut worker.pack, &hashed.hash, content, &self.room),
            None => {
                let make_room = |bytes| if governs { Ok(()) } else { self.room.take(bytes) };
                self.store.keep(&hashed, make_room).map(|bytes| worker.stored += bytes)
            }
        };
        Ok((hashed.node(kept.map_err(|error| worker.failure = Some(error)).is_ok()), batch.is_some()))
    }
}

/// The files to read, and their total size.
fn plan(tree: &Tree, listings: &[u32], need: impl Fn(&Entry) -> Need) -> (Vec<Job>, u64) {
    let (mut jobs, mut total) = (Vec::new(), 0);
    for &listing in listings {
        let (mut files, mut bytes) = (Vec::new(), 0);
        for (position, entry) in tree.keepable(listing) {
            let size = match need(entry) {
                Need::Nothing => continue,
                need => {
                    files.push((position, need));
                    if need == Need::StandIn { 0 } else { entry.node.meta.size }
                }
            };
            (bytes, total) = (bytes + size, total + size);
            if files.len() == FILES_IN_A_JOB || bytes > BYTES_IN_A_JOB {
                jobs.push(Job { listing, files: std::mem::take(&mut files) });
                bytes = 0;
            }
        }
        if !files.is_empty() {
            jobs.push(Job { listing, files });
        }
    }
    (jobs, total)
}

/// Stops believing the cache about contents that the store has lost, so that they are kept afresh.
///
/// A copy that was written after `unsafe_since` may not have reached the disk, and is read to see.
pub fn forget_the_lost(tree: &mut Tree, store: &Store, unsafe_since: Option<std::time::SystemTime>) {
    let is_sound = |hash: &_| unsafe_since.is_none_or(|time| store.has_survived(hash, time));
    let is_lost =
        |entry: &Entry| entry.node.kept().is_some_and(|hash| !store.holds(&entry.node) || !is_sound(hash));
    for listing in tree.listings.iter_mut().filter(|listing| listing.entries.iter().any(is_lost)) {
        for entry in listing.entries.edit().iter_mut().filter(|entry| is_lost(entry)) {
            entry.node.content = Content::Unread;
        }
    }
}
