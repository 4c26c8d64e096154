//! Giving a new trail the sessions that the store knows, as after a damaged one was moved aside.

use std::fs::File;
use std::path::PathBuf;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::{disk, files};
use agent_shim_sweep::Snapshot;
use agent_shim_sweep::store::Area;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Trail, Verdict};
use anyhow::Result;

use crate::stored;

pub fn if_new(trail: &Trail, dirs: &Dirs) -> Result<()> {
    if trail.has_sessions()? {
        return Ok(());
    }
    let mut found = Vec::new();
    for area in [Area::Snapshots, Area::Records] {
        found.extend(files::entries(&area.path(&dirs.state)).filter_map(|entry| {
            let (name, time) =
                (entry.file_name().into_string().ok()?, entry.metadata().ok()?.modified().ok()?);
            // A running session holds its snapshot.
            File::open(entry.path()).ok()?.try_lock().ok()?;
            Some((time, name.parse::<SessionId>().ok()?, read(dirs, area, &name)?))
        }));
    }
    found.sort_by_key(|(time, ..)| *time);
    found.into_iter().try_for_each(|(time, id, (worktree, verdict))| {
        trail.restore_session(id, &worktree, time.try_into()?, verdict)
    })
}

/// A session's worktree and, if it was swept, its verdict.
fn read(dirs: &Dirs, area: Area, session: &str) -> Option<(PathBuf, Option<Verdict>)> {
    if area == Area::Snapshots {
        return Some((Snapshot::load(&dirs.state, session, Vec::new).ok()?.worktree().into(), None));
    }
    let record = stored::changes(dirs, session).ok()?.record;
    let verdict = match (record.incomplete.is_empty(), record.items.iter().any(|item| item.violation)) {
        (false, _) => Verdict::Incomplete,
        (true, true) => Verdict::Violations,
        (true, false) => Verdict::Clean,
    };
    Some((disk::as_path(&record.worktree).into(), Some(verdict)))
}
