//! The files of another checkout show that a commit was made there, but only until someone edits them again. So with a
//! scope the tracker looks soon after each, however long the session's own command takes.

use std::thread;
use std::time::{Duration, SystemTime};

use agent_shim_fs::files::entries;

use super::Watch;

const INTERVAL: Duration = Duration::from_millis(250);

pub fn follow(watch: &'static Watch) {
    if watch.launch.plan.scope().is_none() {
        return;
    }
    let mut recorded = last_move(watch);
    let _ = thread::Builder::new().spawn(move || {
        let mut previous = recorded;
        loop {
            thread::sleep(INTERVAL);
            let latest = last_move(watch);
            // Not in the middle of a rebase or the like.
            if latest == std::mem::replace(&mut previous, latest) && latest != recorded {
                recorded = latest;
                let snapshot = watch.fullest_snapshot();
                let mut state = watch.steps.state();
                watch.start_tracker(&mut state, snapshot);
                state.cut(None, None, false);
            }
        }
    });
}

/// When git last logged a move of another worktree's HEAD.
fn last_move(watch: &Watch) -> Option<SystemTime> {
    let repo = &watch.launch.plan.repo;
    let common = repo.common_dir.as_ref()?;
    let all = entries(&common.join("worktrees")).map(|entry| entry.path()).chain([common.clone()]);
    let others = all.filter(|dir| Some(dir) != repo.git_dir.as_ref());
    let logs = others.flat_map(|dir| ["logs/HEAD", "reftable/tables.list"].map(|log| dir.join(log)));
    logs.filter_map(|log| log.symlink_metadata().ok()?.modified().ok()).max()
}
