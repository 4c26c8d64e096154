//! Opening a session's changes for `steps`, `diff` and `undo`.

use std::time::{Duration, Instant};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::disk;
use agent_shim_session::{live, stored, sweeper};
use agent_shim_sweep::Depth;
use agent_shim_sweep::steps::Selection;
use agent_shim_sweep::store::Area;
use agent_shim_sweep::undo::Changes;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::terminal::say;
use agent_shim_trail::{Session, State, Trail};
use anyhow::{Result, ensure};
use rustix::process::Pid;

/// A first snapshot or a sweep of a very large worktree can take this long.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Opens the chosen changes, and says what they do not cover. Also returns whether the session is running.
pub fn open(dirs: &Dirs, trail: &Trail, session: &Session, selection: Selection) -> Result<(Changes, bool)> {
    let id = &session.id;
    let is_running = settle(dirs, trail, session, true)?;
    let changes = match selection {
        Selection::All if !is_running => stored::changes(dirs, id)?,
        _ => stored::steps(dirs, id, selection)?,
    };
    if String::from_utf8_lossy(&changes.record.worktree) != session.worktree {
        disk::follow_move(&changes.record.worktree, session.worktree.as_bytes());
    }
    if changes.record.swept_late.is_some() {
        say(format_args!("session {id} was swept later, so changes made in between count as its own"));
    }
    if changes.record.depth == Depth::Governing && !Area::Steps.path(&dirs.state).join(id).exists() {
        say(format_args!("session {id} recorded only protected and secret paths"));
    }
    changes.record.incomplete.iter().for_each(|reason| say(format_args!("not recorded: {reason}")));
    Ok((changes, is_running))
}

/// Brings what is stored of a session up to date, and says whether it is running.
/// An exec'd agent returns to the shell before its watcher has swept, so that is waited for.
pub fn settle(dirs: &Dirs, trail: &Trail, session: &Session, is_full: bool) -> Result<bool> {
    let (id, deadline): (SessionId, _) = (session.id.parse()?, Instant::now() + TIMEOUT);
    let mut pause = Duration::from_micros(500);
    while trail.find_session(&session.id)?.state == State::Active {
        let has_agent = Pid::from_raw(session.pid).is_some_and(|agent| id.has_member(agent));
        if has_agent && live::look(&dirs.state, id, is_full)? {
            return Ok(true);
        }
        ensure!(
            Instant::now() < deadline,
            "the watcher of session {id} does not answer; end it: agent-shim stop {id}"
        );
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    sweep_if_due(dirs, trail, session).map(|()| false)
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
        let findings = sweeper::sweep(&snapshot, session.worktree.as_ref(), None);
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
