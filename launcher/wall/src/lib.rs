//! The walls, raised from plain lists of paths and flags by the process that then stands inside them.
//!
//! A session enters a mount namespace and applies its [`Seals`], builds a [`Ruleset`] from its [`Access`],
//! and calls [`raise`]. Paths are absolute and free of links.

mod filter;
mod handle;
mod landlock;
mod mounts;
mod seals;
mod stand_ins;

use std::os::fd::OwnedFd;

use agent_shim_sys::kernel::Kernel;
use anyhow::{Context, Result};
pub use filter::{Calls, asks_about_socket};
pub use landlock::{Access, DEVICES, Ruleset, confine_writes};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};
pub use seals::{Bind, Sealed, Seals, close, cover, freeze, link_over, unseal};
pub use stand_ins::{StandIn, move_to_memory};

/// Root keeps these, or it could not work in a checkout that another user owns. None passes a wall.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Returns the seccomp listener, unless the kernel has given this process tree's one to someone else.
pub fn raise(kernel: &Kernel, ruleset: Ruleset, calls: Calls) -> Result<Option<OwnedFd>> {
    restrict(ruleset)?;
    filter::install(kernel, calls).context("cannot apply the seccomp filter")
}

/// For work on what an agent wrote: these files, and no network, program or other process.
pub fn isolate(abi: u32, access: &Access) -> Result<()> {
    restrict(Ruleset::of(abi, access)?)?;
    Ok(filter::leave_only_files()?)
}

fn restrict(ruleset: Ruleset) -> Result<()> {
    set_no_new_privs(true)?;
    let kept = capabilities(None)?.permitted & KEPT_CAPABILITIES;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    ruleset.enforce().context("cannot apply Landlock")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::net::TcpListener;
    use std::process::Command;

    use super::*;

    #[test]
    fn an_isolated_thread_reaches_only_its_files() {
        let root = tempfile::tempdir().unwrap();
        let [read, written, other] =
            ["read", "written", "other"].map(|name| root.path().canonicalize().unwrap().join(name));
        [&read, &written, &other].iter().for_each(|file| fs::write(file, "").unwrap());
        let attempts = || {
            let (listens, runs) =
                (TcpListener::bind("127.0.0.1:0").is_ok(), Command::new("/bin/true").status().is_ok());
            [
                fs::read(&read).is_ok(),
                fs::write(&written, "").is_ok(),
                fs::write(&read, "").is_ok(),
                fs::read(&other).is_ok(),
                listens,
                runs,
            ]
        };
        assert_eq!(attempts(), [true; 6]);
        let access =
            Access { readable: vec![read.clone()], writable: vec![written.clone()], sockets: Vec::new() };
        let isolated = || {
            isolate(agent_shim_sys::sandbox::landlock_abi().unwrap(), &access).map(|()| attempts()).unwrap()
        };
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(isolated).join().unwrap()),
            [true, true, false, false, false, false]
        );
    }
}
