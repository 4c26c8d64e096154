//! The system calls that no safe library offers. All of the launcher's `unsafe` is here.
#![allow(unsafe_code)]

pub mod helper;
pub mod lock;
pub mod mapping;
pub mod process;
pub mod runtime;
pub mod sandbox;
pub mod seccomp;
pub mod signal;
pub mod socket;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
