//! The session's mounts, seen and changed from outside.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use agent_shim_sys::{child, wire};
use anyhow::{Result, anyhow, ensure};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags, open, statx};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::move_into_link_name_space;

use super::caller::open_within;
use crate::shared::Launch;

/// Runs `work` among a member's mounts. Only a process with one thread can enter them, so it runs in a child.
pub fn change(launch: &Launch, member: Pid, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let enter = || -> Result<()> {
        let namespace = |kind: &str| File::open(format!("/proc/{}/ns/{kind}", member.as_raw_pid()));
        let (user, mounts) = (namespace("user")?, namespace("mnt")?);
        ensure!(launch.id.has_member(member), "the process has ended");
        if user.metadata()?.ino() != std::fs::metadata("/proc/self/ns/user")?.ino() {
            move_into_link_name_space(user.as_fd(), None)?;
        }
        move_into_link_name_space(mounts.as_fd(), None)?;
        work()
    };
    let (pid, stream) =
        child::spawn(|stream| _ = wire::send(stream, &enter().map_err(|error| format!("{error:#}"))))?;
    let result = wire::receive::<Result<(), String>>(&stream);
    let _ = waitpid(Some(pid), WaitOptions::empty());
    result?.map_err(|error| anyhow!(error))
}

pub fn root(member: Pid) -> rustix::io::Result<OwnedFd> {
    open(format!("/proc/{}/root", member.as_raw_pid()), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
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

/// Whether a member has something mounted inside a folder. In doubt it has.
pub fn has_any_beneath(member: Pid, dir: &Path) -> bool {
    let escaped = |byte: &u8| {
        if b" \t\n\\".contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] }
    };
    let start: Vec<_> = dir.as_os_str().as_encoded_bytes().iter().chain(b"/").flat_map(escaped).collect();
    let is_inside =
        |line: &[u8]| line.split(|byte| *byte == b' ').nth(4).is_some_and(|at| at.starts_with(&start));
    let table = std::fs::read(format!("/proc/{}/mountinfo", member.as_raw_pid()));
    table.map_or(true, |table| table.split(|byte| *byte == b'\n').any(is_inside))
}
