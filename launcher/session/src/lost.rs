//! The sweeps that earlier sessions left due: those under way, and those of sessions that lost their watcher.

use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::RunMode;
use agent_shim_sweep::{Findings, Snapshot};
use agent_shim_sys::cgroup::Cgroup;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::terminal::say;
use agent_shim_trail::{Event, Session, State, Trail, Unfinished};
use anyhow::{Result, bail};
use rustix::process::Pid;

use crate::session_dir::SessionDir;
use crate::verdict::Subject;
use crate::{moves, probe, restore, stored, sweeper, verdict};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Brings the trail up to date with what became of it and of this worktree since the last look.
pub fn catch_up(trail: &Trail, dirs: &Dirs, worktree: &Path) -> Result<()> {
    restore::if_new(trail, dirs)?;
    moves::follow(trail, dirs, worktree)
}

/// Sweeps lost sessions, and waits for sweeps that are under way. Those of other worktrees matter for the
/// agents' own settings, but none of them can keep a launch here from starting.
pub fn settle(trail: &Trail, dirs: &Dirs, worktree: &Path) -> Result<()> {
    catch_up(trail, dirs, worktree)?;
    let deadline = Instant::now() + TIMEOUT;
    // Only those that are due now, or a stream of launches would keep this one waiting.
    let (mut due, mut pause) = (sweeps_under_way(trail)?, Duration::from_micros(200));
    while !due.is_empty() && Instant::now() < deadline {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
        let still = sweeps_under_way(trail)?;
        due.retain(|session| still.iter().any(|it| it.id == session.id));
    }
    if let Some(Session { id, .. }) = due.iter().find(|session| overlaps(session, worktree)) {
        bail!("session {id} is still being swept; start again once `agent-shim sessions` no longer lists it");
    }
    for session in trail.unfinished()? {
        if !trail.has_watcher(session.id)? {
            trail.recover_once(session.id, || recover(trail, dirs, &session, Some(worktree)).map(drop))?;
        }
    }
    Ok(())
}

fn overlaps(session: &Session, worktree: &Path) -> bool {
    worktree.starts_with(&session.worktree) || Path::new(&session.worktree).starts_with(worktree)
}

/// An exec'd agent returns to the shell before its watcher has swept.
fn sweeps_under_way(trail: &Trail) -> Result<Vec<Session>> {
    let mut due = Vec::new();
    for session in trail
        .open_sessions()?
        .into_iter()
        .filter(|it| it.state == State::Active && it.run == RunMode::Exec.name())
    {
        let id: SessionId = session.id.parse()?;
        if !Pid::from_raw(session.pid).is_some_and(|agent| id.has_member(agent)) && trail.is_neighbour(id)? {
            due.push(session);
        }
    }
    Ok(due)
}

/// Ends what is left of a session and sweeps it. A launch that is `waiting` elsewhere does not wait for ever.
pub(crate) fn recover(
    trail: &Trail,
    dirs: &Dirs,
    lost: &Unfinished,
    waiting: Option<&Path>,
) -> Result<Findings> {
    let session = trail.find_session(&lost.id.to_string())?;
    let quiet = lost.id.stop();
    let timeout = waiting.filter(|worktree| !overlaps(&session, worktree)).map(|_| 2 * TIMEOUT);
    crate::live::remove(&dirs.state, lost.id);
    let snapshot = stored::snapshot(dirs, &session);
    let mut findings = match &snapshot {
        Ok(snapshot) => sweeper::sweep(snapshot, session.worktree.as_ref(), timeout),
        Err(error) => Findings::incomplete(format!("its snapshot is gone: {error:#}")),
    };
    if snapshot.as_ref().is_ok_and(Snapshot::requires_probe) {
        findings.incomplete.push("what the probe saw was lost with the watcher".into());
    }
    findings.notices.extend(quiet.is_ok().then(|| crate::private_tmp::keep(dirs, lost.id, trail)).flatten());
    findings.incomplete.extend(quiet.as_ref().err().map(ToString::to_string));
    let (subject, verdict) = (
        Subject { id: lost.id, worktree: session.worktree.clone().into(), snapshot: snapshot.as_ref().ok() },
        verdict::of(&findings),
    );
    let worst = verdict.max(session.verdict.unwrap_or(verdict));
    trail.write(|| {
        subject.record(trail, &findings, worst)?;
        trail.log(Some(lost.id), &Event::SessionLost { verdict })?;
        trail.finish_session(lost.id)
    })?;
    probe::history::tell(&probe::configured_socket(dirs), Some(trail), dirs, lost.id, Some(worst));
    say(format_args!(
        "session {} in {} lost its watcher, and has been swept now",
        session.id, session.worktree
    ));
    subject.tell(&findings);
    snapshot.iter().for_each(|snapshot| snapshot.close(&findings));
    if quiet.is_ok() {
        let _ = SessionDir(lost.dir.clone()).remove();
        Cgroup::remove_lost(lost.id);
    }
    Ok(findings)
}
