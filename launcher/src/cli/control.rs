//! `agent-shim ack` and `agent-shim stop`.

use agent_shim_fs::dirs;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_session::{blocks, lost};
use agent_shim_sys::members::SessionId;
use agent_shim_trail::Trail;
use anyhow::{Result, ensure};

use crate::output::print;

pub fn ack() -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let worktree = Repo::discover(&dirs::current()?, &dirs.home).worktree;
    lost::settle(&trail, &dirs, &worktree)?;
    let blocks = blocks::standing(&trail, &dirs, &worktree)?;
    blocks::acknowledge(&trail, &dirs, &blocks)?;
    if blocks.is_empty() {
        print("nothing stops launches here")?;
    }
    Ok(blocks
        .iter()
        .try_for_each(|block| print(format_args!("accepted {}: {}", block.path.display(), block.rule)))?)
}

pub fn stop(name: &str) -> Result<()> {
    let dirs = Dirs::find()?;
    let session = crate::sessions::of_this_worktree(&Trail::open(&dirs.state)?, &dirs, name)?;
    ensure!(session.id.parse::<SessionId>()?.stop()?, "session {} has no process left", session.id);
    Ok(print(format_args!("stopped session {}", session.id))?)
}
