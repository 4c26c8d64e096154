//! Capping a session's memory and processes with a cgroup beneath the caller's own, of either version.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{geteuid, getpid};

use crate::members::SessionId;

/// Where the shim moves itself, since a version 2 cgroup cannot have both members and limited children.
const LEAF: &str = "agent-shim-watcher";

#[derive(Clone, Copy, PartialEq)]
pub enum Controller {
    Memory,
    Pids,
}

/// One controller's limit. With version 2 both have the same folder.
pub struct Cgroup {
    pub controller: Controller,
    dir: PathBuf,
    is_v2: bool,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

impl Cgroup {
    /// `None` if the host lets this user make none.
    pub fn create(controller: Controller, id: SessionId, max: u64) -> Option<Self> {
        let cgroup = Self::beneath_own(controller, id)?;
        if cgroup.is_v2 {
            enable(cgroup.dir.parent()?, controller).ok()?;
        }
        let is_new = fs::create_dir(&cgroup.dir).is_ok();
        let set = |file: &str, value: u64| fs::write(cgroup.dir.join(file), value.to_string());
        // A host may not count swap, and then has no such file.
        let limited = match (controller, cgroup.is_v2) {
            (Controller::Pids, _) => set("pids.max", max),
            (Controller::Memory, true) => set("memory.max", max).map(|()| _ = set("memory.swap.max", 0)),
            (Controller::Memory, false) => {
                set("memory.limit_in_bytes", max).map(|()| _ = set("memory.memsw.limit_in_bytes", max))
            }
        };
        if limited.is_err() && is_new {
            cgroup.remove();
        }
        limited.ok().map(|()| cgroup)
    }

    fn beneath_own(controller: Controller, id: SessionId) -> Option<Self> {
        let (own, is_v2) = own_cgroup(controller)?;
        let parent = if own.ends_with(LEAF) { own.parent()? } else { &own };
        Some(Self { controller, dir: parent.join(format!("agent-shim-limits-{id}")), is_v2 })
    }

    /// Moves this process in.
    pub fn join(&self) -> io::Result<()> {
        fs::write(self.dir.join("cgroup.procs"), "0")
    }

    /// How often the kernel has killed a process or refused a fork here.
    pub fn hits(&self) -> u64 {
        let (file, key) = match (self.controller, self.is_v2) {
            (Controller::Pids, _) => ("pids.events", "max "),
            (Controller::Memory, true) => ("memory.events", "oom_kill "),
            (Controller::Memory, false) => ("memory.oom_control", "oom_kill "),
        };
        let events = fs::read_to_string(self.dir.join(file)).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
    }

    /// It stays if it has members. The probe may have made one inside it.
    pub fn remove(&self) {
        fs::read_dir(&self.dir).into_iter().flatten().flatten().for_each(|it| _ = fs::remove_dir(it.path()));
        let _ = fs::remove_dir(&self.dir);
    }

    /// Removes those that a dead watcher made, if it stood where this process does.
    pub fn remove_lost(id: SessionId) {
        let all = [Controller::Memory, Controller::Pids].map(|controller| Self::beneath_own(controller, id));
        all.iter().flatten().for_each(Self::remove);
    }
}

/// The folder of this process's cgroup in the hierarchy that has the controller, and whether that is version 2.
fn own_cgroup(controller: Controller) -> Option<(PathBuf, bool)> {
    let read = |file| fs::read(file).ok().map(|text| String::from_utf8_lossy(&text).into_owned());
    let (memberships, mounts) = (read("/proc/self/cgroup")?, read("/proc/self/mountinfo")?);
    let names_it = |list: &str| list.split(',').any(|name| name == controller.name());
    let memberships = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (list, path) = memberships()
        .find(|(list, _)| names_it(list))
        .or_else(|| memberships().find(|it| it.0.is_empty()))?;
    let is_v2 = list.is_empty();
    mounts.lines().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let is_it = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => is_v2,
            ["cgroup", _, options] => !is_v2 && names_it(options),
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let within = Path::new(path).strip_prefix(fields.next()?).ok().filter(|it| !it.starts_with(".."))?;
        is_it.then_some((Path::new(fields.next()?).join(within), is_v2))
    })
}

/// Lets the children of a version 2 cgroup have limits.
fn enable(parent: &Path, controller: Controller) -> io::Result<()> {
    let read = |file: &str| fs::read_to_string(parent.join(file));
    let lists = |file| read(file).map(|text| text.split_whitespace().any(|it| it == controller.name()));
    if lists("cgroup.subtree_control")? {
        return Ok(());
    }
    // Root can write to any, but systemd expects that only in one that it has delegated.
    let is_ours =
        !geteuid().is_root() || rustix::fs::getxattr(parent, "trusted.delegate", &mut [0u8; 1]).is_ok();
    crate::helper::reap_all();
    let own_pid = getpid().as_raw_pid().to_string();
    if !is_ours || !lists("cgroup.controllers")? || read("cgroup.procs")?.lines().any(|pid| pid != own_pid) {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    fs::create_dir_all(parent.join(LEAF))?;
    fs::write(parent.join(LEAF).join("cgroup.procs"), "0")?;
    fs::write(parent.join("cgroup.subtree_control"), format!("+{}", controller.name()))
}
