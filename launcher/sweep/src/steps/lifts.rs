//! Which lifted guards excuse a change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::files::entries;
use agent_shim_fs::meta::SECOND;
use agent_shim_policy::Lift;

/// A revoked one still covers what was done under it, so it counts for as long as nothing there has changed since.
pub fn in_force(lifts: &[Lift]) -> Vec<Lift> {
    let holds = |lift: &&Lift| lift.until.is_none_or(|time| !has_changed_since(lift.path.as_ref(), time));
    lifts.iter().filter(holds).cloned().collect()
}

fn has_changed_since(path: &Path, time: i64) -> bool {
    let is_later = |found: &std::fs::Metadata| found.ctime() * SECOND + found.ctime_nsec() > time;
    if path.symlink_metadata().is_err() {
        return path
            .ancestors()
            .find_map(|dir| dir.symlink_metadata().ok())
            .is_none_or(|found| is_later(&found));
    }
    let mut pending = vec![PathBuf::from(path)];
    while let Some(path) = pending.pop() {
        match path.symlink_metadata() {
            Ok(found) if !is_later(&found) => pending
                .extend(found.is_dir().then(|| entries(&path)).into_iter().flatten().map(|it| it.path())),
            _ => return true,
        }
    }
    false
}
