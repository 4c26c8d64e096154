//! Filling a cache when its tool first runs: from the operator's where no overlay can be had, and else from the
//! layers of the project's other sessions.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Once;
use std::time::Duration;
use std::{fs, io};

use agent_shim_fs::links::real;
use agent_shim_fs::{disk, files};
use agent_shim_sys::ready::is_ready;
use agent_shim_wall as wall;
use rustix::event::PollFlags;
use rustix::fs::{OFlags, fstatfs};

use super::Watch;
use super::caller::open_within;
use crate::caches::{Slot, share};
use crate::plan::Plan;
use crate::plan::caches::Cache;

pub struct Seeds {
    /// For each of the plan's caches.
    filled: Vec<Once>,
    /// The indexes of those with no overlay.
    redirected: Vec<usize>,
}

impl Seeds {
    pub fn new(plan: &Plan, redirected: Vec<usize>) -> Self {
        Self { filled: plan.files.caches.each.iter().map(|_| Once::new()).collect(), redirected }
    }

    /// What must be done before a program with these names starts. It confines its thread for good.
    pub fn before(&'static self, watch: &'static Watch, names: &[String]) -> Option<impl FnOnce() + use<>> {
        let plan = &watch.launch.plan;
        let caches = plan.files.caches.each.iter().zip(&self.filled).enumerate();
        let mut due = caches.filter(|(_, (_, once))| !once.is_completed());
        let (index, (cache, once)) = due
            .find(|(_, (cache, _))| names.iter().any(|name| cache.kind.programs.contains(&name.as_str())))?;
        // What is missing is downloaded again, so a failure costs only time.
        let fill = move || match &watch.launch.slot {
            Some(slot) if !self.redirected.contains(&index) => _ = share(watch, slot, cache),
            _ => _ = seed(plan, cache),
        };
        Some(move || once.call_once(fill))
    }
}

fn share(watch: &Watch, slot: &Slot, cache: &Cache) -> anyhow::Result<()> {
    let root = fs::File::open(format!("/proc/{}/root", watch.agent.as_raw_pid()))?.into();
    let seen = open_within(&root, &cache.operators, OFlags::DIRECTORY)?;
    // Once the agent has ended its pid may be an outsider's, who sees the operator's own folder there.
    let has_ended = is_ready(&watch.agent_handle, PollFlags::IN, Some(Duration::ZERO));
    if !has_ended && fstatfs(&seen)?.f_type == libc::OVERLAYFS_SUPER_MAGIC {
        share::take_from_others(slot, cache.kind, &seen);
    }
    Ok(())
}

fn seed(plan: &Plan, cache: &Cache) -> anyhow::Result<()> {
    // The session can plant links in its cache, and this keeps them from leading anywhere.
    wall::confine_writes(plan.kernel.landlock_abi, &[plan.files.caches.own()])?;
    let own = plan.files.caches.own().join(cache.kind.name);
    for (parts, copy) in [(cache.kind.linked, false), (cache.kind.copied, true)] {
        for part in parts {
            if !plan.judge.hidden.covers(&cache.operators.join(part)) {
                fs::create_dir_all(own.join(part).parent().unwrap_or(&own))?;
                let _ = mirror(&cache.operators.join(part), &own.join(part), copy);
            }
        }
    }
    for name in cache.kind.settings {
        let (file, copy) = (cache.operators.join(name), own.join(name));
        // Those in the session's folder too, since the operator may have removed one.
        let within = [&file, &copy].map(|dir| Vec::from_iter(files::entries(dir).map(|it| it.file_name())));
        match file.is_dir() || copy.is_dir() {
            true => within
                .concat()
                .iter()
                .for_each(|name| _ = give_settings(plan, &file.join(name), &copy.join(name))),
            false => _ = give_settings(plan, &file, &copy),
        }
    }
    Ok(())
}

/// A link to the operator's file, or a copy without its logins.
fn give_settings(plan: &Plan, file: &Path, copy: &Path) -> io::Result<()> {
    let mixed = plan.files.mixed.iter().find(|it| it.path == real(file));
    // Cargo finds a file above the worktree by itself, and would read it twice.
    let is_above = |dir: &Path| {
        dir.ends_with(".cargo") && dir.parent().is_some_and(|it| plan.repo.worktree.starts_with(it))
    };
    let is_found = file.parent().is_some_and(is_above) && (mixed.is_none() || plan.kernel.has_seals());
    fs::create_dir_all(copy.parent().unwrap_or(copy))?;
    match mixed {
        Some(mixed) if !is_found => files::replace(copy, &mixed.without_login, 0o400),
        // The session's own file, since a copy is read-only.
        _ if !file.exists()
            && copy.symlink_metadata().is_ok_and(|it| it.is_file() && !it.permissions().readonly()) =>
        {
            Ok(())
        }
        _ if is_found || !file.exists() || plan.judge.hidden.covers(&real(file)) => fs::remove_file(copy),
        _ if copy.is_symlink() => Ok(()),
        _ => disk::present(fs::remove_file(copy)).and_then(|_| mirror(file, copy, false)),
    }
}

/// Adds what `to` lacks.
fn mirror(from: &Path, to: &Path, copy: bool) -> io::Result<()> {
    let kind = fs::symlink_metadata(from)?.file_type();
    if kind.is_dir() {
        let _ = fs::create_dir(to);
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            mirror(&from.join(&name), &to.join(&name), copy)
        });
    }
    let made = match copy && kind.is_file() {
        true => fs::File::create_new(to)
            .and_then(|mut file| io::copy(&mut fs::File::open(from)?, &mut file).map(drop)),
        false => symlink(from, to),
    };
    made.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
