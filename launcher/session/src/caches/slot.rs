//! Taking a project's caches into use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agent_shim_fs::removal::remove_tree;
use agent_shim_fs::{disk, files};
use agent_shim_sys::lock::ByteLocks;

use crate::plan::caches::Caches;

/// In a slot whose layers may not have reached the disk. It has the machine's boot id for each session since.
pub(super) const UNSYNCED: &str = "unsynced";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Makes the project's folder, notes that it was used, and keeps it from being pruned while the result lives.
pub fn hold(caches: &Caches) -> io::Result<File> {
    loop {
        files::make_private(&caches.own())?;
        let Some(dir) = disk::present(File::open(&caches.project))? else { continue };
        dir.lock_shared()?;
        // Pruning moves the folder away before it lets go.
        if fs::metadata(&caches.project)
            .is_ok_and(|now| dir.metadata().is_ok_and(|held| held.ino() == now.ino()))
        {
            return dir.set_modified(SystemTime::now()).map(|()| dir);
        }
    }
}

/// One set of a project's cache layers. Two live sessions cannot share one, so each takes the first that is free.
pub struct Slot {
    pub dir: PathBuf,
    _lock: ByteLocks,
}

impl Slot {
    pub fn take(caches: &Caches) -> io::Result<Self> {
        let mut free = (0..).filter_map(|number| Self::try_take(&caches.project, number).transpose());
        let slot = free.next().ok_or(io::ErrorKind::ResourceBusy)??;
        if !is_sound(&slot.dir) {
            remove_tree(&slot.dir)?;
        }
        files::make_private(&slot.dir)?;
        File::options()
            .append(true)
            .create(true)
            .open(slot.dir.join(UNSYNCED))?
            .write_all(&fs::read(BOOT_ID)?)?;
        Ok(slot)
    }

    pub(super) fn try_take(project: &Path, number: u64) -> io::Result<Option<Self>> {
        let lock = ByteLocks::open(&project.join("slots"))?;
        Ok(lock.try_take(number)?.then(|| Self { dir: project.join(number.to_string()), _lock: lock }))
    }
}

/// The layers are volatile: after a crash, a file may have its name and its size and not its content.
pub(super) fn is_sound(slot: &Path) -> bool {
    let is_this_boot = |boots: Vec<u8>| fs::read(BOOT_ID).is_ok_and(|boot| boots.starts_with(&boot));
    fs::read(slot.join(UNSYNCED)).map_or(true, is_this_boot)
}

/// Where a slot keeps what sessions wrote in one tool's cache.
pub(super) fn upper(slot: &Path, tool: impl AsRef<Path>) -> PathBuf {
    slot.join(tool).join("upper")
}
