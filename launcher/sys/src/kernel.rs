//! What this host can do, found once for each launch.

use std::io;

use anyhow::{Result, bail};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{PidfdGetfdFlags, getegid, geteuid, pidfd_getfd};
use rustix::stdio::stderr;
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities};

const MIN_ABI: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Kernel {
    pub landlock_abi: u32,
    /// How seals can be had, if at all.
    pub namespaces: Option<Namespaces>,
    /// Whether the watcher must be the agent's ancestor to read its memory.
    pub only_ancestors_inspect: bool,
    /// Whether the watcher will be asked about each exec, and may trace the caller. An outer sandbox can deny either.
    pub can_stop_execs: bool,
    /// Whether the watcher may use `pidfd_getfd`, which Docker's default filter refuses.
    pub can_take_descriptors: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Namespaces {
    /// The ids to map, unless the caller may mount without a user namespace.
    user: Option<(u32, u32)>,
}

impl Kernel {
    pub fn detect() -> Result<Self> {
        let landlock_abi = match crate::sandbox::landlock_abi() {
            Ok(abi) if abi >= MIN_ABI => abi,
            Ok(abi) => bail!("this kernel's Landlock (ABI {abi}) is too old; boot Linux 6.1 or later"),
            Err(error) => bail!(
                "this kernel offers no Landlock ({error}); boot Linux 6.1 or later with `landlock` in its `lsm=` list"
            ),
        };
        let held = capabilities(None)?.effective;
        let user =
            (!held.contains(CapabilitySet::SYS_ADMIN)).then(|| (geteuid().as_raw(), getegid().as_raw()));
        // Ubuntu hands out a namespace and then denies its use, so only a trial can tell.
        let namespaces = Some(Namespaces { user })
            .filter(|it| crate::helper::run(it.flags(), &mut || it.settle()).is_ok());
        let has_power =
            held.contains(CapabilitySet::SYS_PTRACE) || namespaces.is_some_and(|it| it.user.is_some());
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let only_ancestors_inspect = match (yama.trim(), has_power) {
            ("3", _) | ("2", false) => bail!(
                "kernel.yama.ptrace_scope is {}, so commands cannot be checked; set it to 1",
                yama.trim()
            ),
            (scope, _) => scope == "1" && !has_power,
        };
        let mut trial = || match crate::inject::may_trace() {
            true => crate::seccomp::try_listening(),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        };
        let can_stop_execs =
            !crate::seccomp::is_filtered() || crate::helper::run(UnshareFlags::empty(), &mut trial).is_ok();
        // The kernel itself would complain of the descriptor, which is no pidfd.
        let can_take_descriptors =
            pidfd_getfd(stderr(), 0, PidfdGetfdFlags::empty()).err() == Some(Errno::BADF);
        Ok(Self { landlock_abi, namespaces, only_ancestors_inspect, can_stop_execs, can_take_descriptors })
    }

    pub fn has_seals(&self) -> bool {
        self.namespaces.is_some()
    }

    pub fn landlock_stops_truncation(&self) -> bool {
        self.landlock_abi >= 3
    }

    pub fn landlock_stops_signals(&self) -> bool {
        self.landlock_abi >= 6
    }

    pub fn landlock_stops_sockets(&self) -> bool {
        self.landlock_abi >= 9
    }
}

impl Namespaces {
    /// Moves this process into a mount namespace of its own.
    pub fn enter(self) -> io::Result<()> {
        crate::sandbox::unshare(self.flags())?;
        self.settle()
    }

    fn flags(self) -> UnshareFlags {
        if self.user.is_some() { UnshareFlags::NEWUSER | UnshareFlags::NEWNS } else { UnshareFlags::NEWNS }
    }

    fn settle(self) -> io::Result<()> {
        if let Some((uid, gid)) = self.user {
            std::fs::write("/proc/self/setgroups", "deny")?;
            std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
            std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        }
        Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    }
}
