//! Carries out a plan. Each path changes by one rename or removal, so a killed undo can be run again.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agent_shim_fs::disk;
use agent_shim_fs::disk::Cursor;
use agent_shim_fs::meta::Meta;
use anyhow::Result;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::modes;
use super::modes::{ModeJournal, READING, WRITING};
use super::plan::{Direction, Left, Operation, Repair, UndoPlan};
use crate::hashing::Reader;
use crate::node::{Content, Node};
use crate::progress::Progress;
use crate::record::{Item, Record};
use crate::store::{Area, Store};
use crate::{pool, store};

const MAX_DEPTH: usize = 16;

struct Undoing<'u> {
    store: &'u Store,
    journal: &'u ModeJournal,
    /// The name under which a path is made, before it is renamed into place.
    partial: String,
}

/// Saves `record` as the rewind `name` first. Returns the plan as it turned out, with what failed moved to `left`.
pub fn apply(
    store: &Store,
    journal: &ModeJournal,
    name: &str,
    record: &mut Record,
    direction: Direction,
    mut plan: UndoPlan,
) -> Result<UndoPlan> {
    // The mark keeps the record, and so all that is replaced here, from being pruned.
    store::create(&store.path(Area::Undone, name), File::options().create(true).truncate(false))?;
    let session = name.split(super::rewinds::SEPARATOR).next().unwrap_or(name);
    let undoing = Undoing { store, journal, partial: format!(".agent-shim-undo-{session}") };
    attempt(&mut plan, |operation| undoing.keep(&mut record.items[operation.item], direction, operation));
    record.save(store, name)?;
    // What was kept must outlast a power cut, as the removals will.
    rustix::fs::syncfs(File::open(&store.state)?)?;

    let wanted = |operation: &Operation| direction.ends(&record.items[operation.item]).1;
    let path = |operation: &Operation| &record.items[operation.item].path[..];
    let size = |operation: &Operation| wanted(operation).map_or(0, |node| node.meta.size);
    let progress = Progress::start("restoring", plan.operations.iter().map(size).sum());
    let mut cursor = Cursor::default();
    plan.operations.reverse();
    attempt(&mut plan, |operation| undoing.clear(&mut cursor, path(operation), wanted(operation), operation));
    plan.operations.reverse();
    let put_back = |cursor: &mut Cursor, operation: &Operation| {
        progress.advance(size(operation));
        wanted(operation)
            .map_or(Ok(()), |wanted| undoing.put_back(cursor, path(operation), wanted, operation))
    };
    let is_dir = |operation: &Operation| wanted(operation).is_some_and(|node| node.meta.is_dir());
    attempt(&mut plan, |operation| if is_dir(operation) { put_back(&mut cursor, operation) } else { Ok(()) });

    // One thread to a folder, since each lends its folder a temporary name and perhaps a mode.
    let mut by_dir = BTreeMap::<_, Vec<_>>::new();
    for operation in plan.operations.iter().filter(|operation| !is_dir(operation)) {
        by_dir.entry(disk::split(path(operation)).0).or_default().push(operation);
    }
    let failures = pool::map(by_dir.into_values().collect(), |operations, cursor| {
        let failure = |operation: &Operation| Some((operation.item, put_back(cursor, operation).err()?));
        operations.into_iter().filter_map(failure).collect::<Vec<_>>()
    });
    let mut failures: HashMap<_, _> = failures.into_iter().flatten().collect();
    attempt(&mut plan, |operation| failures.remove(&operation.item).map_or(Ok(()), Err));
    plan.left.sort();
    Ok(plan)
}

/// Tries again with the folders that were not empty, now that a git folder has gone from them and left only folders.
pub fn remove_hollow(record: &Record, direction: Direction, plan: &mut UndoPlan) {
    let is_gone = |(item, reason): &mut (usize, Left)| {
        let item = &record.items[*item];
        *reason == Left::NotEmpty
            && direction.ends(item).1.is_none()
            && remove_dirs(&item.path, MAX_DEPTH).is_ok()
    };
    let gone = plan.left.extract_if(.., is_gone);
    plan.operations.extend(gone.map(|(item, _)| Operation { item, action: Repair::Remove, found: None }));
}

fn remove_dirs(path: &[u8], depth: usize) -> io::Result<()> {
    let Some(dir) = disk::present(Cursor::default().list(path))? else { return Ok(()) };
    let names = disk::names(dir.as_fd())?;
    if depth > 0 && names.iter().all(|(_, kind)| *kind == FileType::Directory) {
        names.iter().try_for_each(|(name, _)| remove_dirs(&disk::join(path, name.to_bytes()), depth - 1))?;
    }
    let (parent, name) = disk::parent_of(path)?;
    Ok(remove(parent.as_fd(), name, true)?)
}

fn attempt(plan: &mut UndoPlan, mut act: impl FnMut(&mut Operation) -> io::Result<()>) {
    plan.operations.retain_mut(|operation| {
        act(operation).map_err(|error| plan.left.push((operation.item, error.into()))).is_ok()
    });
}

impl Undoing<'_> {
    /// Makes sure that the store holds a file which is about to go, and that the record says so.
    fn keep(&self, item: &mut Item, direction: Direction, operation: &Operation) -> io::Result<()> {
        let Some(found) = operation
            .found
            .as_ref()
            .filter(|found| found.meta.is_file() && operation.action != Repair::SetMode)
        else {
            return Ok(());
        };
        let content = match found.hash() {
            Some(hash) if self.store.holds(found) && self.store.checked(hash).is_ok() => {
                Content::Hashed { hash: *hash, kept: true }
            }
            _ => {
                let (dir, name) = disk::parent_of(&item.path)?;
                still_there(dir.as_fd(), name, operation)?;
                let mut reader = Reader::default();
                let hashed = self.journal.with(READING, (dir.as_fd(), name, &item.path), || {
                    reader.read(dir.as_fd(), name, &Progress::default())
                })?;
                let kept = self.store.keep(&hashed, |_| Ok(()));
                kept.map_err(|error| io::Error::other(format!("it cannot be kept: {error}")))?;
                hashed.node(true).content
            }
        };
        let replaced = if direction == Direction::Undo { &mut item.after } else { &mut item.before };
        if let Some(replaced) = replaced {
            replaced.content = content;
        }
        Ok(())
    }

    /// Removes what has to go, and what a rename could not replace.
    fn clear(
        &self,
        cursor: &mut Cursor,
        path: &[u8],
        wanted: Option<&Node>,
        operation: &mut Operation,
    ) -> io::Result<()> {
        let Some(is_dir) = operation.found.as_ref().map(|found| found.meta.is_dir()) else { return Ok(()) };
        if wanted.is_some_and(|wanted| wanted.meta.is_dir() == is_dir) {
            return Ok(());
        }
        wanted.and_then(Node::hash).map(|hash| self.store.checked(hash)).transpose()?;
        let (dir, name) = cursor.parent_of(path)?;
        still_there(dir.as_fd(), name, operation)?;
        self.beside(dir.as_fd(), path, || Ok(remove(dir.as_fd(), name, is_dir)?))?;
        operation.found = None;
        Ok(())
    }

    fn put_back(
        &self,
        cursor: &mut Cursor,
        path: &[u8],
        wanted: &Node,
        operation: &Operation,
    ) -> io::Result<()> {
        let (dir, name) = cursor.parent_of(path)?;
        let (dir, mode) = (dir.as_fd(), wanted.meta.mode);
        if operation.action != Repair::SetMode {
            return self.beside(dir, path, || self.restore(dir, name, wanted, operation));
        }
        still_there(dir, name, operation).and_then(|()| modes::set(dir, name, mode))
    }

    /// Runs `write` while `dir`, which holds `path`, is writable.
    fn beside(&self, dir: BorrowedFd, path: &[u8], write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.journal.with(WRITING, (dir, b".", disk::split(path).0), write)
    }

    fn restore(&self, dir: BorrowedFd, name: &[u8], wanted: &Node, operation: &Operation) -> io::Result<()> {
        let partial = self.partial.as_bytes();
        let discard = || remove(dir, partial, false).or_else(|_| remove(dir, partial, true));
        let _ = discard();
        let placed = self.make(dir, partial, wanted).and_then(|()| {
            still_there(dir, name, operation)?;
            let replace = || rustix::fs::renameat(dir, partial, dir, name);
            Ok(match rustix::fs::renameat_with(dir, partial, dir, name, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) if operation.found.is_some() => replace(),
                // From file systems without that flag.
                Err(Errno::INVAL) => replace(),
                renamed => renamed,
            }?)
        });
        placed.inspect_err(|_| _ = discard())
    }

    fn make(&self, dir: BorrowedFd, name: &[u8], wanted: &Node) -> io::Result<()> {
        match &wanted.content {
            Content::Link(target) => rustix::fs::symlinkat(target, dir, name)?,
            Content::Dir(_) => rustix::fs::mkdirat(dir, name, Mode::RWXU)?,
            Content::Unread => rustix::fs::mknodat(dir, name, FileType::Fifo, Mode::empty(), 0)?,
            Content::Hashed { hash, .. } => {
                let kept = self.store.checked(hash)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR)?);
                store::copy(kept.get_ref(), kept.limit(), &file)?;
            }
        }
        // Only root can give a file away. For anyone else it is their own, as any file they save.
        let (user, group) = (Uid::from_raw(wanted.meta.owner.0), Gid::from_raw(wanted.meta.owner.1));
        let _ = rustix::fs::chownat(dir, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        if wanted.meta.kind() == FileType::Symlink { Ok(()) } else { modes::set(dir, name, wanted.meta.mode) }
    }
}

/// Fails if the file is no longer what the plan saw.
fn still_there(dir: BorrowedFd, name: &[u8], operation: &Operation) -> io::Result<()> {
    // The change time and the mode are left out: work on one name of a file moves them for the others.
    let identity =
        |meta: Meta| (meta.kind(), meta.inode, (!meta.is_dir()).then_some((meta.size, meta.modified)));
    if disk::present(disk::stat(dir, name))?.map(identity)
        == operation.found.as_ref().map(|found| identity(found.meta))
    {
        return Ok(());
    }
    Err(io::Error::other("it changed during the undo"))
}

fn remove(dir: BorrowedFd, name: &[u8], is_dir: bool) -> Result<(), Errno> {
    rustix::fs::unlinkat(dir, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })
}
