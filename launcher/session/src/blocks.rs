//! Governing files that changed in an earlier session, which stop launches until they are put back or accepted.

use std::cell::LazyCell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::disk;
use agent_shim_fs::git::{Marks, Repo};
use agent_shim_sweep::Fingerprint;
use agent_shim_sys::terminal;
use agent_shim_sys::terminal::{detail, say};
use agent_shim_trail::{Block, Event, Trail};
use anyhow::{Result, bail};

use crate::{info_exclude, stored};

/// The changes that wait for `ack` in this worktree. Those that were put back are forgotten.
pub fn standing(trail: &Trail, dirs: &Dirs, worktree: &Path) -> Result<Vec<Block>> {
    let repo = LazyCell::new(|| Repo::discover(worktree, &dirs.home));
    changed(trail, dirs, |block| concerns(block, &repo))
}

/// The same for every worktree.
pub fn all(trail: &Trail, dirs: &Dirs) -> Result<Vec<Block>> {
    changed(trail, dirs, |_| true)
}

/// What `ack --only` calls it. It changes with the file, so that nothing is accepted that came after a review.
pub fn id(block: &Block) -> String {
    let version = block.path.symlink_metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
    let what = format!("{} {version:?}", block.session);
    blake3::hash(&[disk::bytes(&block.path), what.as_bytes()].concat()).to_hex()[..16].into()
}

fn changed(trail: &Trail, dirs: &Dirs, is_meant: impl Fn(&Block) -> bool) -> Result<Vec<Block>> {
    let is_back = |Block { path, was, .. }: &Block| {
        // An agent's settings lie in a folder of their own, in the one where it started.
        let exemptions = stored::exemptions(dirs, path.ancestors().nth(2).unwrap_or(path));
        Fingerprint(was.clone()).matches(path, &exemptions)
    };
    let (back, changed): (Vec<_>, Vec<_>) = trail.blocks()?.into_iter().filter(is_meant).partition(is_back);
    back.iter().try_for_each(|block| trail.lift_block(block))?;
    Ok(changed)
}

fn concerns(Block { path, worktree, .. }: &Block, here: &Repo) -> bool {
    if here.worktree.starts_with(worktree) {
        return true;
    }
    let is_git_dir = |dir: &&Path| dir.ends_with(".git") || Marks::at(disk::bytes(dir)).git_dir;
    match path.ancestors().skip(1).filter(is_git_dir).last().filter(|_| !path.starts_with(worktree)) {
        // What belongs to one linked worktree. `git worktree remove` takes `gitdir`, and its name is used again.
        Some(common) if path.starts_with(common.join("worktrees")) => {
            !path.ends_with("gitdir")
                && here.is_linked()
                && here.git_dir.iter().any(|own| path.starts_with(own))
        }
        Some(common) => {
            here.common_dir.iter().any(|own| own.starts_with(common)) || path.starts_with(&here.worktree)
        }
        // A file outside its worktree, such as an agent's settings or a shim, governs every launch.
        None => !path.starts_with(worktree) || path.starts_with(&here.worktree) || is_exclude_of(path, here),
    }
}

fn is_exclude_of(path: &Path, repo: &Repo) -> bool {
    repo.common_dir.as_ref().is_some_and(|dir| path == dir.join(info_exclude::NAME))
}

pub fn acknowledge(trail: &Trail, dirs: &Dirs, blocks: &[Block]) -> Result<()> {
    blocks.iter().try_for_each(|block| info_exclude::accept(dirs, &block.path))?;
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

pub fn refuse_while_any(trail: &Trail, dirs: &Dirs, worktree: &Path) -> Result<()> {
    let mut blocks = standing(trail, dirs, worktree)?;
    // Where worktrees share `info/exclude`, sessions go by its accepted lines instead.
    blocks.retain(|Block { path, worktree: found_in, .. }| {
        let is_own = path.starts_with(found_in) && found_in == worktree;
        is_own || !is_exclude_of(path, &Repo::discover(worktree, &dirs.home))
    });
    let Some(first) = blocks.first() else { return Ok(()) };
    say("files that govern agents or git changed in an earlier session:");
    for block in &blocks {
        detail(format_args!("{}: {} (session {})", block.path.display(), block.rule, block.session));
        if terminal::is_interactive()
            && let Ok(changes) = stored::changes(dirs, &block.session)
        {
            changes.lines_for(&block.path).iter().for_each(|line| detail(format_args!("  {line}")));
        }
    }
    if terminal::confirm("Accept these changes and start?") {
        return acknowledge(trail, dirs, &blocks);
    }
    bail!(
        "{} changed; review it with `agent-shim diff {}`, then put it back or run `agent-shim ack`",
        first.path.display(),
        first.session
    )
}
