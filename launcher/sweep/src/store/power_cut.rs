//! Copies are not synced as they are kept, so a power cut can leave one empty while a cache says that it is there.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::{Area, Store, packs};
use crate::node::Hash;

/// The kernel writes a file out well within this time.
const MAX_UNWRITTEN: Duration = Duration::from_secs(600);

/// If the machine has started since `cache` was written, the time after which a copy that it names may be damaged.
pub fn unsafe_since(cache: &Path) -> Option<SystemTime> {
    let written = fs::metadata(cache).ok()?.modified().ok()?;
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    (written.elapsed().ok()? > uptime).then(|| written - MAX_UNWRITTEN)
}

impl Store {
    /// Reads the content if a copy of it was written after `time`.
    pub fn has_survived(&self, hash: &Hash, time: SystemTime) -> bool {
        let packs =
            self.packs().spans_of(hash).map(|span| self.path(Area::Packs, &packs::pack_name(span.pack)));
        let is_late = |path: PathBuf| {
            fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|written| written > time)
        };
        !packs.chain([self.loose_path(hash)]).any(is_late) || self.checked(hash).is_ok()
    }
}
