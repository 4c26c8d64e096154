//! The kinds of host that users have, imitated on this one by taking things away from a child.

#![allow(unsafe_code)]

mod filter;
mod older_abi;

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

pub use filter::under_another_listener;
use rustix::fs::{FileType, Gid, Uid};
use rustix::process::{getgid, getuid};
use rustix::{stdio, thread};

/// The user and group of an ordinary user's tests when root runs them.
const NOBODY: u32 = 65534;
const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub user: User,
    pub namespaces: Namespaces,
    pub landlock: Landlock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Ordinary,
    Root,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Namespaces {
    /// Whatever this kernel allows.
    Native,
    /// No user namespace, as with `user.max_user_namespaces=0`. Root can still mount.
    NoUser,
    /// No namespace at all, as in a container.
    Denied,
    /// Docker's default seccomp profile: no namespace, and no `pidfd_getfd` or its kin either.
    Docker,
    /// A namespace can be made but nothing mounted in it, as under Ubuntu's AppArmor rule.
    Powerless,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Landlock {
    Native,
    /// The version query gives at most this.
    Abi(u32),
    Missing,
}

impl Host {
    pub const USER: Self =
        Self { user: User::Ordinary, namespaces: Namespaces::Native, landlock: Landlock::Native };
    pub const ROOT: Self = Self { user: User::Root, ..Self::USER };

    pub const fn without_namespaces(self) -> Self {
        Self { namespaces: Namespaces::Denied, ..self }
    }

    pub const fn in_docker(self) -> Self {
        Self { namespaces: Namespaces::Docker, ..self }
    }

    pub const fn with_abi(self, abi: u32) -> Self {
        Self { landlock: Landlock::Abi(abi), ..self }
    }

    /// Both users with and without seals, and an ordinary user likewise on the oldest ABI and on the
    /// last before pathname sockets, there in Docker. Those that are the same on this kernel come once.
    ///
    /// The VM is slow and needs no imitations: it has the old kernels, and turns namespaces off itself.
    pub fn variants() -> Vec<Self> {
        if std::env::var_os("AGENT_SHIM_TEST_VM").is_some() {
            return vec![Self::USER];
        }
        let mut hosts = Vec::<Self>::new();
        for host in [Self::USER, Self::ROOT, Self::USER.with_abi(2), Self::USER.with_abi(8)] {
            let is_docker = host.landlock == Landlock::Abi(8);
            for host in [host, if is_docker { host.in_docker() } else { host.without_namespaces() }] {
                let traits = |host: &Self| (host.user, host.abi(), host.has_seals());
                if !hosts.iter().any(|known| traits(known) == traits(&host)) {
                    hosts.push(host);
                }
            }
        }
        hosts
    }

    /// An ordinary user without seals, so that Landlock stands alone, on each ABI from 2.
    pub fn every_abi() -> Vec<Self> {
        (2..=Self::USER.abi()).map(|abi| Self::USER.without_namespaces().with_abi(abi)).collect()
    }

    /// The Landlock ABI that the launcher sees; 0 for none.
    pub fn abi(&self) -> u32 {
        // SAFETY: the version query takes no pointer.
        let native = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, LANDLOCK_CREATE_RULESET_VERSION)
        };
        let native = native.try_into().unwrap_or(0);
        match self.landlock {
            Landlock::Native => native,
            Landlock::Abi(abi) => abi.min(native),
            Landlock::Missing => 0,
        }
    }

    /// Whether the launcher can make a mount namespace here.
    pub fn has_seals(&self) -> bool {
        static ORDINARY_USERS_CAN_MOUNT: LazyLock<bool> = LazyLock::new(|| {
            let mut command = Command::new("unshare");
            Host::USER.impose_on(command.args(["--map-root-user", "--mount", "true"]).current_dir("/"));
            command.output().expect("`unshare` is not installed").status.success()
        });
        match (self.namespaces, self.user) {
            (Namespaces::Native | Namespaces::NoUser, User::Root) => true,
            (Namespaces::Native, User::Ordinary) => *ORDINARY_USERS_CAN_MOUNT,
            _ => false,
        }
    }

    pub(crate) fn unavailable(&self) -> Option<&'static str> {
        (self.user == User::Root && !getuid().is_root()).then_some("its part for root needs root")
    }

    /// The user and group that commands run as.
    pub(crate) fn ids(&self) -> (u32, u32) {
        if self.user == User::Ordinary && getuid().is_root() {
            (NOBODY, NOBODY)
        } else {
            (getuid().as_raw(), getgid().as_raw())
        }
    }

    pub(crate) fn impose_on(&self, command: &mut Command) {
        let (uid, gid) = self.ids();
        let filter = filter::for_host(self);
        let older_abi = matches!(self.landlock, Landlock::Abi(_)).then(|| self.abi());
        let prepare = move || {
            // Neither the developer's terminal nor their shell's descriptors may be the command's.
            rustix::process::setsid()?;
            // SAFETY: this only sets a flag on the descriptors.
            unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC as i32) };
            // A suite that was started in the background, or under nohup, inherits these as ignored.
            for signal in
                [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
            {
                // SAFETY: the default action runs no code of ours.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            if let Some(abi) = older_abi {
                older_abi::answer_next_query_with(abi)?;
            }
            filter::install(&filter)?;
            if uid != getuid().as_raw() {
                become_user(Uid::from_raw(uid), Gid::from_raw(gid))?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
    }
}

fn become_user(uid: Uid, gid: Gid) -> io::Result<()> {
    // Opening /dev/stdout checks the pipe's owner, who is the user when their own shell made it.
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        if FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode) == FileType::Fifo {
            rustix::fs::fchown(stream, Some(uid), Some(gid))?;
        }
    }
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(gid)?;
    Ok(thread::set_thread_uid(uid)?)
}
