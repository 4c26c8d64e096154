//! `agent-shim stop`.

use agent_shim_fs::dirs::Dirs;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Event, State, Trail};
use anyhow::{Result, ensure};

use crate::output::print;

pub fn stop(name: &str) -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = crate::sessions::of_this_worktree(&trail, &dirs, name)?;
    let id: SessionId = session.id.parse()?;
    ensure!(id.stop()?, "session {id} has no process left");
    let event = match session.state {
        State::Active => Event::SessionStopped,
        _ => Event::Notice { text: "the operator ended what it had left running".into() },
    };
    // Afterwards, since a trail that cannot be written must not keep an agent running.
    let _ = trail.log(Some(id), &event);
    Ok(print(format_args!("stopped session {}", session.id))?)
}
