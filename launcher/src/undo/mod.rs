//! Reviewing what a session changed, and taking it back.

mod apply;
pub mod diff;
mod hunks;
mod modes;
mod patch;
mod plan;
pub mod revert;

use std::path::Path;

use anyhow::{Result, ensure};

use crate::sweep::record::Record;
use crate::sweep::store::{Shelf, Store};
use crate::sweep::{self, Depth, Snapshot, disk};
use crate::terminal;
use crate::trail::{Session, State, Trail};

fn open(state: &Path, session: &str) -> Result<(Store, Record)> {
    let store = Store::open(state)?;
    ensure!(
        store.path(Shelf::Records, session).exists(),
        "session {session} has no record of changes: it was never swept, or the record has been pruned"
    );
    let record = Record::load(&store, session)?;
    Ok((store, record))
}

/// Opens the record of a session that is over, and says what it does not cover.
fn open_ended(state: &Path, trail: &Trail, session: &Session) -> Result<(Store, Record)> {
    let id = &session.id;
    ensure!(
        session.state != State::Active,
        "session {id} is still running; end it first: agent-shim stop {id}"
    );
    sweep_if_due(state, trail, session)?;
    let (store, record) = open(state, id)?;
    if record.swept_late.is_some() {
        terminal::say(format_args!(
            "session {id} was swept later, so changes made in between count as its own"
        ));
    }
    if record.depth == Depth::Governing {
        terminal::say(format_args!(
            "session {id} recorded only protected and secret paths; to record everything, \
             claim a scope or set agents.{}.run: supervise",
            session.agent
        ));
    }
    record.incomplete.iter().for_each(|reason| terminal::say(format_args!("not recorded: {reason}")));
    Ok((store, record))
}

/// A snapshot outlasts its watcher if the session was lost, or if its last sweep could not be saved.
fn sweep_if_due(state: &Path, trail: &Trail, session: &Session) -> Result<()> {
    let has = |shelf: Shelf| shelf.path(state).join(&session.id).exists();
    let id = session.id.parse()?;
    if !has(Shelf::Snapshots) || trail.has_watcher(id)? {
        return Ok(());
    }
    // The verdict of a lost session is for the next launch to give, from the same snapshot.
    let is_finished = trail.unfinished()?.iter().all(|unfinished| unfinished.id != id);
    if (is_finished || !has(Shelf::Records))
        && let Ok(snapshot) = Snapshot::load(state, &session.id)
    {
        snapshot.sweep().notices.iter().for_each(terminal::say);
        if is_finished {
            snapshot.close();
        }
    }
    Ok(())
}

/// A session's patch for display. It ends after the file that takes it past `limit` bytes.
pub fn patch(state: &Path, session: &str, only_violations: bool, limit: usize) -> Result<String> {
    let (store, record) = open(state, session)?;
    let mut text = Vec::new();
    for item in patch::shown(&record, only_violations) {
        if text.len() > limit {
            text.extend(format!("# The rest is left out. See it with: agent-shim diff {session}\n").bytes());
            break;
        }
        text.extend(patch::of(&store, &record, item, patch::Purpose::Reading).text);
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Lines that show how a session changed one path, for `terminal::detail`. None if that is no longer known.
pub fn change_of(state: &Path, session: &str, path: &Path) -> Vec<String> {
    const MOST_LINES: usize = 60;
    let Ok((store, record)) = open(state, session) else { return Vec::new() };
    let named =
        |recorded: &[u8]| disk::as_path(recorded) == path || sweep::shown(&record.worktree, recorded) == path;
    let Some(item) = record.items.iter().find(|item| named(&item.path)) else { return Vec::new() };
    let text = patch::of(&store, &record, item, patch::Purpose::Reading).text;
    let mut lines: Vec<_> =
        String::from_utf8_lossy(&text).lines().map(|line| line.replace('\t', "    ")).collect();
    if lines.len() > MOST_LINES {
        let more = lines.drain(MOST_LINES..).count();
        lines.push(format!(
            "… and {} more; see them with: agent-shim diff {session}",
            crate::terminal::counted(more, "line")
        ));
    }
    lines
}
