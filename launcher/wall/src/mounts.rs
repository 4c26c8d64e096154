//! Detached mounts: made or copied first, and attached later.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use agent_shim_sys::sandbox::make_read_only;
use anyhow::{Context, Result};
use rustix::fs::{FileType, fstat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::handle::handle;

pub fn new_mount(kind: &str, options: &[(&str, String)], flags: &[&str]) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(key, value)| fsconfig_set_string(&context, *key, value))?;
    flags.iter().try_for_each(|flag| fsconfig_set_flag(&context, *flag))?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

pub fn clone_tree(source: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    use OpenTreeFlags as Flags;
    open_tree(
        source,
        "",
        Flags::OPEN_TREE_CLONE | Flags::OPEN_TREE_CLOEXEC | Flags::AT_EMPTY_PATH | Flags::AT_RECURSIVE,
    )
}

pub fn copy_of(path: &Path) -> Result<Option<OwnedFd>> {
    handle(path)?
        .as_ref()
        .map(clone_tree)
        .transpose()
        .with_context(|| format!("cannot bind {}", path.display()))
}

pub fn read_only_copy_of(path: &Path) -> Result<Option<OwnedFd>> {
    let mount = copy_of(path)?;
    mount.iter().try_for_each(|mount| make_read_only(mount.as_fd()))?;
    Ok(mount)
}

/// A target that a stand-in has covered is made anew, so that a worktree in /dev/shm still shows.
pub fn attach(mount: &OwnedFd, path: &Path) -> Result<()> {
    let mut target = handle(path)?;
    if target.is_none()
        && FileType::from_raw_mode(fstat(mount)?.st_mode) == FileType::Directory
        && fs::create_dir_all(path).is_ok()
    {
        target = handle(path)?;
    }
    target.map_or(Ok(()), |target| attach_to(mount, &target, path))
}

/// `target` is a handle on `path`.
pub fn attach_to(mount: &OwnedFd, target: &OwnedFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", target, "", flags).with_context(|| format!("cannot mount on {}", path.display()))
}

pub fn bind_onto_itself(path: &Path, is_read_only: bool) -> Result<()> {
    let Some(target) = handle(path)? else { return Ok(()) };
    let mount = clone_tree(&target).with_context(|| format!("cannot bind {}", path.display()))?;
    if is_read_only {
        make_read_only(mount.as_fd())?;
    }
    attach_to(&mount, &target, path)
}
