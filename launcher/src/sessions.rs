//! Finding the session that a command names.

use agent_shim_fs::dirs::{self, Dirs};
use agent_shim_fs::git::Repo;
use agent_shim_session::lost;
use agent_shim_sys::terminal::say;
use agent_shim_trail::{Session, Trail};
use anyhow::{Context, Result};

pub const LAST: &str = "last";

/// For `undo` and `stop`: `last` is the newest session of this worktree, and of no other.
pub fn of_this_worktree(trail: &Trail, dirs: &Dirs, name: &str) -> Result<Session> {
    let worktree = dirs::current().map(|cwd| Repo::discover(&cwd, &dirs.home).worktree);
    lost::catch_up(trail, dirs, worktree.as_ref().unwrap_or(&dirs.home))?;
    if name != LAST {
        return trail.find_session(name);
    }
    let worktree = worktree?;
    trail.last_session(Some(&worktree))?.with_context(|| {
        format!(
            "{} has had no session; name one by its id, which `agent-shim sessions --all` lists",
            worktree.display()
        )
    })
}

/// For the other commands: where this worktree has had no session, `last` is the newest of all.
pub fn or_newest(trail: &Trail, dirs: &Dirs, name: &str) -> Result<Session> {
    of_this_worktree(trail, dirs, name).or_else(|error| {
        let newest = if name == LAST { trail.last_session(None)? } else { None }.ok_or(error)?;
        say(format_args!(
            "this worktree has had no session, so `last` is {} in {}",
            newest.id, newest.worktree
        ));
        Ok(newest)
    })
}
