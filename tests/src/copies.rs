//! Copies of the launcher that machines hand on to each other.
//!
//! Each machine needs a file of its own, but copying one takes longer than most tests, and an emulator has to translate
//! the code of each new file again.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{built, downloads};

/// One for each checkout.
fn spares() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    built("agent-shim").hash(&mut hasher);
    downloads().join(format!("launchers-{:x}", hasher.finish()))
}

/// A copy keeps the time of its original until something writes to it.
fn is_intact(copy: &Path) -> bool {
    let traits = |path: &Path| path.symlink_metadata().ok().map(|it| (it.len(), it.modified().ok()));
    traits(copy) == traits(&built("agent-shim"))
        && copy.symlink_metadata().is_ok_and(|it| it.mode() & 0o7777 == 0o755 && it.nlink() == 1)
}

/// Moves a spare copy to `path`, if there is one.
pub fn take(path: &Path) -> bool {
    let mut all = fs::read_dir(spares()).into_iter().flatten().flatten();
    all.any(|spare| fs::rename(spare.path(), path).is_ok() && is_intact(path))
}

pub fn give_back(path: &Path) {
    if let (true, Ok(file)) = (is_intact(path), path.metadata()) {
        let _ = fs::create_dir_all(spares())
            .and_then(|()| fs::rename(path, spares().join(file.ino().to_string())));
    }
}
