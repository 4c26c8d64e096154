//! What earlier sessions left for this launch: sweeps that are due, and governing files that changed.

use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_policy::RunMode;
use anyhow::{Result, bail, ensure};
use rustix::process::Pid;

use super::verdict::{self, Subject};
use crate::dirs::Dirs;
use crate::folder::Folder;
use crate::members::SessionId;
use crate::sweep::{Findings, Fingerprint, Snapshot};
use crate::terminal::{self, detail, say};
use crate::trail::{Block, Event, State, Trail, Unfinished};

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
        Subject { id: lost.id, worktree: Path::new(&session.worktree), global: &[] },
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

/// The changes that stop launches in this worktree. Those that were put back are forgotten.
pub fn blocks(trail: &Trail, worktree: &Path) -> Result<Vec<Block>> {
    let is_back = |block: &Block| {
        serde_json::from_value(block.was.clone()).is_ok_and(|was: Fingerprint| was.matches(&block.path))
    };
    let (back, changed): (Vec<_>, Vec<_>) = trail.blocks_on(worktree)?.into_iter().partition(is_back);
    back.iter().try_for_each(|block| trail.lift_block(block))?;
    Ok(changed)
}

pub fn acknowledge(trail: &Trail, blocks: &[Block]) -> Result<()> {
    trail.write(|| {
        blocks.iter().try_for_each(|block| {
            trail.lift_block(block)?;
            trail.log(
                block.session.parse().ok(),
                &Event::Acknowledged { path: block.path.to_string_lossy().into() },
            )
        })
    })
}

pub fn refuse_while_blocked(trail: &Trail, state: &Path, worktree: &Path) -> Result<()> {
    let blocks = blocks(trail, worktree)?;
    let Some(first) = blocks.first() else { return Ok(()) };
    say("files that govern agents or git changed in an earlier session:");
    for block in &blocks {
        detail(format_args!("{}: {} (session {})", block.path.display(), block.rule, block.session));
        if terminal::is_interactive() {
            crate::undo::change_of(state, &block.session, &block.path)
                .iter()
                .for_each(|line| detail(format_args!("  {line}")));
        }
    }
    if terminal::confirm("Accept these changes and start?") {
        return acknowledge(trail, &blocks);
    }
    bail!(
        "{} changed; review it with `agent-shim diff {}`, then put it back or run `agent-shim ack`",
        first.path.display(),
        first.session
    )
}
