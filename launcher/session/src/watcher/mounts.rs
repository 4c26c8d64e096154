//! The session's mounts, seen and changed from outside.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use agent_shim_sys::{child, wire};
use anyhow::{Result, anyhow};
use rustix::fs::{AtFlags, FileType, OFlags, StatxAttributes, StatxFlags, statx};
use rustix::process::{WaitOptions, waitpid};
use rustix::thread::move_into_link_name_space;

use super::caller::{Caller, open_within};

/// Runs `work` among the caller's mounts. Only a process with one thread can enter them, so it runs in a child.
pub fn change(caller: &Caller, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let enter = || -> Result<()> {
        let (user, mounts) = (File::open(caller.proc("ns/user"))?, File::open(caller.proc("ns/mnt"))?);
        if user.metadata()?.ino() != std::fs::metadata("/proc/self/ns/user")?.ino() {
            move_into_link_name_space(user.as_fd(), None)?;
        }
        move_into_link_name_space(mounts.as_fd(), None)?;
        work()
    };
    caller.confirm()?;
    let (pid, stream) =
        child::spawn(|stream| _ = wire::send(stream, &enter().map_err(|error| format!("{error:#}"))))?;
    let result = wire::receive::<Result<(), String>>(&stream);
    let _ = waitpid(Some(pid), WaitOptions::empty());
    result?.map_err(|error| anyhow!(error))
}

/// What a process with this root sees there, and whether that is mounted on the path.
pub fn seen(root: &OwnedFd, path: &Path) -> Option<(FileType, bool)> {
    let file = open_within(root, path, OFlags::NOFOLLOW).ok()?;
    let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE).ok()?;
    let is_mount = found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    Some((FileType::from_raw_mode(found.stx_mode.into()), is_mount))
}

pub fn is_bare_file(root: &OwnedFd, path: &Path) -> bool {
    seen(root, path) == Some((FileType::RegularFile, false))
}
