//! `agent-shim stop`.

use agent_shim_fs::dirs::Dirs;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::Trail;
use anyhow::{Result, ensure};

use crate::output::print;

pub fn stop(name: &str) -> Result<()> {
    let dirs = Dirs::find()?;
    let session = crate::sessions::of_this_worktree(&Trail::open(&dirs.state)?, &dirs, name)?;
    ensure!(session.id.parse::<SessionId>()?.stop()?, "session {} has no process left", session.id);
    Ok(print(format_args!("stopped session {}", session.id))?)
}
