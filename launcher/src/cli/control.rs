//! `agent-shim ack` and `agent-shim stop`.

use anyhow::{Result, ensure};

use crate::dirs::{self, Dirs};
use crate::git::Repo;
use crate::members::SessionId;
use crate::output::print;
use crate::trail::Trail;
use crate::watcher::{blocks, lost};

pub fn ack() -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    lost::settle(&trail, &dirs)?;
    let blocks = blocks::standing(&trail, &Repo::discover(&dirs::current()?, &dirs.home).worktree)?;
    blocks::acknowledge(&trail, &blocks)?;
    if blocks.is_empty() {
        print("nothing stops launches here")?;
    }
    Ok(blocks
        .iter()
        .try_for_each(|block| print(format_args!("accepted {}: {}", block.path.display(), block.rule)))?)
}

pub fn stop(name: &str) -> Result<()> {
    let session = Trail::open(&Dirs::find()?.state)?.find_session(name)?;
    ensure!(session.id.parse::<SessionId>()?.stop()?, "session {} has no process left", session.id);
    Ok(print(format_args!("stopped session {}", session.id))?)
}
