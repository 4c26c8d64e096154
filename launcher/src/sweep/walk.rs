//! The walk that records a tree's names and metadata, reusing what an earlier record proves unchanged.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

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
use super::tree::{Access, Entry, Gap, InOrder, Listing, ROOTS, Tree};

/// Four times `PATH_MAX`. A folder with a longer path is not looked into, and the sweep is incomplete.
pub const LONGEST_PATH: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Reads the ignore files and indexes. `known` is only a cache.
    Launch,
    /// Takes them from `known`, the record from launch.
    Sweep,
}

pub struct Walk<'w> {
    pub rules: &'w Rules,
    pub known: &'w Tree,
    pub pass: Pass,
    pub tracked: &'w Tracked,
    pub digest: u64,
    pub moment: Moment,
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
    /// Adds `roots`, and all that is beneath them, to `tree`.
    pub fn record(&self, roots: &[Root], tree: &mut Tree) {
        let numbers = AtomicU32::new(tree.listings.len() as u32);
        let (mut worker, mut jobs) = (Worker::default(), Vec::new());
        let entries = &mut tree.listings[ROOTS as usize].entries;
        for root in roots {
            let known = self.known.listing(ROOTS).get(&root.path);
            let Some(mut entry) = self.root(&mut worker, root, known) else { continue };
            let frame = Arc::new(Frame::above(self.rules, &root.path, self.tracked, self.digest));
            jobs.extend(self.descend(&mut entry, known, (ROOTS, b""), &frame, &numbers));
            entries.push(entry);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));

        let workers = pool::drain(jobs, |worker: &mut Worker, job, jobs| {
            let (queued, mut listing) = (jobs.len(), Listing::default());
            if let Err(error) = disk::present(self.list(worker, &job, &mut listing, jobs, &numbers)) {
                jobs.truncate(queued);
                listing = Listing { gap: Some(gap(&job.path, &error)), ..Listing::default() };
            }
            let cost = 4 + listing.entries.len();
            worker.listings.push((job.number, Listing { parent: job.parent, name: job.name, ..listing }));
            cost
        });
        tree.listings.resize_with(numbers.into_inner() as usize, Listing::default);
        for (number, listing) in workers.into_iter().flat_map(|worker| worker.listings) {
            tree.listings[number as usize] = listing;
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
        numbers: &AtomicU32,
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
            (Pass::Launch, _) => self.rules.survey(&job.frame, &job.path, job.place, listing.marks),
            (Pass::Sweep, Some(known)) => (known.setting.clone(), None),
            (Pass::Sweep, None) => (self.rules.setting_of_new(listing.marks, self.known), None),
        };
        let frame = Arc::new(job.frame.enter(self.rules, &job.path, job.place, &setting, index));
        (listing.place, listing.digest, listing.setting) = (job.place, frame.digest, setting);

        let same_rules = |known: &&Listing| {
            known.place == job.place && (self.pass == Pass::Sweep || known.digest == frame.digest)
        };
        let placed = match (unchanged.filter(same_rules), fresh) {
            (Some(known), _) => known.entries.iter().map(|entry| (entry.name.clone(), entry.place)).collect(),
            (None, Some(names)) => self.place_all(job, listing, &frame, names),
            (None, None) => self.place_all(job, listing, &frame, disk::names(folder.fd)?),
        };
        let mut known = InOrder(job.known.map_or(&[], |known| &known.entries));
        listing.entries.reserve_exact(placed.len());
        for (name, place) in placed {
            let known = known.get(&name);
            let Some((node, settled)) = disk::present(self.look(&folder, &name, known))? else { continue };
            let mut entry = Entry { name, place, settled, node };
            jobs.extend(self.descend(&mut entry, known, (job.number, &job.path), &frame, numbers));
            listing.entries.push(entry);
        }
        Ok(())
    }

    /// The names worth recording, with their places.
    fn place_all(
        &self,
        job: &Job,
        listing: &Listing,
        frame: &Frame,
        names: Vec<(CString, FileType)>,
    ) -> Vec<(CString, Place)> {
        let at_launch = job.known.filter(|_| self.pass == Pass::Sweep);
        let mut at_launch = InOrder(at_launch.map_or(&[], |known| &known.entries));
        let mut path = job.path.clone();
        let placed = names.into_iter().filter_map(|(name, kind)| {
            path.truncate(job.path.len());
            disk::push(&mut path, name.to_bytes());
            let before = at_launch.get(&name);
            let tracked = match before {
                Some(entry) => entry.place.tracked,
                None => frame.tracks(&path, kind),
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
            None => Content::Unread,
        };
        Ok((Node { meta, content }, self.settled(folder, &meta)))
    }

    fn settled(&self, folder: &Folder, meta: &Meta) -> bool {
        folder.faithful_device == Some(meta.device) && self.moment.settled(meta)
    }

    /// If `entry` is a folder, numbers it and gives the job of listing it.
    fn descend(
        &self,
        entry: &mut Entry,
        known: Option<&'w Entry>,
        (parent, parent_path): (u32, &[u8]),
        frame: &Arc<Frame<'w>>,
        numbers: &AtomicU32,
    ) -> Option<Job<'w>> {
        let number = entry.node.meta.is_folder().then(|| numbers.fetch_add(1, Ordering::Relaxed))?;
        entry.node.content = Content::Folder(number);
        Some(Job {
            number,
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
