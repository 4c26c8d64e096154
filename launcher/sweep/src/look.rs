//! Looking at what is on disk, and reusing what an earlier record proves unchanged.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agent_shim_fs::disk;
use agent_shim_fs::disk::Cursor;
use agent_shim_fs::meta::Meta;
use agent_shim_policy::Place;
use rustix::fs::FileType;

use crate::clock;
use crate::clock::Moment;
use crate::hashing::Reader;
use crate::node::{Content, Node};
use crate::progress::Progress;
use crate::tree::{Entries, Entry, InOrder, SpareNumbers};

/// What one thread keeps from folder to folder.
#[derive(Default)]
pub struct Scanner {
    /// The last device seen, and whether its change times can be believed.
    device: Option<(u64, bool)>,
    reader: Reader,
}

/// An open folder whose entries are being recorded.
pub struct OpenDir<'f> {
    fd: BorrowedFd<'f>,
    pub meta: Meta,
    /// The moment of the launch, if that is past.
    pub launch: Option<Moment>,
    faithful: bool,
    moment: Moment,
    numbers: &'f SpareNumbers,
    reader: &'f mut Reader,
}

/// A name that is worth recording.
pub struct Placed {
    pub name: CString,
    pub place: Place,
    /// It is a file that will be hashed and not kept. The open then does for a `stat`.
    pub hash_at_once: bool,
}

impl Scanner {
    pub fn dir<'f>(
        &'f mut self,
        fd: BorrowedFd<'f>,
        moment: Moment,
        numbers: &'f SpareNumbers,
    ) -> io::Result<OpenDir<'f>> {
        let meta = Meta::from(&rustix::fs::fstat(fd)?);
        let known = self.device.filter(|(device, _)| *device == meta.device);
        let (_, faithful) =
            *self.device.insert(known.unwrap_or_else(|| (meta.device, clock::keeps_faithful_times(fd))));
        Ok(OpenDir { fd, meta, launch: None, faithful, moment, numbers, reader: &mut self.reader })
    }
}

impl OpenDir<'_> {
    /// Whether equal metadata will prove equal content, for this folder or for something in it.
    pub fn settled(&self, meta: &Meta) -> bool {
        self.faithful && self.meta.device == meta.device && self.moment.settled(meta)
    }

    /// Whether the file is as `known` has it, or has been as it is since before the launch.
    fn is_same(&self, known: &Entry, meta: &Meta) -> bool {
        let old = &known.node.meta;
        let is_older = |launch: Moment| {
            (old.device, old.inode) == (meta.device, meta.inode)
                && meta.is_file()
                && old.changed < meta.changed
                && launch.follows(meta)
        };
        known.settled && old == meta || known.may_be_stale() && self.launch.is_some_and(is_older)
    }

    /// The entries of a folder that holds the same names as before. Usually they are the same entries.
    pub fn look_again(
        &mut self,
        known: &Entries,
        is_trusted: impl Fn(&Entry) -> bool,
    ) -> io::Result<Entries> {
        let is_same =
            |entry: &Entry| disk::stat(self.fd, &entry.name).is_ok_and(|meta| self.is_same(entry, &meta));
        let changed = |entry: &Entry| !is_trusted(entry) && !is_same(entry);
        let Some(first) = known.iter().position(changed) else { return Ok(known.clone()) };
        let (same, rest) = known.split_at(first);
        let placed =
            |entry: &Entry| Placed { name: entry.name.clone(), place: entry.place, hash_at_once: false };
        self.look_at_all(rest.iter().map(placed), rest, same.to_vec())
    }

    /// Adds to `entries`.
    pub fn look_at_all(
        &mut self,
        placed: impl ExactSizeIterator<Item = Placed>,
        known: &[Entry],
        mut entries: Vec<Entry>,
    ) -> io::Result<Entries> {
        let mut known = InOrder(known);
        entries.reserve_exact(placed.len());
        for Placed { name, place, hash_at_once } in placed {
            let known = known.get(&name);
            let hashed = (hash_at_once && known.is_none()).then(|| self.reader.read_if_small(self.fd, &name));
            let node = hashed.and_then(Result::ok).map_or_else(|| self.look(&name, known), Ok);
            if let Some(node) = disk::present(node)? {
                entries.push(Entry { name, place, settled: self.settled(&node.meta), node });
            }
        }
        Ok(entries.into())
    }

    pub fn look(&self, name: &CStr, known: Option<&Entry>) -> io::Result<Node> {
        let meta = disk::stat(self.fd, name)?;
        let content = match known.filter(|known| self.is_same(known, &meta)) {
            Some(known) => return Ok(known.node.clone()),
            None if meta.kind() == FileType::Symlink => {
                Content::Link(rustix::fs::readlinkat(self.fd, name, Vec::new())?)
            }
            None if meta.is_dir() => Content::Dir(
                known.and_then(|known| known.node.listing()).unwrap_or_else(|| self.numbers.take()),
            ),
            None => Content::Unread,
        };
        Ok(Node { meta, content })
    }
}

/// What is at one path now. A regular file is hashed if `hash` is set.
pub fn at(cursor: &mut Cursor, path: &[u8], hash: bool) -> io::Result<Node> {
    let (dir, name) = cursor.parent_of(path)?;
    let meta = disk::stat(&dir, name)?;
    let content = match meta.kind() {
        FileType::Symlink => Content::Link(rustix::fs::readlinkat(&dir, name, Vec::new())?),
        FileType::RegularFile if hash => {
            return Ok(Reader::default().read(dir.as_fd(), name, &Progress::default())?.node(false));
        }
        _ => Content::Unread,
    };
    Ok(Node { meta, content })
}
