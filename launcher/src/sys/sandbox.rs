//! Namespaces, mount attributes and Landlock's version.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::UnshareFlags;

use super::checked;

pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<c_void>(), 0usize, VERSION) };
    checked(abi).map(|abi| abi as u32)
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: callers pass namespace flags only, so the descriptor table stays as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Runs `trial` in a short-lived child with new namespaces, while this one-threaded process waits.
pub fn try_in(namespaces: UnshareFlags, trial: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
    struct Job<'a> {
        trial: &'a dyn Fn() -> io::Result<()>,
        result: io::Result<()>,
    }
    extern "C" fn run(job: *mut c_void) -> c_int {
        // SAFETY: `job` is the parent's live local, and the parent is suspended until we exit.
        let job = unsafe { &mut *job.cast::<Job>() };
        job.result = (job.trial)();
        0
    }
    let mut job = Job { trial, result: Err(io::ErrorKind::Interrupted.into()) };
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // Sharing the memory spares the copy of the page tables.
    let flags = namespaces.bits() as c_int | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and CLONE_VFORK keeps the two from running at once.
    let child = checked(unsafe { libc::clone(run, top.cast(), flags, (&raw mut job).cast()) })?;
    // It fails only if the caller ignores SIGCHLD, and then there is nothing to reap.
    let _ = waitpid(Pid::from_raw(child), WaitOptions::empty());
    job.result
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
