//! The calls that no library here makes safely.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::thread::{UnshareFlags, unshare_unsafe};

/// The supplementary groups that the peer had when it connected.
pub fn peer_groups(socket: impl AsFd) -> io::Result<Vec<u32>> {
    let mut groups = vec![0u32; 64];
    loop {
        let mut size = size_of_val(&groups[..]) as libc::socklen_t;
        let (socket, buffer) = (socket.as_fd().as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `size` bytes, which is the buffer's size.
        let status =
            unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut size) };
        let error = io::Error::last_os_error();
        groups.resize(size as usize / size_of::<u32>(), 0);
        match status {
            0 => return Ok(groups),
            _ if error.raw_os_error() == Some(libc::ERANGE) => {}
            _ => return Err(error),
        }
    }
}

/// Gives the calling thread a mount namespace of its own.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: only `UnshareFlags::FILES` can invalidate other threads' descriptors.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?)
}

/// Reading the kernel's BTF leaves some 25 MB in small pieces, which glibc would keep.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only gives back pages that the allocator holds as free.
    unsafe {
        libc::malloc_trim(0);
    }
}
