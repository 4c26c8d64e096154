//! Opening a session's changes for `diff` and `undo`.

use agent_shim_fs::dirs::Dirs;
use agent_shim_session::{stored, sweeper};
use agent_shim_sweep::Depth;
use agent_shim_sweep::store::Area;
use agent_shim_sweep::undo::Changes;
use agent_shim_sys::terminal::say;
use agent_shim_trail::{Session, State, Trail};
use anyhow::{Result, ensure};

/// Opens the record of a session that is over, and says what it does not cover.
pub fn of_ended(dirs: &Dirs, trail: &Trail, session: &Session) -> Result<Changes> {
    let id = &session.id;
    ensure!(
        session.state != State::Active,
        "session {id} is still running; end it first: agent-shim stop {id}"
    );
    sweep_if_due(dirs, trail, session)?;
    let mut changes = stored::changes(dirs, id)?;
    if String::from_utf8_lossy(&changes.record.worktree) != session.worktree {
        changes.record.move_to(session.worktree.as_bytes());
    }
    if changes.record.swept_late.is_some() {
        say(format_args!("session {id} was swept later, so changes made in between count as its own"));
    }
    if changes.record.depth == Depth::Governing {
        say(format_args!(
            "session {id} recorded only protected and secret paths; to record all of the worktree next time, \
             add `agents: {{{}: {{run: supervise}}}}` to your policy",
            session.agent
        ));
    }
    changes.record.incomplete.iter().for_each(|reason| say(format_args!("not recorded: {reason}")));
    Ok(changes)
}

/// A snapshot outlasts its watcher if the session was lost, or if its last sweep could not be saved.
fn sweep_if_due(dirs: &Dirs, trail: &Trail, session: &Session) -> Result<()> {
    let has = |area: Area| area.path(&dirs.state).join(&session.id).exists();
    let id = session.id.parse()?;
    if !has(Area::Snapshots) || trail.has_watcher(id)? {
        return Ok(());
    }
    // The verdict of a lost session is for the next launch to give, from the same snapshot.
    let is_finished = trail.unfinished()?.iter().all(|unfinished| unfinished.id != id);
    if (is_finished || !has(Area::Records))
        && let Ok(snapshot) = stored::snapshot(dirs, session)
    {
        let findings = sweeper::sweep(&snapshot, None);
        findings
            .notices
            .iter()
            .chain(findings.incomplete.iter().filter(|_| !findings.is_recorded))
            .for_each(say);
        if is_finished {
            snapshot.close(&findings);
        }
    }
    Ok(())
}
