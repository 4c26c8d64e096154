//! Processes, descriptors and signals. All of the launcher's `unsafe` is here.
#![allow(unsafe_code)]

pub mod accounts;
pub mod cgroup;
pub mod child;
pub mod helper;
pub mod inject;
pub mod kernel;
pub mod lock;
pub mod mapping;
pub mod members;
pub mod process;
pub mod random;
pub mod ready;
pub mod runtime;
pub mod sandbox;
pub mod seccomp;
pub mod signal;
pub mod socket;
pub mod sync;
pub mod terminal;
pub mod usage;
pub mod wire;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// A path that leads to an open file, whatever has become of its name.
pub fn fd_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
