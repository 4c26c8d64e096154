//! Sessions that run at once have a layer each. So that nothing is downloaded twice, each takes from the others'.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use agent_shim_fs::{disk, files};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat};

use super::slot::{Slot, is_sound, upper};
use super::{MAX_DEPTH, open_dir};
use crate::plan::caches::Tool;

const DRAFT: &str = ".agent-shim-draft";

/// Copies the downloads that `cache` lacks, which is the tool's folder as the session sees it.
pub fn take_from_others(slot: &Slot, tool: &Tool, cache: &OwnedFd) {
    let slots = files::entries(slot.dir.parent().unwrap_or(&slot.dir)).map(|entry| entry.path());
    // `own` is beside them, and sessions can write there.
    let is_slot = |dir: &Path| dir.file_name().and_then(|name| name.to_str()?.parse::<u64>().ok()).is_some();
    for other in slots.filter(|other| *other != slot.dir && is_slot(other) && is_sound(other)) {
        for part in tool.linked.iter().chain(tool.copied).chain(tool.shared) {
            // What is missing is downloaded again, so a failure costs only time.
            let _ = copy_part(&upper(&other, tool.name), part, cache);
        }
    }
}

fn copy_part(layer: &Path, part: &str, cache: &OwnedFd) -> io::Result<()> {
    let from = disk::Cursor::default().list(disk::bytes(&layer.join(part)))?;
    let to = part.split('/').try_fold(cache.try_clone()?, |dir, name| made_dir(&dir, name))?;
    copy_dir(&from, &to, 0)
}

fn made_dir(parent: &OwnedFd, name: impl rustix::path::Arg + Copy) -> io::Result<OwnedFd> {
    let make = |_| mkdirat(parent, name, Mode::from_raw_mode(0o777)).and_then(|()| open_dir(parent, name));
    Ok(open_dir(parent, name).or_else(make)?)
}

fn copy_dir(from: &OwnedFd, to: &OwnedFd, depth: usize) -> io::Result<()> {
    for (name, kind) in disk::names(from.as_fd())? {
        let _ = match kind {
            FileType::Directory if depth < MAX_DEPTH => {
                made_dir(to, &*name).and_then(|inner| copy_dir(&open_dir(from, &*name)?, &inner, depth + 1))
            }
            FileType::RegularFile if statat(to, &*name, AtFlags::SYMLINK_NOFOLLOW).is_err() => {
                copy_file(from, to, &name)
            }
            _ => Ok(()),
        };
    }
    Ok(())
}

fn copy_file(from: &OwnedFd, to: &OwnedFd, name: &CStr) -> io::Result<()> {
    let (mut source, meta) = disk::open_in(from, name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let copied = openat(to, DRAFT, flags, Mode::from_raw_mode(meta.mode & 0o777))
        .map_err(io::Error::from)
        .and_then(|draft| io::copy(&mut source, &mut File::from(draft)))
        .and_then(|_| Ok(renameat(to, DRAFT, to, name)?));
    copied.inspect_err(|_| _ = unlinkat(to, DRAFT, AtFlags::empty()))
}
