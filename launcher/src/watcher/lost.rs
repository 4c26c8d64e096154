//! The sweeps that earlier sessions left due: those under way, and those of sessions that lost their watcher.

use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_policy::RunMode;
use anyhow::{Result, ensure};
use rustix::process::Pid;

use super::verdict::{self, Subject};
use crate::dirs::Dirs;
use crate::folder::Folder;
use crate::members::SessionId;
use crate::sweep::{Findings, Snapshot};
use crate::terminal::say;
use crate::trail::{Event, State, Trail, Unfinished};

const PATIENCE: Duration = Duration::from_secs(30);

/// Sweeps lost sessions, and waits for sweeps that are under way.
pub fn settle(trail: &Trail, dirs: &Dirs) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    // Only those that are due now, or a stream of launches would keep this one waiting.
    let (mut due, mut pause) = (sweeps_under_way(trail)?, Duration::from_micros(200));
    while let Some(session) = due.first() {
        ensure!(
            Instant::now() < deadline,
            "session {session} is still being swept; start again once `agent-shim sessions` no longer lists it"
        );
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
        let still = sweeps_under_way(trail)?;
        due.retain(|session| still.contains(session));
    }
    for session in trail.unfinished()? {
        if !trail.has_watcher(session.id)? {
            trail.recover_once(session.id, || recover(trail, dirs, &session))?;
        }
    }
    Ok(())
}

/// An exec'd agent returns to the shell before its watcher has swept.
fn sweeps_under_way(trail: &Trail) -> Result<Vec<SessionId>> {
    let mut due = Vec::new();
    for session in
        trail.open_sessions()?.iter().filter(|it| it.state == State::Active && it.run == RunMode::Exec.name())
    {
        let id: SessionId = session.id.parse()?;
        if !Pid::from_raw(session.pid).is_some_and(|agent| id.has_member(agent)) && trail.is_neighbour(id)? {
            due.push(id);
        }
    }
    Ok(due)
}

fn recover(trail: &Trail, dirs: &Dirs, lost: &Unfinished) -> Result<()> {
    let session = trail.find_session(&lost.id.to_string())?;
    let quiet = lost.id.end_all();
    let snapshot = Snapshot::load(&dirs.state, &session.id);
    let mut findings = match &snapshot {
        Ok(snapshot) => snapshot.sweep(),
        Err(error) => {
            Findings { incomplete: vec![format!("its snapshot is gone: {error:#}")], ..Findings::default() }
        }
    };
    if let Ok(snapshot) = &snapshot
        && snapshot.policy().probe_required
    {
        findings.incomplete.push("what the probe saw was lost with the watcher".into());
    }
    findings.incomplete.extend(quiet.as_ref().err().map(ToString::to_string));
    let (subject, verdict) = (
        Subject { id: lost.id, worktree: Path::new(&session.worktree), snapshot: snapshot.as_ref().ok() },
        verdict::of(&findings),
    );
    trail.write(|| {
        subject.record(trail, &findings, verdict.max(session.verdict.unwrap_or(verdict)))?;
        trail.log(Some(lost.id), &Event::SessionLost { verdict })?;
        trail.finish_session(lost.id)
    })?;
    say(format_args!(
        "session {} in {} lost its watcher, and has been swept now",
        session.id, session.worktree
    ));
    subject.tell(&findings);
    snapshot.iter().for_each(Snapshot::close);
    if quiet.is_ok() {
        let _ = Folder(lost.folder.clone()).remove();
    }
    Ok(())
}
