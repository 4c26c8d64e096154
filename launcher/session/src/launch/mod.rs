//! One launch: make the plan, then split into the watcher outside the wall and the agent inside it.

mod copies;
mod input;
mod inside;
mod nested;
mod walls;

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use agent_shim_fs::dirs;
use agent_shim_fs::dirs::Dirs;
use agent_shim_net::Port;
use agent_shim_policy::RunMode;
use agent_shim_sys as sys;
use agent_shim_sys;
use agent_shim_sys::cgroup::{Cgroup, Controller};
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::process::fork;
use anyhow::{Context, Result, anyhow};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::process::{getpid, set_child_subreaper};
use rustix::thread::UnshareFlags;

use crate::caches::{self, Slot};
use crate::own_copy::Places;
use crate::plan::{Options, Plan};
use crate::probe::Registration;
use crate::refusal::refuse;
use crate::report::Report;
use crate::session_dir::SessionDir;
use crate::shared::Launch;
use crate::{search_path, watcher};

/// Becomes the agent or its watcher, or refuses.
pub fn start(mut options: Options) -> ! {
    let name = options.agent_name();
    let mut report = Report::requested().unwrap_or_else(|error| refuse(name, &error, None));
    options.call.cwd = dirs::current().unwrap_or_else(|error| refuse(name, &error, report.as_ref()));
    if sys::seccomp::is_walled() {
        nested::start(options)
    }
    options.wants_report = report.is_some();
    let launch =
        prepare(options, report.as_mut()).unwrap_or_else(|error| refuse(name, &error, report.as_ref()));
    let launch: &'static Launch = Box::leak(Box::new(launch));
    let Err(error) = split(launch, &mut report);
    let _ = launch.dir.remove();
    launch.remove_cgroups();
    refuse(name, &error, report.as_ref())
}

fn prepare(options: Options, report: Option<&mut Report>) -> Result<Launch> {
    let dirs = Dirs::find()?;
    options.agent.into_iter().for_each(|agent| search_path::complete(agent, &dirs));
    let plan = Plan::make(options, dirs, Kernel::detect()?)?;
    report.into_iter().for_each(|report| report.describe(&plan));
    let invocation = plan.invocation();
    let program = plan.program.clone().map_err(|error| anyhow!(error))?;
    plan.options.agent.iter().try_for_each(|agent| agent.prepare(&invocation))?;
    for child in &plan.children {
        invocation.for_other(&child.policy, |invocation| child.agent.prepare(invocation))?;
    }
    // Landlock can grant, and seals can cover, only what exists.
    let cannot_create =
        |dir: &Path| format!("cannot create {}; make the folder above it writable", dir.display());
    agent_shim_fs::files::make_private(&plan.dirs.state).with_context(|| cannot_create(&plan.dirs.state))?;
    let _caches =
        caches::hold(&plan.files.caches).with_context(|| cannot_create(&plan.files.caches.own()))?;
    let slot = plan.kernel.has_seals().then(|| Slot::take(&plan.files.caches)).transpose();
    let slot = slot.with_context(|| format!("cannot use {}", plan.files.caches.project.display()))?;
    let (id, proxy) = (
        SessionId::random()?,
        plan.has_proxy().then(|| Port::open(&plan.needs.variables, plan.has_network_wall())).transpose()?,
    );
    let (probe, (dir, gate)) = (Registration::new()?, SessionDir::create(id, &plan)?);
    let caps = [(Controller::Memory, plan.limits().memory), (Controller::Pids, plan.limits().processes)];
    let cgroups =
        caps.into_iter().filter_map(|(controller, max)| Cgroup::create(controller, id, max?)).collect();
    let places = Places::make(&plan, &dir).inspect_err(|_| _ = dir.remove())?;
    let (tokens, placeholders) = Default::default();
    Ok(Launch {
        tokens,
        placeholders,
        places,
        probe,
        dir,
        gate,
        plan,
        id,
        proxy,
        program,
        slot,
        _caches,
        cgroups,
    })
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
