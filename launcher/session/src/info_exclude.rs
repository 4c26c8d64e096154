//! The accepted lines of a repository's `info/exclude`, which all of its worktrees share.
//!
//! A line there makes files scratch. So that one session can neither stop the others nor loosen their scopes,
//! they go by a copy. It follows the real file only while no linked worktree has a session, and at `ack`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::{disk, files};
use agent_shim_trail::Trail;
use anyhow::{Context, Result};

pub const NAME: &str = "info/exclude";
const MAX_BYTES: u64 = 16 << 20;

/// The lines for a launch. `None` if the repository has only one worktree.
pub fn accepted(trail: &Trail, dirs: &Dirs, repo: &Repo) -> Result<Option<Vec<u8>>> {
    let Some(common) = repo.common_dir.as_ref().filter(|dir| dir.join("worktrees").exists()) else {
        return Ok(None);
    };
    let (real, mut lines) = (common.join(NAME), Vec::new());
    let path = copy_of(dirs, &real);
    let mut read = || -> Result<File> {
        files::make_private(path.parent().unwrap_or(&path))?;
        let mut copy = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        // In this order, since a session records its block before it lets go.
        if copy.try_lock().is_ok() && trail.blocks()?.iter().all(|block| block.path != real) {
            refresh(&copy, &real)?;
        }
        copy.lock_shared()?;
        copy.read_to_end(&mut lines)?;
        Ok(copy)
    };
    let copy =
        read().with_context(|| format!("cannot keep a copy of {} in {}", real.display(), path.display()))?;
    if repo.is_linked() {
        // The lock lasts as long as the watcher.
        std::mem::forget(copy);
    }
    Ok(Some(lines))
}

/// Takes over what is in `real` now, if it is a file that sessions have a copy of.
pub fn accept(dirs: &Dirs, real: &Path) -> io::Result<()> {
    let copy = disk::present(fs::OpenOptions::new().write(true).open(copy_of(dirs, real)))?;
    copy.map_or(Ok(()), |copy| refresh(&copy, real))
}

fn copy_of(dirs: &Dirs, real: &Path) -> PathBuf {
    dirs.state.join("excludes").join(&blake3::hash(disk::bytes(real)).to_hex()[..16])
}

fn refresh(copy: &File, real: &Path) -> io::Result<()> {
    let lines = disk::read(disk::bytes(real), MAX_BYTES).unwrap_or_default();
    copy.write_all_at(&lines, 0)?;
    copy.set_len(lines.len() as u64)
}
