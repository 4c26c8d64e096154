//! Carries out a plan. Each path changes by one rename or removal, so a killed undo can be run again.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::plan::{Action, Direction, Plan, Step};
use crate::sweep::disk::{self, Cursor};
use crate::sweep::hashing::Reader;
use crate::sweep::node::{Content, Meta, Node};
use crate::sweep::pool;
use crate::sweep::progress::Progress;
use crate::sweep::record::{Item, Record};
use crate::sweep::store::{self, Shelf, Store};

/// Returns the plan as it turned out, with the steps that failed moved to `left`.
pub fn apply(
    store: &Store,
    session: &str,
    record: &mut Record,
    direction: Direction,
    mut plan: Plan,
) -> Result<Plan> {
    // The mark keeps the record, and so all that is replaced here, from being pruned.
    store::create(&store.path(Shelf::Undone, session), File::options().create(true).truncate(false))?;
    attempt(&mut plan, |step| keep(store, &mut record.items[step.item], direction, step));
    record.save(store, session)?;
    // What was kept must outlast a power cut, as the removals will.
    rustix::fs::syncfs(File::open(&store.state)?)?;

    let wanted = |step: &Step| direction.ends(&record.items[step.item]).1;
    let path = |step: &Step| &record.items[step.item].path[..];
    let size = |step: &Step| wanted(step).map_or(0, |node| node.meta.size);
    let progress = Progress::start("restoring", plan.steps.iter().map(size).sum());
    let partial = format!(".agent-shim-undo-{session}");
    let mut cursor = Cursor::default();
    plan.steps.reverse();
    attempt(&mut plan, |step| clear(store, &mut cursor, path(step), wanted(step), step));
    plan.steps.reverse();
    let put_back = |cursor: &mut Cursor, step: &Step| {
        progress.advance(size(step));
        let Some(wanted) = wanted(step) else { return Ok(()) };
        let (folder, name) = cursor.parent_of(path(step))?;
        if step.action == Action::SetMode {
            return still_there(folder.as_fd(), name, step)
                .and_then(|()| set_mode(folder.as_fd(), name, wanted.meta.mode));
        }
        writing_in(folder.as_fd(), || restore(store, folder.as_fd(), (name, &partial), wanted, step))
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

pub const NOT_EMPTY: &str = "it holds files that undo leaves alone";

fn reason(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::DirectoryNotEmpty { NOT_EMPTY.into() } else { error.to_string() }
}

/// Makes sure that the store holds a file which is about to go, and that the record says so.
fn keep(store: &Store, item: &mut Item, direction: Direction, step: &mut Step) -> io::Result<()> {
    let Some(found) =
        step.found.as_ref().filter(|found| found.meta.is_file() && step.action != Action::SetMode)
    else {
        return Ok(());
    };
    let content = match found.hash() {
        Some(hash) if store.holds(found) && store.checked(hash).is_ok() => {
            Content::Hashed { hash: *hash, kept: true }
        }
        _ => {
            let (folder, name) = disk::parent_of(&item.path)?;
            still_there(folder.as_fd(), name, step)?;
            let (mode, mut reader) = (found.meta.mode, Reader::default());
            let unreadable = mode & 0o400 == 0;
            if unreadable {
                set_mode(folder.as_fd(), name, mode | 0o400)?;
            }
            let hashed = reader.read(folder.as_fd(), name, &Progress::default());
            if unreadable {
                set_mode(folder.as_fd(), name, mode)?;
            }
            let hashed = hashed?;
            store.keep(&hashed).map_err(|error| io::Error::other(format!("it cannot be kept: {error}")))?;
            hashed.node(true).content
        }
    };
    let replaced = if direction == Direction::Undo { &mut item.after } else { &mut item.before };
    if let Some(replaced) = replaced {
        replaced.content = content;
    }
    Ok(())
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

/// Removes what has to go, and what a rename could not replace.
fn clear(
    store: &Store,
    cursor: &mut Cursor,
    path: &[u8],
    wanted: Option<&Node>,
    step: &mut Step,
) -> io::Result<()> {
    let Some(is_folder) = step.found.as_ref().map(|found| found.meta.is_folder()) else { return Ok(()) };
    if wanted.is_some_and(|wanted| wanted.meta.is_folder() == is_folder) {
        return Ok(());
    }
    wanted.and_then(Node::hash).map(|hash| store.checked(hash)).transpose()?;
    let (folder, name) = cursor.parent_of(path)?;
    still_there(folder.as_fd(), name, step)?;
    writing_in(folder.as_fd(), || Ok(remove(folder.as_fd(), name, is_folder)?))?;
    step.found = None;
    Ok(())
}

fn remove(folder: BorrowedFd, name: &[u8], is_folder: bool) -> Result<(), Errno> {
    rustix::fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
}

fn restore(
    store: &Store,
    folder: BorrowedFd,
    (name, partial): (&[u8], &str),
    wanted: &Node,
    step: &Step,
) -> io::Result<()> {
    let discard =
        || remove(folder, partial.as_bytes(), false).or_else(|_| remove(folder, partial.as_bytes(), true));
    let _ = discard();
    let placed = make(store, folder, partial, wanted).and_then(|()| {
        still_there(folder, name, step)?;
        match rustix::fs::renameat_with(folder, partial, folder, name, RenameFlags::NOREPLACE) {
            // EINVAL comes from file systems without that flag.
            Err(Errno::EXIST) if step.found.is_some() => {
                Ok(rustix::fs::renameat(folder, partial, folder, name)?)
            }
            Err(Errno::INVAL) => Ok(rustix::fs::renameat(folder, partial, folder, name)?),
            renamed => Ok(renamed?),
        }
    });
    placed.inspect_err(|_| _ = discard())
}

fn make(store: &Store, folder: BorrowedFd, name: &str, wanted: &Node) -> io::Result<()> {
    match &wanted.content {
        Content::Link(target) => rustix::fs::symlinkat(target, folder, name)?,
        Content::Folder(_) => rustix::fs::mkdirat(folder, name, Mode::RWXU)?,
        Content::Unread => rustix::fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?,
        Content::Hashed { hash, .. } => {
            let mut kept = store.checked(hash)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            io::copy(&mut kept, &mut File::from(rustix::fs::openat(folder, name, flags, Mode::RUSR)?))?;
        }
    }
    // Only root can give a file away. For anyone else it is their own, as any file they save.
    let (user, group) = wanted.meta.owner;
    let _ = rustix::fs::chownat(
        folder,
        name,
        Some(Uid::from_raw(user)),
        Some(Gid::from_raw(group)),
        AtFlags::SYMLINK_NOFOLLOW,
    );
    if wanted.meta.kind() == FileType::Symlink {
        Ok(())
    } else {
        set_mode(folder, name.as_bytes(), wanted.meta.mode)
    }
}

/// `fchmodat` would follow a link.
fn set_mode(folder: BorrowedFd, name: &[u8], mode: u32) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, CString::new(name)?, flags, Mode::empty())?;
    if Meta::from(&rustix::fs::fstat(&file)?).kind() == FileType::Symlink {
        return Err(Errno::LOOP.into());
    }
    Ok(rustix::fs::chmod(crate::paths::to_open(&file), Mode::from_raw_mode(mode))?)
}

/// Runs `write`, with the folder writable for just that long if it is not.
fn writing_in(folder: BorrowedFd, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mode = rustix::fs::fstat(folder)?.st_mode;
    if mode & 0o200 != 0 || set_mode(folder, b".", mode | 0o200).is_err() {
        return write();
    }
    let written = write();
    set_mode(folder, b".", mode).and(written)
}
