//! The connect check.
//!
//! A second thread could change the address or the descriptor after a look at them, so the watcher
//! connects on the caller's behalf. That skips Landlock's socket rules, and so every case is judged here.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_net::{Connect, Network};
use agent_shim_policy::{Grant, HostRules};
use agent_shim_sys as sys;
use agent_shim_sys::errno;
use agent_shim_sys::members::Role;
use agent_shim_sys::seccomp::Answer;
use agent_shim_sys::signal::Ticker;
use agent_shim_trail::Event;
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, stat};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, listen, sockopt};

use super::Watch;
use super::caller::{Caller, path_of};
use super::calls::Reply;
use super::made_sockets::{MadeSockets, inode_at};
use super::own_sockets::OwnSockets;
use crate::plan::Plan;
use crate::probe;

/// How long a blocked `connect` can keep a signal from its caller.
const INTERVAL: Duration = Duration::from_millis(20);
const MAX_ADDRESS: u64 = size_of::<libc::sockaddr_storage>() as u64;
const UNIX: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();

pub struct Connections {
    watch: &'static Watch,
    network: Option<&'static Network>,
    /// For the agent's own process and for its commands. Made on first need.
    hosts: [Option<&'static HostRules>; 2],
    /// The plan that those are of.
    plan: &'static Plan,
    own: OwnSockets,
    /// Set if the watcher makes the session's sockets. Started on first need.
    made: Option<&'static MadeSockets>,
    /// Many programs try the same outside sockets, such as nscd's, and one event for each is enough.
    refused: Vec<String>,
}

/// Where to connect, and the handle that the address stands for.
type Target = (Vec<u8>, Option<OwnedFd>);

impl Connections {
    pub fn new(watch: &'static Watch) -> Self {
        let crate::shared::Launch { plan, proxy, tokens, .. } = watch.launch;
        let tokens = tokens.get().map(|(tokens, _)| tokens);
        let network = proxy.as_ref().map(|port| Network::new(port, plan.remedies(), tokens, &watch.recorder));
        Self {
            watch,
            network: network.map(|network| &*Box::leak(network.into())),
            hosts: [None; 2],
            plan,
            own: OwnSockets::default(),
            made: None,
            refused: Vec::new(),
        }
    }

    /// Whether a call to `socket` is one for the watcher to make. The others are the network wall's to refuse.
    pub fn makes(&self, caller: &Caller) -> bool {
        let [family, kind, ..] = caller.call.args.map(|argument| argument as i32);
        !self.plan.has_network_wall() || family == libc::AF_UNIX || kind & 0xf == libc::SOCK_STREAM
    }

    pub fn socket(&mut self, caller: &Caller) -> Result<Reply> {
        let made = self.made.map_or_else(|| MadeSockets::start(self.watch.launch.id), Ok).map_err(errno)?;
        self.made.insert(made).make(caller).map(|()| Reply::Given)
    }

    /// The socket that a call names, and what to run once the call is made. `None` if the watcher has let go of it.
    fn socket_of(&self, caller: &Caller) -> Result<Option<(OwnedFd, impl FnOnce() + use<>)>> {
        let (socket, inode) = match self.watch.launch.plan.kernel.can_take_descriptors {
            true => (Some(caller.descriptor(caller.call.args[0])?), 0),
            false => {
                let inode = inode_at(&caller.proc(&format!("fd/{}", caller.call.args[0] as i32)))?;
                (self.made.map(|made| made.find(inode)).transpose()?.flatten(), inode)
            }
        };
        let made = self.made;
        Ok(socket.map(|socket| (socket, move || made.iter().for_each(|made| made.let_go_if_settled(inode)))))
    }

    /// Notes the socket as the session's own. A swapped descriptor is no less its own.
    pub fn bind(&mut self, caller: &Caller) -> Result<Reply> {
        if let Some((socket, _)) = self.socket_of(caller)? {
            self.made.iter().for_each(|made| made.let_go());
            if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
                self.own.add(&socket)?;
            }
        }
        Ok(Reply::Now(Answer::Continue))
    }

    /// It is done here for any socket, since the descriptor could be swapped.
    pub fn listen(&self, caller: &Caller) -> Result<Reply> {
        let Some((socket, afterwards)) = self.socket_of(caller)? else { return Ok(Reply::Now(Answer::Done)) };
        let backlog = caller.call.args[1] as i32;
        caller.confirm()?;
        match (sockopt::socket_domain(&socket)?, self.network) {
            (AddressFamily::UNIX, _) | (_, None) => listen(&socket, backlog)?,
            (_, Some(network)) => network.listen(&socket, backlog)?,
        }
        drop(socket);
        afterwards();
        Ok(Reply::Now(Answer::Done))
    }

    pub fn connect(&mut self, caller: &Caller) -> Result<Reply> {
        let plan = self.watch.grants.plan();
        if !std::ptr::eq(self.plan, plan) {
            (self.plan, self.hosts) = (plan, [None; 2]);
        }
        if !plan.watcher_connects() && !self.is_for_a_later_grant(caller).unwrap_or(false) {
            return Ok(Reply::Now(Answer::Continue));
        }
        let [_, pointer, length, ..] = caller.call.args;
        let length = u64::from(length as u32);
        let (socket, afterwards) = self.socket_of(caller)?.ok_or(Errno::ISCONN)?;
        if length > MAX_ADDRESS {
            return Err(Errno::INVAL);
        }
        let address = caller.bytes(pointer, length as usize)?;
        let blocks = !fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let timeout = sockopt::socket_timeout(&socket, sockopt::Timeout::Send)?;
        let domain = sockopt::socket_domain(&socket)?;
        caller.confirm()?;
        let mut connect = match (domain, self.network.filter(|network| network.takes(&socket, &address))) {
            (AddressFamily::UNIX, _) => as_given(socket, self.unix_target(caller, address)?),
            // A peer other than the kernel takes a capability, which the watcher may have.
            (AddressFamily::NETLINK, _) if address.iter().skip(4).take(8).any(|&byte| byte != 0) => {
                return Err(Errno::PERM);
            }
            (AddressFamily::NETLINK, _) | (_, None) => as_given(socket, (address, None)),
            (_, Some(network)) => network.connect(socket, &address, self.host_rules(caller)?)?,
        };
        if !blocks {
            let result = connect();
            drop(connect);
            afterwards();
            return Ok(Reply::Now(result.map_or_else(Answer::Fail, |()| Answer::Done)));
        }
        let timed_out = if domain == AddressFamily::UNIX { Errno::AGAIN } else { Errno::INPROGRESS };
        Ok(Reply::Itself(Box::new(move |caller| {
            let answer =
                wait_for(connect, caller, timeout.map(|timeout| (Instant::now() + timeout, timed_out)));
            afterwards();
            if let Answer::Interrupted = answer {
                super::timers::note_interruption(caller.call.thread);
            }
            caller.answer(answer)
        })))
    }

    /// Where Landlock judges sockets, the watcher connects only to those that were granted since the launch.
    fn is_for_a_later_grant(&self, caller: &Caller) -> Option<bool> {
        let at_launch = &self.watch.launch.plan.files.sockets;
        self.plan.files.sockets.iter().find(|socket| !at_launch.contains(socket))?;
        let address =
            caller.bytes(caller.call.args[1], caller.call.args[2].min(MAX_ADDRESS) as usize).ok()?;
        let path = OsStr::from_bytes(address.strip_prefix(&UNIX)?.split(|&byte| byte == 0).next()?);
        let real =
            path_of(&caller.resolve(&caller.absolute(libc::AT_FDCWD, path.as_ref()).ok()?).ok()?).ok()?;
        Some(self.plan.files.sockets.contains(&real))
    }

    fn host_rules(&mut self, caller: &Caller) -> Result<&'static HostRules> {
        let (plan, is_command) = (self.plan, caller.role()? == Role::Command);
        caller.confirm()?;
        Ok(self.hosts[usize::from(is_command)].get_or_insert_with(|| {
            Box::leak(Box::new(match is_command {
                _ if !plan.has_network_wall() => HostRules::everything(),
                true => plan.commands_host_rules(),
                false => plan.host_rules(),
            }))
        }))
    }

    fn unix_target(&mut self, caller: &Caller, address: Vec<u8>) -> Result<Target> {
        match address.strip_prefix(&UNIX) {
            Some(name @ [0, ..]) => self.abstract_target(name).map(|()| (address, None)),
            Some(path) => self.path_target(caller, path).and_then(|target| caller.confirm().map(|()| target)),
            None => Ok((address, None)),
        }
    }

    fn abstract_target(&mut self, name: &[u8]) -> Result<()> {
        // Nothing tells a name that nobody has from an outsider's, and clients wait for their own servers.
        if self.own.has_name(name) { Ok(()) } else { Err(Errno::CONNREFUSED) }
    }

    fn path_target(&mut self, caller: &Caller, path: &[u8]) -> Result<Target> {
        let path = Path::new(OsStr::from_bytes(path.split(|&byte| byte == 0).next().unwrap_or_default()));
        let file = caller.resolve(&caller.absolute(libc::AT_FDCWD, path)?)?;
        let (found, real, launch) = (fstat(&file)?, path_of(&file)?, self.watch.launch);
        if FileType::from_raw_mode(found.st_mode) != FileType::Socket {
            return Err(Errno::CONNREFUSED);
        }
        // The probe would take the watcher for its client, and trust it.
        let is_same = |other: rustix::fs::Stat| (other.st_dev, other.st_ino) == (found.st_dev, found.st_ino);
        if stat(probe::socket(&launch.plan.policy)).is_ok_and(is_same) {
            return Err(self.refuse(&real, "no session may reach the probe"));
        }
        let is_granted =
            real == launch.dir.socket() || agent_shim_fs::paths::lies_in(&real, &self.plan.files.sockets);
        if !is_granted && !self.own.has_file(caller, &file) {
            // A server of the session's that has ended leaves its file, and clients know this answer.
            return Err(if real.starts_with(launch.dir.tmp()) {
                Errno::CONNREFUSED
            } else {
                let allow = Grant::Socket { path: real.clone() }.command();
                self.refuse(&real, &format!("not in filesystem.sockets; `{allow}` would add it"))
            });
        }
        let by_handle = agent_shim_sys::fd_path(&file);
        Ok(([&UNIX, by_handle.as_bytes()].concat(), Some(file)))
    }

    fn refuse(&mut self, socket: &Path, rule: &str) -> Errno {
        let path = socket.to_string_lossy().into_owned();
        if self.refused.len() < 100 && !self.refused.contains(&path) {
            self.refused.push(path.clone());
            self.watch.recorder.deny(Event::SocketDenied { path, rule: rule.into() });
        }
        Errno::ACCESS
    }
}

/// Makes a blocking call, and gives it up when the caller's own would have ended: at a signal, or at its deadline.
fn wait_for(mut connect: Connect, caller: &Caller, deadline: Option<(Instant, Errno)>) -> Answer {
    let _ticker = Ticker::start(INTERVAL);
    loop {
        match connect() {
            Ok(()) => return Answer::Done,
            Err(Errno::INTR) if caller.confirm().is_ok() => {}
            Err(errno) => return Answer::Fail(errno),
        }
        let late = deadline.filter(|(time, _)| Instant::now() >= *time).map(|(_, errno)| Answer::Fail(errno));
        if let Some(answer) = late.or_else(|| caller.interruption()) {
            return answer;
        }
    }
}

fn as_given(socket: OwnedFd, (address, handle): Target) -> Connect {
    Box::new(move || {
        let _held = &handle;
        sys::socket::connect(socket.as_fd(), &address).map_err(errno)
    })
}
