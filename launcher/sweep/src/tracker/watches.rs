//! Which folders may have changed. Events only say where to look.

use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use agent_shim_fs::disk::Cursor;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::tree::{ROOTS, Tree};

/// A write through a mapping shows only when its file is closed.
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::ONLYDIR);

pub struct Watches {
    /// `None` if the kernel has no queue left for this user.
    queue: Option<OwnedFd>,
    /// The listings of each watch. A folder under two roots has two.
    listings: HashMap<i32, Vec<u32>>,
    /// Folders without a watch, and those whose watch is newer than their listing.
    unsure: HashSet<u32>,
}

impl Watches {
    pub fn new() -> Self {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { queue, listings: HashMap::new(), unsure: HashSet::new() }
    }

    /// Watches these folders, but none that a tool can make again.
    pub fn add(&mut self, tree: &Tree, numbers: &[u32]) {
        let mut cursor = Cursor::default();
        let is_wanted = |number: &&u32| {
            **number != ROOTS && !tree.listing(**number).name.is_empty() && !tree.is_remakeable(**number)
        };
        for number in numbers.iter().filter(is_wanted) {
            let watch = self.queue.as_ref().and_then(|queue| {
                let dir = cursor.enter(&tree.path(*number)).ok()?;
                inotify::add_watch(queue, agent_shim_sys::fd_path(&dir), EVENTS).ok()
            });
            match watch.map(|watch| self.listings.entry(watch).or_default()) {
                Some(listings) if listings.contains(number) => continue,
                Some(listings) => listings.push(*number),
                None => {}
            }
            self.unsure.insert(*number);
        }
    }

    /// The folders to look at since the last call. `None` if that is all of them.
    pub fn take(&mut self) -> Option<HashSet<u32>> {
        let (mut changed, mut is_whole) = (std::mem::take(&mut self.unsure), true);
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut reader = inotify::Reader::new(self.queue.as_ref()?, &mut buffer);
        // A writer that never rests must not hold the step.
        for _ in 0..1 << 16 {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => is_whole = false,
                Ok(event) if event.events().contains(ReadFlags::IGNORED) => {
                    changed.extend(self.listings.remove(&event.wd()).into_iter().flatten());
                }
                Ok(event) => changed.extend(self.listings.get(&event.wd()).into_iter().flatten()),
                Err(Errno::AGAIN) => return is_whole.then_some(changed),
                Err(_) => break,
            }
        }
        None
    }
}
