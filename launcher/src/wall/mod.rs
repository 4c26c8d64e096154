//! The wall, raised by the process that then becomes the agent: seals, Landlock, seccomp.

mod filter;
mod landlock;
mod layers;
mod mounts;
mod seals;
mod stand_ins;

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use crate::folder::Folder;

use crate::members::SessionId;
use crate::plan::Plan;
use crate::sweep::Guarded;
pub use landlock::{confine_writes, devices};
pub use layers::Slot;

/// Root keeps these, or it could not work in a checkout that another user owns. None passes a wall.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::NET_BIND_SERVICE);

pub struct Raised {
    /// `None` if the kernel has given this process tree's one listener to someone else.
    pub listener: Option<OwnedFd>,
    /// Indexes of the plan's caches that got no overlay.
    pub redirected: Vec<usize>,
}

/// `guarded` waits for the watcher's walk of the worktree, so it is called as late as possible.
pub fn raise(
    plan: &Plan,
    id: SessionId,
    folder: &Folder,
    slot: Option<&Slot>,
    guarded: impl FnOnce() -> Result<Guarded>,
) -> Result<Raised> {
    let sealed =
        plan.host.namespaces.zip(slot).map(|(namespaces, slot)| seals::apply(plan, namespaces, folder, slot));
    let sealed = sealed.transpose().context("cannot apply the seals")?;
    if sealed.is_none() {
        folder.furnish(plan)?;
    }
    let copies = sealed.as_ref().map_or(&[][..], |sealed| &sealed.copies);
    let ruleset = landlock::rules(plan, folder, copies).context("cannot build the Landlock rules")?;
    let guarded = guarded()?;
    if let Some(sealed) = &sealed {
        sealed.guard_worktree(plan, &guarded).context("cannot seal the worktree")?;
    }
    id.join()
        .context("cannot mark the session's processes; lift the hard limit with `ulimit -H -x unlimited`")?;
    set_no_new_privs(true)?;
    let kept = capabilities(None)?.permitted & KEPT_CAPABILITIES;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    landlock::enforce(ruleset).context("cannot apply Landlock")?;
    let listener = filter::install(plan).context("cannot apply the seccomp filter")?;
    let caches = plan.files.caches.each.iter().enumerate();
    let redirected =
        caches.filter(|(_, cache)| !copies.contains(&cache.operators)).map(|(index, _)| index).collect();
    Ok(Raised { listener, redirected })
}

/// A handle on exactly this path, or `None` if nothing is there for the session to reach.
/// Plans hold no links, so one met here is a trap or a race, and is not followed.
fn handle(path: &Path) -> Result<Option<OwnedFd>> {
    use rustix::io::Errno;
    match openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    ) {
        Ok(fd) => Ok(Some(fd)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NOTCONN | Errno::STALE) => {
            Ok(None)
        }
        Err(error) => Err(error).with_context(|| format!("cannot open {}", path.display())),
    }
}
