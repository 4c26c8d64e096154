//! The session's sockets, where the watcher may not take a descriptor from it, as under Docker's default filter.
//!
//! The watcher then makes each socket itself and keeps a descriptor of it. That would outlast the session's
//! `close`, so it lets go once the socket is connected or listens, or no process of the session has it.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use agent_shim_fs::files;
use agent_shim_sys::errno;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::sync::locked;
use rustix::fs::fstat;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, getpeername, socket_with, sockopt};

use super::caller::Caller;

const INTERVAL: Duration = Duration::from_millis(20);

pub struct MadeSockets {
    id: SessionId,
    /// By inode.
    held: Mutex<HashMap<u64, Held>>,
    added: Condvar,
}

struct Held {
    socket: OwnedFd,
    /// Where in /proc the session was last seen to have it.
    link: PathBuf,
}

/// The inode of the socket that a link in /proc stands for.
pub fn inode_at(link: &Path) -> Result<u64> {
    let target = fs::read_link(link).map_err(|_| Errno::BADF)?;
    let number = target.to_str().and_then(|it| it.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok());
    number.ok_or(Errno::NOTSOCK)
}

impl MadeSockets {
    pub fn start(id: SessionId) -> io::Result<&'static Self> {
        let made: &Self = Box::leak(Box::new(Self { id, held: Mutex::default(), added: Condvar::new() }));
        thread::Builder::new().spawn(|| {
            loop {
                drop(made.added.wait_while(locked(&made.held), |held| held.is_empty()));
                thread::sleep(INTERVAL);
                made.let_go();
            }
        })?;
        Ok(made)
    }

    /// Answers a call to `socket`. The filter hands over none that takes a capability.
    pub fn make(&self, caller: &Caller) -> Result<()> {
        let [family, kind, protocol, ..] = caller.call.args.map(|argument| argument as u32);
        let flags = SocketFlags::from_bits_retain(kind & !0xf);
        let socket = socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind & 0xf),
            flags | SocketFlags::CLOEXEC,
            protocol.try_into().ok().map(Protocol::from_raw),
        )?;
        let inode = fstat(&socket)?.st_ino;
        let number = caller.answer_with(socket.as_fd(), flags.contains(SocketFlags::CLOEXEC))?;
        locked(&self.held).insert(inode, Held { socket, link: caller.proc(&format!("fd/{number}")) });
        self.added.notify_one();
        Ok(())
    }

    /// `None` for a socket that is connected or listens already.
    pub fn find(&self, inode: u64) -> Result<Option<OwnedFd>> {
        locked(&self.held).get(&inode).map(|held| held.socket.try_clone().map_err(errno)).transpose()
    }

    /// Call it after `connect` and `listen`, so that the session's `close` takes effect at once.
    pub fn let_go_if_settled(&self, inode: u64) {
        let mut held = locked(&self.held);
        if held.get(&inode).is_some_and(Held::is_settled) {
            held.remove(&inode);
        }
    }

    /// Call it before `bind` too, or a port that the session has closed would seem taken.
    pub fn let_go(&self) {
        let mut held = locked(&self.held);
        held.retain(|_, it| !it.is_settled());
        let mut missing: HashMap<_, _> =
            held.extract_if(|inode, it| inode_at(&it.link) != Ok(*inode)).collect();
        if missing.is_empty() {
            return;
        }
        // It may live on under another number, or in a child.
        for pid in self.id.members().into_iter().flatten() {
            for link in files::entries(format!("/proc/{}/fd", pid.as_raw_pid()).as_ref()).map(|it| it.path())
            {
                if let Some((inode, it)) = inode_at(&link).ok().and_then(|inode| missing.remove_entry(&inode))
                {
                    held.insert(inode, Held { link, ..it });
                }
            }
        }
    }
}

impl Held {
    /// A datagram socket can be connected again and again.
    fn is_settled(&self) -> bool {
        sockopt::socket_type(&self.socket) != Ok(SocketType::DGRAM)
            && (getpeername(&self.socket).is_ok() || sockopt::socket_acceptconn(&self.socket) == Ok(true))
    }
}
