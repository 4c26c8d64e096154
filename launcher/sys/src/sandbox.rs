//! Namespaces, mount attributes and Landlock's version.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::thread::UnshareFlags;

use crate::checked;

pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<c_void>(), 0usize, VERSION) };
    checked(abi).map(|abi| abi as u32)
}

/// Unlike the `landlock` crate it does not ask first what kind of file this is, so `access` must suit it.
pub fn add_landlock_rule(ruleset: BorrowedFd, file: BorrowedFd, access: u64) -> io::Result<()> {
    const PATH_BENEATH: u32 = 1;
    #[repr(C, packed)]
    struct PathBeneath(u64, i32);
    let rule = PathBeneath(access, file.as_raw_fd());
    // SAFETY: the structure is the kernel's `landlock_path_beneath_attr`, which that type of rule reads.
    checked(unsafe {
        libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), PATH_BENEATH, &raw const rule, 0u32)
    })
    .map(drop)
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: callers pass namespace flags only, so the descriptor table stays as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Makes a mount and all beneath it read-only.
pub fn make_read_only(mount: BorrowedFd) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path is a C string, and the size is that of the structure.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &attributes, size)
    })
    .map(drop)
}
