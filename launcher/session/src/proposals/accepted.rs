//! What `ack` or a watcher last wrote to a guarded file. Running sessions know by it that the change is not theirs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::disk;
use agent_shim_fs::git::config;

use super::State;

/// Call it just before the write.
pub fn note(dirs: &Dirs, path: &Path, state: &State) {
    let file = file(dirs, path);
    // Without it a session reports the change, which is the safe side.
    let _ = fs::create_dir_all(super::dir(dirs).join("accepted"))
        .and_then(|()| fs::write(file, digest(path, state) + &exact(state)));
}

pub fn is_accepted(dirs: &Dirs, path: &Path, state: &State, since: SystemTime) -> bool {
    noted(dirs, path, since).is_some_and(|noted| noted.starts_with(&digest(path, state)))
}

/// For a change that [`digest`] passes over.
pub fn is_accepted_exactly(dirs: &Dirs, path: &Path, state: &State, since: SystemTime) -> bool {
    noted(dirs, path, since).is_some_and(|noted| noted.ends_with(&exact(state)))
}

fn exact(state: &State) -> String {
    blake3::hash(state.text().unwrap_or_default()).to_string()
}

fn noted(dirs: &Dirs, path: &Path, since: SystemTime) -> Option<String> {
    let file = file(dirs, path);
    let is_recent = file.metadata().and_then(|found| found.modified()).is_ok_and(|time| time >= since);
    is_recent.then(|| fs::read_to_string(file).ok())?
}

fn file(dirs: &Dirs, path: &Path) -> PathBuf {
    super::dir(dirs).join("accepted").join(&blake3::hash(disk::bytes(path)).to_hex()[..32])
}

/// Git's config may change harmlessly afterwards.
pub fn digest(path: &Path, state: &State) -> String {
    let is_config = path.ends_with("config") || path.ends_with("config.worktree");
    let governing = |text: &[u8]| {
        let mut addresses = config::entries(&config::parse(text)?);
        let is_local = |address: &[u8]| !config::local_remotes(address, path, path).is_empty();
        addresses.retain(|(key, address)| config::is_remote_url(key) && is_local(address));
        Some(format!("{:?}{addresses:?}", config::risky_settings(text)?))
    };
    let text = state.text().filter(|_| is_config).and_then(governing).unwrap_or_else(|| format!("{state:?}"));
    blake3::hash(text.as_bytes()).to_string()
}
