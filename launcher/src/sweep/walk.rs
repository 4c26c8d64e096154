//! The walk that records a tree's names and metadata, reusing what an earlier record proves unchanged.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use super::clock::{self, Moment};
use super::disk::{self, Cursor};
use super::frame::Frame;
use super::git::index::Tracked;
use super::node::{Content, Meta, Node};
use super::place::{Marks, Place};
use super::pool;
use super::rules::{Root, Rules};
use super::tree::{Access, Entries, Entry, Gap, InOrder, Listing, ROOTS, SpareNumbers, Tree};

/// Four times `PATH_MAX`. A folder with a longer path is not looked into, and the sweep is incomplete.
pub const LONGEST_PATH: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Reads the ignore files and indexes. `known` is only a cache.
    Launch {
        /// Sums up the rules, so that a cached place is used only under the same ones.
        digest: u64,
    },
    /// Takes them from `known`, the record from launch.
    Sweep,
}

pub struct Walk<'w> {
    pub rules: &'w Rules,
    pub tracked: &'w Tracked,
    known: &'w Tree,
    pass: Pass,
    numbers: SpareNumbers,
    moment: Moment,
}

struct Job<'w> {
    number: u32,
    parent: u32,
    name: CString,
    path: Vec<u8>,
    place: Place,
    frame: Arc<Frame<'w>>,
    known: Option<&'w Listing>,
}

impl<'w> Job<'w> {
    fn known_entries(&self) -> &'w [Entry] {
        self.known.map_or(&[], |known| &known.entries)
    }
}

#[derive(Default)]
struct Worker {
    cursor: Cursor,
    /// The last device seen, and whether its change times can be believed.
    device: Option<(u64, bool)>,
    listings: Vec<(u32, Listing)>,
}

/// An open folder whose entries are being recorded.
struct Folder<'f> {
    fd: BorrowedFd<'f>,
    faithful_device: Option<u64>,
}

impl Worker {
    fn folder<'f>(&mut self, fd: BorrowedFd<'f>) -> io::Result<(Folder<'f>, Meta)> {
        let meta = Meta::from(&rustix::fs::fstat(fd)?);
        let device = self.device.filter(|(device, _)| *device == meta.device);
        let (device, faithful) = device.unwrap_or_else(|| (meta.device, clock::keeps_faithful_times(fd)));
        self.device = Some((device, faithful));
        Ok((Folder { fd, faithful_device: faithful.then_some(device) }, meta))
    }
}

impl<'w> Walk<'w> {
    pub fn new(rules: &'w Rules, tracked: &'w Tracked, known: &'w Tree, pass: Pass) -> Self {
        Self { rules, tracked, known, pass, numbers: SpareNumbers::of(known), moment: Moment::now() }
    }

    /// Adds `roots`, and all that is beneath them, to `tree`.
    pub fn record(&self, roots: &[Root], tree: &mut Tree) {
        let (mut worker, mut jobs) = (Worker::default(), Vec::new());
        let digest = if let Pass::Launch { digest } = self.pass { digest } else { 0 };
        let entries = tree.listings[ROOTS as usize].entries.edit();
        for root in roots {
            let known = self.known.listing(ROOTS).get(&root.path);
            let Some(entry) = self.root(&mut worker, root, known) else { continue };
            if entry.node.meta.is_folder() {
                let frame = Arc::new(Frame::above(self.rules, &root.path, self.tracked, digest));
                jobs.extend(self.descend(&entry, known, (ROOTS, b""), &frame));
            }
            entries.push(entry);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));

        let workers = pool::drain(jobs, |worker: &mut Worker, job, jobs| {
            let mut listing = Listing::default();
            if let Err(error) = disk::present(self.list(worker, &job, &mut listing, jobs)) {
                listing = Listing { gap: Some(gap(&job.path, &error)), ..Listing::default() };
            }
            let cost = 4 + listing.entries.len();
            worker.listings.push((job.number, Listing { parent: job.parent, name: job.name, ..listing }));
            cost
        });
        for (number, listing) in workers.into_iter().flat_map(|worker| worker.listings) {
            tree.put(number, listing);
        }
    }

    fn root(&self, worker: &mut Worker, root: &Root, known: Option<&Entry>) -> Option<Entry> {
        let name = CString::new(root.path.clone()).ok()?;
        let found = disk::parent_of(&root.path).and_then(|(parent, name)| {
            let (folder, _) = worker.folder(parent.as_fd())?;
            self.look(&folder, &CString::new(name)?, known)
        });
        let (node, settled) = disk::present(found).unwrap_or(Some((Node::out_of_reach(), false)))?;
        Some(Entry { name, place: root.place, settled, node })
    }

    fn list(
        &self,
        worker: &mut Worker,
        job: &Job<'w>,
        listing: &mut Listing,
        jobs: &mut Vec<Job<'w>>,
    ) -> io::Result<()> {
        if job.path.len() > LONGEST_PATH {
            return Err(io::Error::other(format!("its path is longer than {LONGEST_PATH} bytes")));
        }
        let fd = worker.cursor.list(&job.path)?;
        let (folder, meta) = worker.folder(fd.as_fd())?;
        let unchanged = job.known.filter(|known| known.proof == Some(meta));
        let fresh = if unchanged.is_some() { None } else { Some(disk::names(folder.fd)?) };
        listing.proof = self.settled(&folder, &meta).then_some(meta);
        listing.marks =
            unchanged.map_or_else(|| Marks::of(fresh.as_deref().unwrap_or(&[])), |known| known.marks);
        let (setting, index) = match (self.pass, job.known) {
            (Pass::Launch { .. }, _) => self.rules.survey(&job.frame, &job.path, job.place, listing.marks),
            (Pass::Sweep, Some(known)) => (known.setting.clone(), None),
            (Pass::Sweep, None) => (self.rules.setting_of_new(listing.marks, self.known), None),
        };
        let frame = Arc::new(job.frame.enter(self.rules, &job.path, job.place, &setting, index));
        (listing.place, listing.digest, listing.setting) = (job.place, frame.digest, setting);

        let same_rules = |known: &&Listing| {
            known.place == job.place && (self.pass == Pass::Sweep || known.digest == frame.digest)
        };
        listing.entries = match (unchanged.filter(same_rules), fresh) {
            (Some(known), _) => self.look_again(&folder, &known.entries)?,
            (None, fresh) => {
                let names = fresh.map_or_else(|| disk::names(folder.fd), Ok)?;
                let placed = self.place_all(job, listing, &frame, names);
                self.look_at_all(&folder, placed.into_iter(), job.known_entries(), Vec::new())?
            }
        };
        let mut known = InOrder(job.known_entries());
        for entry in listing.entries.iter().filter(|entry| entry.node.meta.is_folder()) {
            jobs.extend(self.descend(entry, known.get(&entry.name), (job.number, &job.path), &frame));
        }
        Ok(())
    }

    /// The entries of a folder that holds the same names as before. Usually they are the same entries.
    fn look_again(&self, folder: &Folder, known: &Entries) -> io::Result<Entries> {
        let changed = |entry: &Entry| {
            !entry.settled || disk::stat(folder.fd, &entry.name).ok() != Some(entry.node.meta)
        };
        let Some(first) = known.iter().position(changed) else { return Ok(known.clone()) };
        let (same, rest) = known.split_at(first);
        self.look_at_all(
            folder,
            rest.iter().map(|entry| (entry.name.clone(), entry.place)),
            rest,
            same.to_vec(),
        )
    }

    fn look_at_all(
        &self,
        folder: &Folder,
        placed: impl ExactSizeIterator<Item = (CString, Place)>,
        known: &[Entry],
        mut entries: Vec<Entry>,
    ) -> io::Result<Entries> {
        let mut known = InOrder(known);
        entries.reserve_exact(placed.len());
        for (name, place) in placed {
            if let Some((node, settled)) = disk::present(self.look(folder, &name, known.get(&name)))? {
                entries.push(Entry { name, place, settled, node });
            }
        }
        Ok(entries.into())
    }

    /// The names worth recording, with their places.
    fn place_all(
        &self,
        job: &Job,
        listing: &Listing,
        frame: &Frame,
        names: Vec<(CString, FileType)>,
    ) -> Vec<(CString, Place)> {
        let mut at_launch = InOrder(if self.pass == Pass::Sweep { job.known_entries() } else { &[] });
        let (mut path, tracked) = (job.path.clone(), frame.tracked_in(&job.path));
        let placed = names.into_iter().filter_map(|(name, kind)| {
            path.truncate(job.path.len());
            disk::push(&mut path, name.to_bytes());
            let before = at_launch.get(&name);
            let tracked = match before {
                Some(entry) => entry.place.tracked,
                None => tracked.cover(name.to_bytes(), kind),
            };
            let place = frame.place(self.rules, listing.marks, &path, kind, tracked);
            (before.is_some() || self.rules.records(place, listing.marks, name.to_bytes(), kind))
                .then_some((name, place))
        });
        placed.collect()
    }

    fn look(&self, folder: &Folder, name: &CStr, known: Option<&Entry>) -> io::Result<(Node, bool)> {
        let meta = disk::stat(folder.fd, name)?;
        let content = match known.filter(|known| known.settled && known.node.meta == meta) {
            Some(known) => known.node.content.clone(),
            None if meta.kind() == FileType::Symlink => {
                Content::Link(rustix::fs::readlinkat(folder.fd, name, Vec::new())?)
            }
            None if meta.is_folder() => Content::Folder(
                known.and_then(|known| known.node.listing()).unwrap_or_else(|| self.numbers.take()),
            ),
            None => Content::Unread,
        };
        Ok((Node { meta, content }, self.settled(folder, &meta)))
    }

    fn settled(&self, folder: &Folder, meta: &Meta) -> bool {
        folder.faithful_device == Some(meta.device) && self.moment.settled(meta)
    }

    /// If `entry` is a folder, the job of listing it.
    fn descend(
        &self,
        entry: &Entry,
        known: Option<&'w Entry>,
        (parent, parent_path): (u32, &[u8]),
        frame: &Arc<Frame<'w>>,
    ) -> Option<Job<'w>> {
        Some(Job {
            number: entry.node.listing()?,
            parent,
            name: entry.name.clone(),
            path: disk::join(parent_path, entry.name.to_bytes()),
            place: entry.place,
            frame: Arc::clone(frame),
            known: known.and_then(|known| self.known.inside(known)),
        })
    }
}

fn gap(path: &[u8], error: &io::Error) -> Gap {
    let access = disk::parent_of(path).and_then(|(parent, name)| {
        let searchable = rustix::fs::accessat(&parent, name, rustix::fs::Access::EXEC_OK, AtFlags::empty());
        let (owner, _) = disk::stat(&parent, name)?.owner;
        Ok(match searchable {
            Err(Errno::ACCESS) if owner == rustix::process::geteuid().as_raw() => Access::Locked,
            Err(Errno::ACCESS) => Access::Foreign,
            _ => Access::Open,
        })
    });
    Gap { reason: error.to_string(), access: access.unwrap_or(Access::Open) }
}
