//! Opening what a session that is over has left in the store.

use std::path::Path;

use agent_shim_agents::{Anchors, every_exemption};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_policy::Exemption;
use agent_shim_sweep::Snapshot;
use agent_shim_sweep::steps::Selection;
use agent_shim_sweep::undo::Changes;
use agent_shim_trail::Session;
use anyhow::Result;

pub fn changes(dirs: &Dirs, session: &str) -> Result<Changes> {
    Changes::open(&dirs.state, session, exemptions(dirs, &dirs.home))
}

pub fn steps(dirs: &Dirs, session: &str, selection: Selection) -> Result<Changes> {
    Changes::of_steps(&dirs.state, session, selection, exemptions(dirs, &dirs.home))
}

pub fn snapshot(dirs: &Dirs, session: &Session) -> Result<Snapshot> {
    Snapshot::load(&dirs.state, &session.id, || exemptions(dirs, session.worktree.as_ref()))
}

/// Those of every agent that starts in `cwd`.
pub(crate) fn exemptions(dirs: &Dirs, cwd: &Path) -> Vec<Exemption> {
    every_exemption(Anchors { home: &dirs.home, repo: &Repo::discover(cwd, &dirs.home), cwd })
}
