//! Opening what a description names.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// A handle on exactly this path, or `None` if nothing is there for the session to reach.
/// Descriptions hold no links, so one met here is a trap or a race, and is not followed.
pub fn handle(path: &Path) -> Result<Option<OwnedFd>> {
    open(CWD, path, ResolveFlags::NO_SYMLINKS)
}

/// The same, as a process with this root folder sees it.
pub fn handle_within(root: BorrowedFd, path: &Path) -> Result<Option<OwnedFd>> {
    open(root, path, ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT)
}

/// The same for one name in an open folder.
pub fn handle_in(dir: BorrowedFd, name: &OsStr) -> Result<Option<OwnedFd>> {
    open(dir, Path::new(name), ResolveFlags::NO_SYMLINKS)
}

fn open(dir: BorrowedFd, path: &Path, resolve: ResolveFlags) -> Result<Option<OwnedFd>> {
    match openat2(dir, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), resolve) {
        Ok(fd) => Ok(Some(fd)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NOTCONN | Errno::STALE) => {
            Ok(None)
        }
        Err(error) => Err(error).with_context(|| format!("cannot open {}", path.display())),
    }
}
