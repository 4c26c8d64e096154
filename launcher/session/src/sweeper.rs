//! The sweep parses what an agent wrote, so it runs in a child that can reach nothing else.
//!
//! That child reads only what is swept, writes only the store, has no network and starts no program.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use agent_shim_sweep::{Findings, Snapshot};
use agent_shim_sys::{child, sandbox, wire};
use agent_shim_wall::Access;
use anyhow::Result;
use rustix::process::{
    PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, pidfd_open, pidfd_send_signal,
    setrlimit, waitid,
};

/// Besides three times what the snapshot takes. A new file costs about a kilobyte.
const MAX_MEMORY: u64 = 4 << 30;

/// A child that waits to sweep once.
pub struct Sweeper {
    handle: OwnedFd,
    stream: UnixStream,
}

/// Sweeps the worktree, which is now at `path`. A child that takes longer than `timeout` is ended.
pub fn sweep(snapshot: &Snapshot, path: &Path, timeout: Option<Duration>) -> Findings {
    finish(snapshot, Sweeper::start(snapshot).and_then(|it| it.begin(path)), timeout)
}

impl Sweeper {
    /// The fork can be had while the agent still works.
    pub fn start(snapshot: &Snapshot) -> io::Result<Self> {
        let (child, stream) = child::spawn(|stream| {
            let _ = rustix::thread::set_name(c"sweep");
            let is_limited = limit_memory();
            if let Ok(path) = wire::receive::<Vec<u8>>(stream) {
                snapshot.follow_to(&path);
                let findings = is_limited.and_then(|()| isolate(snapshot)).map(|()| snapshot.sweep());
                let _ = wire::send(stream, &findings.map_err(|error| format!("{error:#}")));
            }
        })?;
        Ok(Self { handle: pidfd_open(child, PidfdFlags::empty())?, stream })
    }

    /// One that was ended while it waited has seen nothing, and another takes its place.
    pub fn sweep(self, snapshot: &Snapshot, path: &Path) -> Findings {
        self.begin(path)
            .map_or_else(|_| sweep(snapshot, path, None), |begun| finish(snapshot, Ok(begun), None))
    }

    fn begin(self, path: &Path) -> io::Result<Self> {
        wire::send(&self.stream, &agent_shim_fs::disk::bytes(path)).map(|()| self)
    }

    fn why_silent(&self, error: &io::Error) -> String {
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
        let status = waitid(WaitId::PidFd(self.handle.as_fd()), WaitIdOptions::EXITED).ok().flatten();
        match status.and_then(|status| status.terminating_signal()) {
            _ if error.kind() == io::ErrorKind::WouldBlock => "it took too long".into(),
            Some(libc::SIGABRT) => "it ran out of memory".into(),
            _ => "its process died".into(),
        }
    }
}

fn finish(snapshot: &Snapshot, sweeper: io::Result<Sweeper>, timeout: Option<Duration>) -> Findings {
    let answer = sweeper.map_err(|error| format!("it cannot be started: {error}")).and_then(|sweeper| {
        let answer = sweeper.stream.set_read_timeout(timeout).and_then(|()| wire::receive(&sweeper.stream));
        answer.unwrap_or_else(|error| Err(sweeper.why_silent(&error)))
    });
    answer.unwrap_or_else(|reason| snapshot.unswept(reason))
}

pub(crate) fn limit_memory() -> Result<()> {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let resident_pages: u64 = statm.split(' ').nth(1).unwrap_or_default().parse()?;
    let wanted = MAX_MEMORY + 3 * resident_pages * rustix::param::page_size() as u64;
    let limit = Some(getrlimit(Resource::Data).current.map_or(wanted, |own| own.min(wanted)));
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Rules bind to inodes, so they are made only now that the session has done its work.
pub(crate) fn isolate(snapshot: &Snapshot) -> Result<()> {
    let (readable, store) = snapshot.reach();
    agent_shim_fs::files::make_private(&store)?;
    agent_shim_wall::isolate(
        sandbox::landlock_abi()?,
        &Access { readable, writable: vec![store], sockets: Vec::new() },
    )
}
