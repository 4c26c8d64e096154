//! What a session leaves in a private `/tmp`. It stays for as long as the session's record does.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::files::entries;
use agent_shim_fs::removal::remove_tree;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::Trail;

use crate::stored;

const MAX_NAMED: usize = 10;
/// A launch has no row yet when it makes its folder.
const MIN_AGE: Duration = Duration::from_secs(60 * 60);

/// Holds the layer's folders.
pub fn store(dirs: &Dirs, id: SessionId) -> PathBuf {
    dirs.state.join("tmp").join(id.to_string())
}

/// Call it when no process of the session is left. Returns the notice, if there is anything to keep.
pub fn keep(dirs: &Dirs, id: SessionId, trail: &Trail) -> Option<String> {
    let (store, mut names) = (store(dirs, id), Vec::new());
    let upper = store.join("upper");
    let mut pending = vec![upper.exists().then(|| upper.clone())?];
    while let Some(dir) = pending.pop().filter(|_| names.len() <= MAX_NAMED) {
        for (kind, path) in entries(&dir).filter_map(|entry| Some((entry.file_type().ok()?, entry.path()))) {
            match kind.is_dir() {
                true => pending.push(path),
                // A device marks a file that was removed.
                false if kind.is_char_device() || kind.is_socket() => {}
                false => names.extend(path.strip_prefix(&upper).map(|name| name.display().to_string())),
            }
        }
    }
    let _ = remove_tree(&if names.is_empty() { store.clone() } else { store.join("work") });
    prune(dirs, store.parent()?, trail);
    names.sort();
    let more = if names.len() > MAX_NAMED { " and more" } else { "" };
    names.truncate(MAX_NAMED);
    (!names.is_empty()).then(|| {
        format!(
            "the session left {}{more} in its own /tmp, which is kept in {}",
            names.join(", "),
            upper.display()
        )
    })
}

fn prune(dirs: &Dirs, all: &Path, trail: &Trail) {
    let Ok(unfinished) = trail.unfinished() else { return };
    for entry in entries(all) {
        let id = entry.file_name().to_string_lossy().into_owned();
        let age = fs::metadata(entry.path()).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        if age > Some(MIN_AGE)
            && !unfinished.iter().any(|session| session.id.to_string() == id)
            && stored::changes(dirs, &id).is_err()
        {
            let _ = remove_tree(&entry.path());
        }
    }
}
