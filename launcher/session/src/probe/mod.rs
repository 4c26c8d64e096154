//! The launcher's side of the probe: registering a session, and adding what the kernel saw to the sweep.
//!
//! It clears a finding only if it missed nothing, and saw no process of the session change the path.

mod activity;
mod authors;
mod client;
mod forbidden;
pub mod history;
mod links;
mod registration;
mod write_log;

use std::path::{Path, PathBuf};

pub(crate) use activity::Watched;
use agent_shim_agents::Agent;
use agent_shim_fs::dirs;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::{files, links::real};
use agent_shim_policy::{Layers, MACHINE_FILE, Policy};
use agent_shim_probe_protocol::{Connection, DEFAULT_SOCKET, Described, Request};
pub(crate) use client::Client;
pub use registration::{Outcome, Registration};

use crate::plan::{RUN, policy_file, read_layers, with_context};

/// How to get a probe, for the end of a message.
pub const REMEDY: &str = "`sudo agent-shim-probe install` sets it up";

pub fn socket(policy: &Policy) -> &Path {
    policy.probe_socket.as_deref().unwrap_or(Path::new(DEFAULT_SOCKET))
}

/// The socket for a command that launches nothing, and that an operator with no policy may run too.
pub fn configured_socket(dirs: &Dirs) -> PathBuf {
    let merged = || {
        let layers = Layers { worktree: None, ..read_layers(&policy_file(dirs), dirs, &dirs.config)? };
        let worktree = Repo::discover(&dirs::current()?, &dirs.home).worktree;
        anyhow::Ok(with_context(dirs, &worktree, RUN, |context| layers.merge(context))?)
    };
    let policy = (policy_file(dirs).exists() || Path::new(MACHINE_FILE).exists())
        .then(|| merged().inspect_err(|error| agent_shim_sys::terminal::say(error)).ok());
    socket(&policy.flatten().unwrap_or_default()).into()
}

/// Tells the probe by which program to know an agent that has no profile, or with `None` to forget it.
pub fn describe(agent: Agent, program: Option<&Path>, policy: &Policy, dirs: &Dirs) {
    if agent.is_known() {
        return;
    }
    // A link to a version manager stands for many programs, and only its own path for this one.
    let identity = |path: &Path| {
        let target = real(path);
        let is_named = target.to_string_lossy().contains(agent.name());
        if is_named || !files::is_compiled(&target) { target } else { path.to_owned() }
    };
    let described = Described {
        name: agent.name().into(),
        shim: dirs.bin.join(agent.name()).to_string_lossy().into(),
        program: program.map(identity).unwrap_or_default().to_string_lossy().into(),
    };
    // Without a probe there is nobody to tell, and each launch tells it again.
    let _ = Connection::ask(socket(policy), &Request::Describe(described)).map(|mut it| it.receive().is_ok());
}

pub fn answers(policy: &Policy) -> bool {
    Connection::health(socket(policy)).is_ok()
}
