//! The walk that records a tree's names and metadata, folder by folder.

mod frame;

use std::collections::HashSet;
use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use agent_shim_fs::disk;
use agent_shim_fs::disk::Cursor;
use agent_shim_fs::git::Marks;
use agent_shim_fs::git::index::Tracked;
use agent_shim_policy::Place;
pub use frame::{Frame, setting_of_new};
use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use crate::clock::Moment;
use crate::look::{Placed, Scanner};
use crate::node::Node;
use crate::progress::Counter;
use crate::rules::{Root, SessionRules};
use crate::tree::{Closure, Entry, Gap, InOrder, Listing, ROOTS, SpareNumbers, Tree};
use crate::{need, pool, remakeable};

/// Four times `PATH_MAX`. A folder with a longer path is not looked into, and the sweep is incomplete.
const MAX_PATH: usize = 16 << 10;
/// A folder is one thread's work, so the files of a larger one are better hashed later, by all.
const MAX_HASHED_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
pub enum Pass {
    /// Reads the ignore files and indexes. `known` is only a cache.
    Launch {
        /// Sums up the rules, so that a cached place is used only under the same ones.
        digest: u64,
        /// Files are to be hashed, and no allowance has to wait for their sizes.
        hashes_only: bool,
    },
    /// Takes them from `known`, the record from a launch at this moment.
    Sweep(Moment),
}

impl Pass {
    fn launch(self) -> Option<Moment> {
        if let Self::Sweep(moment) = self { Some(moment) } else { None }
    }
}

pub struct Walk<'w> {
    pub rules: &'w SessionRules,
    pub tracked: &'w Tracked,
    known: &'w Tree,
    pass: Pass,
    numbers: SpareNumbers,
    pub moment: Moment,
    only: Option<&'w Revisit>,
}

/// The folders of `known` to look at again. New folders are always looked at.
#[derive(Default)]
pub struct Revisit {
    changed: HashSet<u32>,
    /// Those, and all above them.
    on_the_way: HashSet<u32>,
}

impl Revisit {
    pub fn of(tree: &Tree, changed: HashSet<u32>) -> Self {
        let mut on_the_way = HashSet::new();
        for mut number in changed.iter().copied() {
            while on_the_way.insert(number) {
                number = tree.listing(number).parent;
            }
        }
        Self { changed, on_the_way }
    }
}

struct Job<'w> {
    number: u32,
    parent: u32,
    name: CString,
    path: Vec<u8>,
    place: Place,
    frame: Arc<Frame<'w>>,
    known: Option<&'w Listing>,
    /// Its entries are taken from `known` unseen.
    is_passed: bool,
    /// `known` has the same names.
    is_proven: bool,
    /// It is, or lies in, a folder that a tool can make again.
    is_remakeable: bool,
}

impl<'w> Job<'w> {
    fn known_entries(&self) -> &'w [Entry] {
        self.known.map_or(&[], |known| &known.entries)
    }
}

#[derive(Default)]
struct Worker {
    cursor: Cursor,
    scanner: Scanner,
    listings: Vec<(u32, Listing)>,
}

impl<'w> Walk<'w> {
    pub fn new(rules: &'w SessionRules, tracked: &'w Tracked, known: &'w Tree, pass: Pass) -> Self {
        Self {
            rules,
            tracked,
            known,
            pass,
            numbers: SpareNumbers::of(known),
            moment: Moment::now(),
            only: None,
        }
    }

    pub fn only(self, only: Option<&'w Revisit>) -> Self {
        Self { only, ..self }
    }

    /// Adds `roots`, and all that is beneath them, to `tree`.
    pub fn record(&self, roots: &[Root], tree: &mut Tree) {
        for (number, listing) in self.listings(roots, tree.listings[ROOTS as usize].entries.edit()) {
            tree.put(number, listing);
        }
    }

    /// Adds `roots` to `entries`, and returns the listings beneath them with their numbers.
    pub fn listings(&self, roots: &[Root], entries: &mut Vec<Entry>) -> Vec<(u32, Listing)> {
        let (mut worker, mut jobs) = (Worker::default(), Vec::new());
        let digest = if let Pass::Launch { digest, .. } = self.pass { digest } else { 0 };
        for root in roots {
            let known = self.known.listing(ROOTS).get(&root.path);
            let Some(entry) = self.root(&mut worker, root, known) else { continue };
            if entry.node.meta.is_dir() {
                let frame = Arc::new(Frame::above(self.rules, &root.path, self.tracked, digest));
                jobs.extend(self.descend(&entry, known, (ROOTS, b"", false), &frame));
            }
            entries.push(entry);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));

        let counter = Counter::start();
        let workers = pool::drain(jobs, |worker: &mut Worker, job, jobs| {
            let mut listing = Listing::default();
            if let Err(error) = disk::present(self.list(worker, &job, &mut listing, jobs)) {
                listing = Listing { gap: Some(gap(&job.path, &error)), ..Listing::default() };
            }
            counter.add(listing.entries.len());
            let cost = 4 + listing.entries.len();
            worker.listings.push((job.number, Listing { parent: job.parent, name: job.name, ..listing }));
            cost
        });
        workers.into_iter().flat_map(|worker| worker.listings).collect()
    }

    fn root(&self, worker: &mut Worker, root: &Root, known: Option<&Entry>) -> Option<Entry> {
        let name = CString::new(root.path.clone()).ok()?;
        let now = disk::moved(&root.path);
        let found = disk::parent_of(&now).and_then(|(parent, name)| {
            let dir = worker.scanner.dir(parent.as_fd(), self.moment, &self.numbers)?;
            dir.look(&CString::new(name)?, known).map(|node| (dir.settled(&node.meta), node))
        });
        let (settled, node) = disk::present(found).unwrap_or(Some((false, Node::out_of_reach())))?;
        Some(Entry { name, place: root.place, settled, node })
    }

    fn list(
        &self,
        worker: &mut Worker,
        job: &Job<'w>,
        listing: &mut Listing,
        jobs: &mut Vec<Job<'w>>,
    ) -> io::Result<()> {
        if job.path.len() > MAX_PATH {
            return Err(io::Error::other(format!("its path is longer than {MAX_PATH} bytes")));
        }
        if let Some(known) = job.known.filter(|_| job.is_passed) {
            listing.clone_from(known);
            let frame = job.frame.enter(self.rules, &job.path, job.place, &known.setting, None);
            self.descend_all(job, listing, &Arc::new(frame), jobs);
            return Ok(());
        }
        let is_taken_on_trust =
            |entry: &Entry| job.is_remakeable && self.pass.launch().is_none() && entry.may_be_stale();
        // Most folders are leaves, and the look at one from above then says all.
        if let Some(known) = job.known.filter(|known| {
            let adds_no_rules = !known.marks.ignore_file && !known.marks.has_dot_git();
            let same_rules = self.pass.launch().is_some() || known.digest == job.frame.digest;
            job.is_proven && adds_no_rules && same_rules && known.entries.iter().all(is_taken_on_trust)
        }) {
            listing.clone_from(known);
            return Ok(());
        }
        let fd = worker.cursor.list(&job.path)?;
        let mut dir = worker.scanner.dir(fd.as_fd(), self.moment, &self.numbers)?;
        dir.launch = self.pass.launch();
        let unchanged = job.known.filter(|known| known.proof == Some(dir.meta));
        let fresh = if unchanged.is_some() { None } else { Some(disk::names(fd.as_fd())?) };
        listing.proof = dir.settled(&dir.meta).then_some(dir.meta);
        listing.marks =
            unchanged.map_or_else(|| Marks::of(fresh.as_deref().unwrap_or(&[])), |known| known.marks);
        let (setting, index) = match (self.pass, job.known) {
            (Pass::Launch { .. }, _) => job.frame.survey(self.rules, &job.path, job.place, listing.marks),
            (Pass::Sweep(_), Some(known)) => (known.setting.clone(), None),
            (Pass::Sweep(_), None) => {
                (setting_of_new(self.rules, &job.path, listing.marks, self.known), None)
            }
        };
        let frame = Arc::new(job.frame.enter(self.rules, &job.path, job.place, &setting, index));
        (listing.place, listing.digest, listing.setting) = (job.place, frame.digest, setting);

        let same_rules = |known: &&Listing| {
            known.place == job.place && (self.pass.launch().is_some() || known.digest == frame.digest)
        };
        listing.entries = match (unchanged.filter(same_rules), fresh) {
            (Some(known), _) => dir.look_again(&known.entries, is_taken_on_trust)?,
            (None, fresh) => {
                let names = fresh.map_or_else(|| disk::names(fd.as_fd()), Ok)?;
                let placed = self.place_all(job, listing, &frame, names);
                dir.look_at_all(placed.into_iter(), job.known_entries(), Vec::new())?
            }
        };
        // A `.git` can become a repository and leave no trace in the folder above it.
        if listing.marks.dot_git_dir && listing.get(b".git").is_some_and(|entry| !entry.place.in_git) {
            listing.proof = None;
        }
        self.descend_all(job, listing, &frame, jobs);
        Ok(())
    }

    fn descend_all(&self, job: &Job<'w>, listing: &Listing, frame: &Arc<Frame<'w>>, jobs: &mut Vec<Job<'w>>) {
        let mut known = InOrder(job.known_entries());
        for entry in listing.entries.iter().filter(|entry| entry.node.meta.is_dir()) {
            jobs.extend(self.descend(
                entry,
                known.get(&entry.name),
                (job.number, &job.path, job.is_remakeable),
                frame,
            ));
        }
    }

    /// The names worth recording, with their places.
    fn place_all(
        &self,
        job: &Job,
        listing: &Listing,
        frame: &Frame,
        names: Vec<(CString, FileType)>,
    ) -> Vec<Placed> {
        let hashes =
            matches!(self.pass, Pass::Launch { hashes_only: true, .. }) && names.len() <= MAX_HASHED_AT_ONCE;
        let mut at_launch = InOrder(if self.pass.launch().is_some() { job.known_entries() } else { &[] });
        let (mut path, tracked) = (job.path.clone(), frame.tracked_in(&job.path));
        let placed = names.into_iter().filter_map(|(name, kind)| {
            path.truncate(job.path.len());
            disk::push(&mut path, name.to_bytes());
            let before = at_launch.get(&name);
            let tracked = match before {
                Some(entry) => entry.place.tracked,
                None => tracked.cover(name.to_bytes(), kind),
            };
            let was = self.pass.launch().map(|_| before.map(|entry| entry.place).unwrap_or_default());
            let place = frame.place(self.rules, listing.marks, (&path, kind), tracked, was);
            let hash_at_once = hashes && kind == FileType::RegularFile && need::follows_the_allowance(place);
            (before.is_some() || self.rules.records(place, (job.place, listing.marks), name.to_bytes(), kind))
                .then_some(Placed { name, place, hash_at_once })
        });
        placed.collect()
    }

    /// If `entry` is a folder, the job of listing it.
    fn descend(
        &self,
        entry: &Entry,
        known: Option<&'w Entry>,
        (parent, parent_path, is_remakeable): (u32, &[u8], bool),
        frame: &Arc<Frame<'w>>,
    ) -> Option<Job<'w>> {
        let number = entry.node.listing()?;
        let is_same = known.is_some_and(|known| known.node == entry.node && known.place == entry.place);
        let only = self.only.filter(|_| is_same);
        if only.is_some_and(|only| !only.on_the_way.contains(&number)) {
            return None;
        }
        let known = known.and_then(|known| self.known.inside(known));
        let is_still_remakeable = |it: &Listing| {
            remakeable::is_dir(it) && (it.proof == Some(entry.node.meta) || remakeable::has_name(it))
        };
        Some(Job {
            // A revisit takes the entry unseen from a folder that it passes.
            is_proven: self.only.is_none()
                && known.is_some_and(|it| it.proof == Some(entry.node.meta) && it.place == entry.place),
            is_remakeable: entry.place.is_scratch()
                && (is_remakeable || known.is_some_and(is_still_remakeable)),
            is_passed: only.is_some_and(|only| !only.changed.contains(&number)),
            number,
            parent,
            name: entry.name.clone(),
            path: disk::join(parent_path, entry.name.to_bytes()),
            place: entry.place,
            frame: Arc::clone(frame),
            known,
        })
    }
}

fn gap(path: &[u8], error: &io::Error) -> Gap {
    let access = disk::parent_of(path).and_then(|(parent, name)| {
        let searchable = rustix::fs::accessat(&parent, name, rustix::fs::Access::EXEC_OK, AtFlags::empty());
        let (owner, _) = disk::stat(&parent, name)?.owner;
        Ok(match searchable {
            Err(Errno::ACCESS) if owner == rustix::process::geteuid().as_raw() => Closure::Locked,
            Err(Errno::ACCESS) => Closure::Foreign,
            _ => Closure::Open,
        })
    });
    Gap { reason: error.to_string(), access: access.unwrap_or(Closure::Open) }
}
