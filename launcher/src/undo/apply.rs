//! Carries out a plan. Each path changes by one rename or removal, so a killed undo can be run again.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::modes::{self, Loans, READING, WRITING};
use super::plan::{Action, Direction, Plan, Step};
use crate::sweep::disk::{self, Cursor};
use crate::sweep::hashing::Reader;
use crate::sweep::node::{Content, Meta, Node};
use crate::sweep::pool;
use crate::sweep::progress::Progress;
use crate::sweep::record::{Item, Record};
use crate::sweep::store::{self, Shelf, Store};

pub const NOT_EMPTY: &str = "it holds files that undo leaves alone";

struct Undoing<'u> {
    store: &'u Store,
    loans: &'u Loans,
    /// The name under which a path is made, before it is renamed into place.
    partial: String,
}

/// Returns the plan as it turned out, with the steps that failed moved to `left`.
pub fn apply(
    store: &Store,
    loans: &Loans,
    session: &str,
    record: &mut Record,
    direction: Direction,
    mut plan: Plan,
) -> Result<Plan> {
    // The mark keeps the record, and so all that is replaced here, from being pruned.
    store::create(&store.path(Shelf::Undone, session), File::options().create(true).truncate(false))?;
    let undoing = Undoing { store, loans, partial: format!(".agent-shim-undo-{session}") };
    attempt(&mut plan, |step| undoing.keep(&mut record.items[step.item], direction, step));
    record.save(store, session)?;
    // What was kept must outlast a power cut, as the removals will.
    rustix::fs::syncfs(File::open(&store.state)?)?;

    let wanted = |step: &Step| direction.ends(&record.items[step.item]).1;
    let path = |step: &Step| &record.items[step.item].path[..];
    let size = |step: &Step| wanted(step).map_or(0, |node| node.meta.size);
    let progress = Progress::start("restoring", plan.steps.iter().map(size).sum());
    let mut cursor = Cursor::default();
    plan.steps.reverse();
    attempt(&mut plan, |step| undoing.clear(&mut cursor, path(step), wanted(step), step));
    plan.steps.reverse();
    let put_back = |cursor: &mut Cursor, step: &Step| {
        progress.advance(size(step));
        wanted(step).map_or(Ok(()), |wanted| undoing.put_back(cursor, path(step), wanted, step))
    };
    let is_folder = |step: &Step| wanted(step).is_some_and(|node| node.meta.is_folder());
    attempt(&mut plan, |step| if is_folder(step) { put_back(&mut cursor, step) } else { Ok(()) });

    // One thread to a folder, since each lends its folder a temporary name and perhaps a mode.
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for step in plan.steps.iter().filter(|step| !is_folder(step)) {
        by_folder.entry(disk::split(path(step)).0).or_default().push(step);
    }
    let failures = pool::map(by_folder.into_values().collect(), |steps, cursor| {
        let failure = |step: &Step| Some((step.item, put_back(cursor, step).err()?));
        steps.into_iter().filter_map(failure).collect::<Vec<_>>()
    });
    let mut failures: HashMap<_, _> = failures.into_iter().flatten().collect();
    attempt(&mut plan, |step| failures.remove(&step.item).map_or(Ok(()), Err));
    plan.left.sort();
    Ok(plan)
}

fn attempt(plan: &mut Plan, mut act: impl FnMut(&mut Step) -> io::Result<()>) {
    plan.steps
        .retain_mut(|step| act(step).map_err(|error| plan.left.push((step.item, reason(&error)))).is_ok());
}

fn reason(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::DirectoryNotEmpty { NOT_EMPTY.into() } else { error.to_string() }
}

impl Undoing<'_> {
    /// Makes sure that the store holds a file which is about to go, and that the record says so.
    fn keep(&self, item: &mut Item, direction: Direction, step: &Step) -> io::Result<()> {
        let Some(found) =
            step.found.as_ref().filter(|found| found.meta.is_file() && step.action != Action::SetMode)
        else {
            return Ok(());
        };
        let content = match found.hash() {
            Some(hash) if self.store.holds(found) && self.store.checked(hash).is_ok() => {
                Content::Hashed { hash: *hash, kept: true }
            }
            _ => {
                let (folder, name) = disk::parent_of(&item.path)?;
                still_there(folder.as_fd(), name, step)?;
                let mut reader = Reader::default();
                let hashed = self.loans.with(READING, (folder.as_fd(), name, &item.path), || {
                    reader.read(folder.as_fd(), name, &Progress::default())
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
        step: &mut Step,
    ) -> io::Result<()> {
        let Some(is_folder) = step.found.as_ref().map(|found| found.meta.is_folder()) else { return Ok(()) };
        if wanted.is_some_and(|wanted| wanted.meta.is_folder() == is_folder) {
            return Ok(());
        }
        wanted.and_then(Node::hash).map(|hash| self.store.checked(hash)).transpose()?;
        let (folder, name) = cursor.parent_of(path)?;
        still_there(folder.as_fd(), name, step)?;
        self.beside(folder.as_fd(), path, || Ok(remove(folder.as_fd(), name, is_folder)?))?;
        step.found = None;
        Ok(())
    }

    fn put_back(&self, cursor: &mut Cursor, path: &[u8], wanted: &Node, step: &Step) -> io::Result<()> {
        let (folder, name) = cursor.parent_of(path)?;
        let (folder, mode) = (folder.as_fd(), wanted.meta.mode);
        if step.action != Action::SetMode {
            return self.beside(folder, path, || self.restore(folder, name, wanted, step));
        }
        // Another name of the same file may have had its turn.
        let is_done = || disk::stat(folder, name).is_ok_and(|now| now.mode == mode);
        match still_there(folder, name, step) {
            Ok(()) => modes::set(folder, name, mode),
            Err(error) => is_done().then_some(()).ok_or(error),
        }
    }

    /// Runs `write` while `folder`, which holds `path`, is writable.
    fn beside(
        &self,
        folder: BorrowedFd,
        path: &[u8],
        write: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.loans.with(WRITING, (folder, b".", disk::split(path).0), write)
    }

    fn restore(&self, folder: BorrowedFd, name: &[u8], wanted: &Node, step: &Step) -> io::Result<()> {
        let partial = self.partial.as_bytes();
        let discard = || remove(folder, partial, false).or_else(|_| remove(folder, partial, true));
        let _ = discard();
        let placed = self.make(folder, partial, wanted).and_then(|()| {
            still_there(folder, name, step)?;
            let replace = || rustix::fs::renameat(folder, partial, folder, name);
            Ok(match rustix::fs::renameat_with(folder, partial, folder, name, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) if step.found.is_some() => replace(),
                // From file systems without that flag.
                Err(Errno::INVAL) => replace(),
                renamed => renamed,
            }?)
        });
        placed.inspect_err(|_| _ = discard())
    }

    fn make(&self, folder: BorrowedFd, name: &[u8], wanted: &Node) -> io::Result<()> {
        match &wanted.content {
            Content::Link(target) => rustix::fs::symlinkat(target, folder, name)?,
            Content::Folder(_) => rustix::fs::mkdirat(folder, name, Mode::RWXU)?,
            Content::Unread => rustix::fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?,
            Content::Hashed { hash, .. } => {
                let kept = self.store.checked(hash)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(rustix::fs::openat(folder, name, flags, Mode::RUSR)?);
                store::copy(kept.get_ref(), kept.limit(), &file)?;
            }
        }
        // Only root can give a file away. For anyone else it is their own, as any file they save.
        let (user, group) = (Uid::from_raw(wanted.meta.owner.0), Gid::from_raw(wanted.meta.owner.1));
        let _ = rustix::fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        if wanted.meta.kind() == FileType::Symlink {
            Ok(())
        } else {
            modes::set(folder, name, wanted.meta.mode)
        }
    }
}

/// Fails if the file is no longer what the plan saw.
fn still_there(folder: BorrowedFd, name: &[u8], step: &Step) -> io::Result<()> {
    // The change time is left out: removing one name of a file moves it for the others.
    let identity =
        |meta: Meta| (meta.mode, meta.inode, (!meta.is_folder()).then_some((meta.size, meta.modified)));
    if disk::present(disk::stat(folder, name))?.map(identity)
        == step.found.as_ref().map(|found| identity(found.meta))
    {
        return Ok(());
    }
    Err(io::Error::other("it changed during the undo"))
}

fn remove(folder: BorrowedFd, name: &[u8], is_folder: bool) -> Result<(), Errno> {
    rustix::fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
}
