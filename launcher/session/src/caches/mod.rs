//! Looking after the projects' toolchain caches, which [`crate::plan::caches`] lays out.
//!
//! Sessions shape what is in them, so every step starts from an open folder and follows no link.

pub mod shadows;
pub mod share;
mod slot;
pub mod upkeep;

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, openat};
pub use slot::{Slot, hold};

/// No tool nests its cache deeper.
const MAX_DEPTH: usize = 40;

fn open_dir(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}
