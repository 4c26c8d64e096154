//! The TCP servers that the session has started, and who answers at a loopback address.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use agent_shim_sys::errno;
use agent_shim_sys::socket::{interface, set_interface};
use agent_shim_sys::sync::locked;
use rustix::io::{Errno, Result};
use rustix::net::{Shutdown, getsockname, listen, shutdown, sockopt};

use crate::diag::Diag;

/// Loopback has this index in every network namespace.
const LOOPBACK: i32 = 1;
const LISTENING: u32 = 1 << 10;

#[derive(Default)]
pub struct OwnServers {
    /// The kernel never gives two sockets the same cookie.
    cookies: Mutex<HashSet<u64>>,
    /// Every port that it has listened on.
    ports: Mutex<HashSet<u16>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Nobody,
    Session,
    Outsider,
}

impl OwnServers {
    /// A connection from another host would be a way out too. So whatever address the socket is
    /// bound to, it is tied to the loopback interface, and servers that ask for 0.0.0.0 still work.
    pub fn listen_on_loopback(&self, socket: &OwnedFd, backlog: i32) -> Result<()> {
        let is_tied = || interface(socket.as_fd()).is_ok_and(|index| index == LOOPBACK);
        if !is_tied() {
            set_interface(socket.as_fd(), LOOPBACK).map_err(errno)?;
        }
        self.listen(socket, backlog)?;
        // A `bind` to a link-local address, made meanwhile, changes the interface.
        if is_tied() { Ok(()) } else { shutdown(socket, Shutdown::Both).and(Err(Errno::ACCESS)) }
    }

    pub fn listen(&self, socket: &OwnedFd, backlog: i32) -> Result<()> {
        self.forget_closed()?;
        locked(&self.cookies).insert(sockopt::socket_cookie(socket)?);
        // Held throughout, so that whoever has connected there finds the port listed.
        let mut ports = locked(&self.ports);
        listen(socket, backlog)?;
        ports.extend(SocketAddr::try_from(getsockname(socket)?).map(|address| address.port()));
        Ok(())
    }

    pub fn has_listened_on(&self, port: u16) -> bool {
        locked(&self.ports).contains(&port)
    }

    /// A session that listens in a loop must not fill the watcher's memory.
    fn forget_closed(&self) -> Result<()> {
        let mut cookies = locked(&self.cookies);
        if cookies.len() % 4096 == 4095 {
            let kernel = Diag::open()?;
            let all =
                [kernel.all(&listeners_on(libc::AF_INET, 0))?, kernel.all(&listeners_on(libc::AF_INET6, 0))?];
            let open = all.iter().flatten().filter_map(|it| address_and_cookie(it)).map(|(_, cookie)| cookie);
            *cookies = open.filter(|cookie| cookies.contains(cookie)).collect();
        }
        Ok(())
    }

    /// Sockets can share a port, so it is the session's only if all that could answer are.
    pub fn owner(&self, target: SocketAddr) -> Result<Owner> {
        let (kernel, mut owner) = (Diag::open()?, Owner::Nobody);
        for family in [libc::AF_INET, libc::AF_INET6] {
            for description in kernel.all(&listeners_on(family, target.port()))? {
                let (address, cookie) = address_and_cookie(&description).ok_or(Errno::IO)?;
                let takes_any = address.is_unspecified() && (address.is_ipv6() || target.is_ipv4());
                if takes_any || address == target.ip() {
                    if !locked(&self.cookies).contains(&cookie) {
                        return Ok(Owner::Outsider);
                    }
                    owner = Owner::Session;
                }
            }
        }
        Ok(owner)
    }
}

/// `struct inet_diag_req_v2`, from linux/inet_diag.h. Port 0 stands for all.
fn listeners_on(family: i32, port: u16) -> Vec<u8> {
    let kind = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
    [&kind[..], &LISTENING.to_ne_bytes(), &port.to_be_bytes(), &[0; 46]].concat()
}

/// From `struct inet_diag_msg`.
fn address_and_cookie(description: &[u8]) -> Option<(IpAddr, u64)> {
    let source = description.get(8..)?;
    let address = match i32::from(description[0]) {
        libc::AF_INET => IpAddr::from(*source.first_chunk::<4>()?),
        _ => IpAddr::from(*source.first_chunk::<16>()?).to_canonical(),
    };
    let half = |at: usize| Some(u64::from(u32::from_ne_bytes(*description.get(at..)?.first_chunk()?)));
    Some((address, half(44)? | half(48)? << 32))
}
