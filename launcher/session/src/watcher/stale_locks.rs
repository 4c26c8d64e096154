//! Git's lock files that outlast a session. Each fails a command in every worktree until it is removed.

use std::path::PathBuf;
use std::time::Duration;

use agent_shim_fs::disk;
use agent_shim_fs::files::entries;
use rustix::fs::CWD;

use crate::plan::Plan;

/// Longer than a live git waits for a ref's lock.
const GRACE: Duration = Duration::from_millis(150);
const MAX_FOLDERS: usize = 1000;
const MAX_NAMED: usize = 20;

/// Call it when the session's processes have gone. A lock does not say whose it is, so it is only named.
pub fn notices(plan: &Plan) -> Vec<String> {
    let Some(common) = &plan.repo.common_dir else { return Vec::new() };
    let (mut pending, mut locks) =
        (vec![common.clone(), common.join("refs"), common.join("reftable")], Vec::new());
    for _ in 0..MAX_FOLDERS {
        let Some(dir) = pending.pop() else { break };
        for entry in entries(&dir) {
            if entry.file_name().as_encoded_bytes().ends_with(b".lock") {
                locks.push(entry.path());
            } else if dir != *common && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
    let look = |path: &PathBuf| disk::stat(CWD, path).ok();
    let found: Vec<_> =
        locks.into_iter().take(MAX_NAMED).filter_map(|path| Some((look(&path)?, path))).collect();
    if !found.is_empty() {
        std::thread::sleep(GRACE);
    }
    let stale = found.iter().filter(|(was, path)| look(path).as_ref() == Some(was));
    stale
        .map(|(_, path)| {
            format!("{} is left behind; remove it unless a git is running", plan.shown(path).display())
        })
        .collect()
}
