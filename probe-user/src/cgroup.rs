//! The cgroups that sessions live in.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::process::Process;

/// The cgroup2 file system, and the part of it that the probe watches.
pub struct Hierarchy {
    mount: PathBuf,
    pub watched: PathBuf,
}

impl Hierarchy {
    pub fn find(watched: Option<&Path>) -> Result<Self> {
        // On hybrid hosts it is not at /sys/fs/cgroup.
        let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
        let mount = mounts.lines().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            (fields.next()? == "/").then_some(PathBuf::from(fields.next()?))
        });
        let mount = mount.context("cgroup2 is not mounted; the probe needs it to tell sessions apart")?;
        let watched = watched.unwrap_or(&mount);
        let watched =
            watched.canonicalize().with_context(|| format!("cannot watch {}", watched.display()))?;
        ensure!(
            watched.starts_with(&mount) && watched.is_dir(),
            "{} is not a cgroup; name a folder beneath {}",
            watched.display(),
            mount.display()
        );
        Ok(Self { mount, watched })
    }

    pub fn is_whole(&self) -> bool {
        self.watched == self.mount
    }

    /// The cgroup that a process is in, if the probe watches it.
    pub fn of(&self, process: Process) -> Option<PathBuf> {
        let lines = process.read("cgroup")?;
        let path = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"))?;
        let path = Path::new(OsStr::from_bytes(path));
        // One outside the probe's cgroup namespace is shown with `..`.
        Some(self.mount.join(path)).filter(|full| full.starts_with(&self.watched) && !path.starts_with(".."))
    }
}

/// A cgroup that the probe made. It belongs to root, so its members cannot divide it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cgroup {
    pub path: PathBuf,
    /// What eBPF knows it by.
    pub id: u64,
}

impl Cgroup {
    pub fn create(parent: &Path, name: &str) -> Result<Self> {
        let path = parent.join(format!("agent-shim-{name}"));
        fs::create_dir(&path).with_context(|| format!("cannot make the cgroup {}", path.display()))?;
        Ok(Self { id: id_of(&path)?, path })
    }

    /// Takes milliseconds: the kernel waits for every CPU.
    pub fn admit(&self, process: Process) -> Result<()> {
        fs::write(self.path.join("cgroup.procs"), process.0.to_string())
            .with_context(|| format!("cannot move pid {} into {}", process.0, self.path.display()))
    }

    pub fn exists(&self) -> bool {
        id_of(&self.path).is_ok_and(|id| id == self.id)
    }

    /// Removes it unless it has members, and says whether it is gone.
    pub fn remove(&self) -> bool {
        !self.exists()
            || fs::remove_dir(&self.path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
    }
}

pub fn id_of(cgroup: &Path) -> io::Result<u64> {
    Ok(fs::metadata(cgroup)?.ino())
}
