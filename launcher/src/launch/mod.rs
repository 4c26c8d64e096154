//! One launch: make the plan, then split into the watcher outside the wall and the agent inside it.

mod inside;
mod nested;
mod refusal;
mod report;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use agent_shim_policy::RunMode;
use anyhow::{Context, Result, anyhow};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::process::{getpid, set_child_subreaper};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::dirs::{self, Dirs};
use crate::folder::Folder;
use crate::host::Host;
use crate::members::SessionId;
use crate::network::Port;
use crate::plan::{Order, Plan};
use crate::probe::Line;
use crate::sys::{self, process::fork};
use crate::wall::Slot;
use crate::watcher;
pub use inside::{exec, variable};
use refusal::refuse;
pub use refusal::tell_of_refusal;
pub use report::Report;

/// What both sides of the wall know.
pub struct Launch {
    pub plan: Plan,
    pub id: SessionId,
    pub folder: Folder,
    pub gate: UnixListener,
    pub probe: Line,
    /// Set in `allowlist` mode.
    pub proxy: Option<Port>,
    program: PathBuf,
    slot: Option<Slot>,
}

impl Launch {
    pub fn proxy_address(&self) -> Option<SocketAddr> {
        self.proxy.as_ref().map(|port| port.address)
    }
}

/// The inside's answer to the paths to seal. If `listener` is set, that descriptor follows.
#[derive(Serialize, Deserialize)]
pub struct Walled {
    pub listener: bool,
    pub redirected: Vec<usize>,
}

/// Becomes the agent or its watcher, or refuses.
pub fn start(mut order: Order) -> ! {
    let name = order.agent_name();
    let mut report = Report::requested().unwrap_or_else(|error| refuse(name, &error, None));
    order.call.cwd = dirs::current().unwrap_or_else(|error| refuse(name, &error, report.as_ref()));
    if sys::seccomp::is_walled() {
        nested::start(order)
    }
    let launch = prepare(order).unwrap_or_else(|error| refuse(name, &error, report.as_ref()));
    let launch: &'static Launch = Box::leak(Box::new(launch));
    let Err(error) = split(launch, &mut report);
    let _ = launch.folder.remove();
    refuse(name, &error, report.as_ref())
}

fn prepare(order: Order) -> Result<Launch> {
    let plan = Plan::make(order, Dirs::find()?, Host::detect()?)?;
    let setting = plan.setting();
    let program = plan.program.as_ref().map_err(|error| anyhow!("{error:#}"))?.clone();
    plan.order.agent.iter().try_for_each(|agent| agent.prepare(&setting))?;
    for guest in &plan.guests {
        setting.for_other(&guest.policy, |setting| guest.agent.prepare(setting))?;
    }
    // Landlock can grant, and seals can cover, only what exists.
    for folder in [&plan.dirs.state, &plan.files.caches.own()] {
        let made = crate::files::make_private(folder);
        made.with_context(|| {
            format!("cannot create {}; make the folder above it writable", folder.display())
        })?;
    }
    let slot = plan.host.has_seals().then(|| Slot::take(&plan.files.caches)).transpose();
    let slot = slot.with_context(|| format!("cannot use {}", plan.files.caches.project.display()))?;
    let (id, proxy) = (SessionId::random()?, Port::open(&plan)?);
    let (probe, (folder, gate)) = (Line::new()?, Folder::create(id, &plan)?);
    Ok(Launch { probe, folder, gate, plan, id, proxy, program, slot })
}

/// Returns only if no second process can be had.
fn split(launch: &'static Launch, report: &mut Option<Report>) -> Result<Infallible> {
    let mut inherited =
        sys::process::adopt_inherited().context("cannot list the open descriptors; mount /proc")?;
    inherited.retain(is_harmless);
    let (inner, outer) = UnixStream::pair()?;
    let mut ends = Some((inner, outer, inherited));
    let mut watch = |agent| -> Option<Infallible> {
        let (inner, outer, inherited) = ends.take()?;
        drop((inner, inherited));
        watcher::watch(launch, outer, agent, report.take())
    };
    let shim = getpid();
    match launch.plan.run {
        RunMode::Supervise => {
            set_child_subreaper(Some(shim))?;
            let ignored = sys::signal::set_ignored(libc::SIGCHLD, false);
            fork()?.and_then(watch);
            sys::signal::set_ignored(libc::SIGCHLD, ignored);
        }
        // Forking in a helper leaves the agent with no child that it did not start.
        RunMode::Exec => sys::helper::run(UnshareFlags::empty(), &mut || {
            if fork()?.is_none() {
                watch(shim);
            }
            Ok(())
        })?,
    }
    let (inner, outer, _inherited) = ends.context("the launch has split already")?;
    drop(outer);
    inside::become_agent(launch, inner)
}

/// Pipes and files open for reading serve `<(…)` and make's job server. Anything else would be a way past the wall.
fn is_harmless(fd: &OwnedFd) -> bool {
    match fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::Fifo) => true,
        Ok(FileType::RegularFile) => {
            fcntl_getfl(fd).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::RDONLY)
        }
        _ => false,
    }
}
