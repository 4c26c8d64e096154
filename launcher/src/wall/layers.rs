//! Copy-on-write layers over /tmp and the operator's caches.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};

use super::mounts::new_mount;
use crate::plan::caches::{Cache, Caches};
use crate::sys::lock::ByteLocks;

/// One set of a project's cache layers. Two live sessions cannot share one, so each takes the first that is free.
pub struct Slot {
    folder: PathBuf,
    _lock: ByteLocks,
}

impl Slot {
    pub fn take(caches: &Caches) -> io::Result<Self> {
        let lock = ByteLocks::open(&caches.project.join("slots"))?;
        let mut number = 0;
        while !lock.try_take(number)? {
            number += 1;
        }
        Ok(Self { folder: caches.project.join(number.to_string()), _lock: lock })
    }

    pub(super) fn layer_over(&self, cache: &Cache) -> io::Result<OwnedFd> {
        let store = self.folder.join(cache.kind.name);
        // The kernel leaves this mark of a volatile mount, and refuses the next one while it stands.
        let mark = store.join("work/work/incompat/volatile");
        if fs::remove_file(mark.join("dirty")).is_ok() {
            fs::remove_dir(mark)?;
        }
        overlay(&cache.operators, &store, 0o700)
    }
}

/// A detached overlay of `lower`, whose changes go to a folder in `store`.
pub(super) fn overlay(lower: &Path, store: &Path, mode: u32) -> io::Result<OwnedFd> {
    let handle = |path: &Path| open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let made = |name| {
        let path = store.join(name);
        handle(&path).or_else(|_| {
            fs::create_dir_all(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
            io::Result::Ok(handle(&path)?)
        })
    };
    let layers = [("lowerdir", handle(lower)?), ("upperdir", made("upper")?), ("workdir", made("work")?)];
    // Named by descriptor, since a comma or a colon in a path would end the option.
    let options = layers.each_ref().map(|(key, fd)| (*key, crate::paths::to_open(fd)));
    // Without `volatile`, the end of each session would wait for the whole disk.
    new_mount("overlay", &options, &["userxattr", "volatile"])
}
