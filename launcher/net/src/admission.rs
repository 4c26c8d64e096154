//! Who may use the proxy.
//!
//! Every user and session on the machine can reach its port. The watcher makes each of the session's
//! connections itself, so it knows them by their sockets and needs no password.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};

use agent_shim_policy::{Destination, HostRules};
use agent_shim_sys::sync::locked;
use rustix::io::{Errno, Result};

/// Beyond the kernel's queue of connections to accept, an entry is one that never arrived.
const MAX_WAITING: usize = 8192;

/// What the watcher knew of a connection when it made it.
pub struct Pass {
    pub rules: &'static HostRules,
    /// Set if the caller meant this service on loopback, and knows of no proxy.
    pub service: Option<Destination>,
}

#[derive(Default)]
pub struct Admission {
    /// Held open, so that nobody else can take their addresses.
    waiting: Mutex<VecDeque<(Arc<TcpStream>, Pass)>>,
    started: OnceLock<bool>,
}

impl Admission {
    /// Call it before connecting `socket`. The first call runs `start`.
    pub fn expect(&self, socket: &Arc<TcpStream>, pass: Pass, start: impl FnOnce() -> bool) -> Result<()> {
        if !self.started.get_or_init(start) {
            return Err(Errno::CONNREFUSED);
        }
        let mut waiting = locked(&self.waiting);
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back((Arc::clone(socket), pass));
        Ok(())
    }

    pub fn forget(&self, socket: &Arc<TcpStream>) {
        locked(&self.waiting).retain(|(waiting, _)| !Arc::ptr_eq(waiting, socket));
    }

    /// The pass of the connection from `client` to `proxy`, if it is the session's.
    pub fn admit(&self, client: SocketAddr, proxy: SocketAddr) -> Option<Pass> {
        let is = |found: std::io::Result<SocketAddr>, wanted: SocketAddr| {
            found.is_ok_and(|found| (found.ip().to_canonical(), found.port()) == (wanted.ip(), wanted.port()))
        };
        let mut waiting = locked(&self.waiting);
        let index =
            waiting.iter().position(|(it, _)| is(it.local_addr(), client) && is(it.peer_addr(), proxy));
        Some(waiting.remove(index?)?.1)
    }
}
