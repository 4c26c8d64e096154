//! Cgroups of a test's own, in which a machine's user may limit memory and processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Machine, Run, cannot_run, cgroup_root, in_cgroup};

pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// As systemd's `Delegate=yes` makes them. `None`, after saying why, if they cannot be had.
    pub fn delegated_to(m: &Machine) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let of_version_1 = |name: &str| {
            let path = own.lines().find_map(|line| line.split_once(&format!(":{name}:/")))?.1;
            Some(Path::new("/sys/fs/cgroup").join(name).join(path))
        };
        let parents = match (of_version_1("memory"), of_version_1("pids")) {
            (Some(memory), Some(pids)) => vec![memory, pids],
            _ => vec![cgroup_root()],
        };
        let cgroups = Self(parents.iter().map(|parent| parent.join(m.root.file_name().unwrap())).collect());
        let has = |file| cgroups.0.iter().any(|dir| dir.join(file).exists());
        if cgroups.0.iter().any(|dir| fs::create_dir(dir).is_err())
            || !has("pids.max")
            || !has("memory.max") && !has("memory.limit_in_bytes")
        {
            cannot_run("it needs root, and cgroups for memory and processes");
            return None;
        }
        Command::new("chown").args(["-R", &m.uid().to_string()]).args(&cgroups.0).finish().succeeds();
        Some(cgroups)
    }

    /// Makes `command` start in them.
    pub fn hold(&self, command: Command) -> Command {
        self.0.iter().fold(command, |command, cgroup| in_cgroup(cgroup, command))
    }

    /// The cgroups that were made inside them.
    pub fn children(&self) -> Vec<PathBuf> {
        let entries = self.0.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.children().iter().chain(&self.0).for_each(|dir| _ = fs::remove_dir(dir));
    }
}
