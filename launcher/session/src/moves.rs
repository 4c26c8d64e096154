//! Following a worktree that was renamed, so that its sessions and its blocks stay with it.
//!
//! A folder is known by its inode and its time of birth. A link of that name in the state folder holds its last path.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::files;
use agent_shim_sweep::Fingerprint;
use agent_shim_sys::random;
use agent_shim_trail::{Block, Trail};
use anyhow::Result;

/// As long as the trail keeps a session.
const MAX_AGE: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// One new worktree in this many looks for links that have expired.
const PRUNE_EVERY: u64 = 64;

pub fn follow(trail: &Trail, dirs: &Dirs, worktree: &Path) -> Result<()> {
    let Some(own) = identity(worktree) else { return Ok(()) };
    let links = dirs.state.join("worktrees");
    let link = links.join(&own);
    let last = fs::read_link(&link).ok();
    // A bind mount gives one folder two paths.
    if last.as_ref().is_some_and(|last| last == worktree || identity(last).as_ref() == Some(&own)) {
        return Ok(());
    }
    trail.write(|| {
        set_aside_for_others(trail, &links, worktree)?;
        if let Some(last) = &last {
            trail.move_sessions(last, worktree)?;
            copy_blocks(trail, last, worktree)?.iter().try_for_each(|block| trail.lift_block(block))?;
        }
        point(&link, worktree);
        Ok(())
    })?;
    if random::number()? % PRUNE_EVERY == 0 {
        let is_old = |it: &fs::DirEntry| {
            it.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_AGE))
        };
        files::entries(&links)
            .filter(|it| is_old(it) && !it.path().exists())
            .for_each(|it| _ = fs::remove_file(it.path()));
    }
    Ok(())
}

/// `None` on a file system that keeps no time of birth, since inodes are used again.
fn identity(dir: &Path) -> Option<String> {
    let found = fs::symlink_metadata(dir).ok()?;
    Some(format!("{}-{}", found.ino(), found.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

/// A new folder has this path. It may be a copy of the earlier one, so the blocks stay. But it may lift them, and
/// the earlier one may turn up elsewhere, so that gets its own.
fn set_aside_for_others(trail: &Trail, links: &Path, worktree: &Path) -> Result<()> {
    if trail.blocks()?.iter().all(|block| block.worktree != worktree) {
        return Ok(());
    }
    for link in files::entries(links).map(|entry| entry.path()) {
        if fs::read_link(&link).is_ok_and(|last| last == worktree) {
            let aside = Path::new("/dev/null").join(link.file_name().unwrap_or_default());
            copy_blocks(trail, worktree, &aside)?;
            point(&link, &aside);
        }
    }
    Ok(())
}

/// Returns the blocks in `from` that now have a twin in `to`.
fn copy_blocks(trail: &Trail, from: &Path, to: &Path) -> Result<Vec<Block>> {
    let moved = |path: &Path| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect::<PathBuf>());
    let mut copied = Vec::new();
    for block in trail.blocks()? {
        if let Some((path, worktree)) = moved(&block.path).zip(moved(&block.worktree)) {
            let was = Fingerprint(block.was.clone()).moved(from, to).0;
            trail.add_block(&Block { path, worktree, was, ..block.clone() })?;
            copied.push(block);
        }
    }
    Ok(copied)
}

/// Without the link a later rename is not followed, which is no reason to refuse a launch.
fn point(link: &Path, target: &Path) {
    let _ = fs::remove_file(link);
    let _ = files::make_private(link.parent().unwrap_or(link)).and_then(|()| symlink(target, link));
}
