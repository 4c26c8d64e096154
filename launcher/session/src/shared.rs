//! What both sides of the wall know.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use agent_shim_net::Port;
use agent_shim_net::tokens::Tokens;
use agent_shim_sys::cgroup::{Cgroup, Controller};
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Coverage, Holds, Protection};
use serde::{Deserialize, Serialize};

use crate::caches::Slot;
use crate::own_copy::Places;
use crate::plan::Plan;
use crate::probe::Registration;
use crate::secrets::StandIns;
use crate::session_dir::SessionDir;
use crate::tokens::Placeholders;
use crate::tokens::trust::Roots;

pub struct Launch {
    pub plan: Plan,
    pub id: SessionId,
    pub dir: SessionDir,
    pub places: Places,
    pub gate: UnixListener,
    pub probe: Registration,
    /// Set in `allowlist` mode, and if there are tokens.
    pub proxy: Option<Port>,
    /// Set after the fork, in the watcher alone.
    pub tokens: OnceLock<(Tokens, &'static Roots)>,
    /// Set on the inside, from what the watcher sends.
    pub placeholders: OnceLock<Placeholders>,
    pub program: PathBuf,
    /// Set if there are seals.
    pub slot: Option<Slot>,
    /// Keeps the project's caches from being pruned.
    pub _caches: File,
    /// One for each limit that the kernel enforces.
    pub cgroups: Vec<Cgroup>,
}

impl Launch {
    pub fn proxy_address(&self) -> Option<SocketAddr> {
        self.proxy.as_ref().map(|port| port.address)
    }

    pub fn stand_ins(&self) -> StandIns<'_> {
        StandIns(self.tokens.get().map_or(&[], |(tokens, _)| &tokens.all))
    }

    /// Java's list of authorities takes long to make and few sessions need it, so that waits until a program might.
    pub fn prepare_for_java(&self) -> std::io::Result<()> {
        let Some((tokens, roots)) = self.tokens.get() else { return Ok(()) };
        roots.write_for_java(tokens.authority(), &self.dir.open_copies(&self.plan))
    }

    /// What the inside shows for a file with a login.
    pub fn shown<'l>(&'l self, path: &Path, without_login: &'l [u8]) -> &'l [u8] {
        self.placeholders.get().and_then(|it| it.files.get(path)).map_or(without_login, Vec::as_slice)
    }

    /// The plan's, and how each limit holds. One with no cgroup is found passed a moment later.
    pub fn holds(&self, listener: bool, probe: bool) -> Holds {
        let (mut holds, limits) = (self.plan.holds(listener, probe), self.plan.limits());
        let by = |controller| match self.cgroups.iter().any(|it| it.controller == controller) {
            true => Coverage::Enforced,
            false => Coverage::Detected,
        };
        holds.0.extend(limits.time.map(|_| (Protection::TimeLimit, Coverage::Enforced)));
        holds.0.extend(limits.memory.map(|_| (Protection::MemoryLimit, by(Controller::Memory))));
        holds.0.extend(limits.processes.map(|_| (Protection::ProcessLimit, by(Controller::Pids))));
        holds
    }

    pub fn remove_cgroups(&self) {
        self.cgroups.iter().for_each(Cgroup::remove);
    }
}

/// The inside's answer to the paths to seal. If `listener` is set, that descriptor follows.
#[derive(Serialize, Deserialize)]
pub struct Walled {
    /// False if the kernel has given this process tree's one listener to someone else.
    pub listener: bool,
    /// Indexes of the plan's caches that got no overlay.
    pub redirected: Vec<usize>,
}
