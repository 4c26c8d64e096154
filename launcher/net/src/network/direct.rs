//! The session's own `connect` and `listen` calls on TCP sockets.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use agent_shim_policy::{Destination, HostRules, canonical_address};
use rustix::io::{Errno, Result};
use rustix::net::{connect, connect_unspec, getpeername, ipproto, sockopt};

use super::{Network, proxy};
use crate::Refusal;
use crate::admission::Pass;
use crate::own_servers::Owner;

/// A call that has been judged. It may block, and can be made again after EINTR.
pub type Connect = Box<dyn FnMut() -> Result<()> + Send>;

/// The answer for a loopback address.
pub(super) enum Local {
    Listed,
    Own,
    /// Clients poll for their server, and a port that nobody has is no refusal.
    Closed,
    Refused(Refusal),
}

impl Network {
    pub fn listen(&self, socket: &OwnedFd, backlog: i32) -> Result<()> {
        match self.port.is_wall {
            true => only_tcp(socket).and_then(|()| self.own.listen_on_loopback(socket, backlog)),
            false => self.own.listen(socket, backlog),
        }
    }

    /// Without the wall, only connections to the proxy and to a token's service are its business.
    pub fn takes(&self, socket: &OwnedFd, address: &[u8]) -> bool {
        let is_ours = |asked: SocketAddr| {
            let target = SocketAddr::new(canonical_address(asked.ip()), asked.port());
            (target == self.port.address || self.service_at(target).is_some()) && only_tcp(socket).is_ok()
        };
        self.port.is_wall || parse(address).ok().flatten().is_some_and(is_ours)
    }

    /// Programs use no proxy for loopback, so a connection to a service there that gets a token is diverted.
    fn service_at(&self, target: SocketAddr) -> Option<Destination> {
        let tokens = self.tokens.filter(|_| target.ip().is_loopback())?;
        let service = tokens.on_loopback(&Destination::at(target.ip(), target.port()))?;
        (self.own.owner(target) == Ok(Owner::Outsider)).then_some(service)
    }

    /// `address` is a `struct sockaddr` as the caller wrote it.
    pub fn connect(
        &'static self,
        socket: OwnedFd,
        address: &[u8],
        rules: &'static HostRules,
    ) -> Result<Connect> {
        only_tcp(&socket)?;
        let Some(asked) = parse(address)? else { return Ok(Box::new(move || connect_unspec(&socket))) };
        // The kernel gets the address that was judged, with no scope and no flow label.
        let target = SocketAddr::new(canonical_address(asked.ip()), asked.port());
        let spell = |target: SocketAddr| match target.ip() {
            IpAddr::V4(address) if asked.is_ipv6() => (address.to_ipv6_mapped(), target.port()).into(),
            _ => target,
        };
        let service = self.service_at(target).filter(|service| rules.judge(service).is_ok());
        if target == self.port.address || service.is_some() {
            if asked.is_ipv6() && service.is_some() {
                // The proxy has only an IPv4 address. This fails on a repeated call.
                let _ = sockopt::set_ipv6_v6only(&socket, false);
            }
            let (socket, proxy) = (Arc::new(socket.into()), spell(self.port.address));
            return self.connect_to_proxy(socket, proxy, Pass { rules, service });
        }
        let spelt = spell(target);
        let destination = Destination::at(target.ip(), target.port());
        let answer = match target.ip().is_loopback() {
            true => self.judge_local(rules, target)?,
            false => Local::Refused(Refusal::direct(&self.remedies, destination.clone())),
        };
        match answer {
            Local::Listed => Ok(Box::new(move || {
                let result = connect(&socket, &spelt);
                // On loopback even a call that does not wait has its answer by now.
                if getpeername(&socket).is_ok() {
                    self.log.reached(&destination);
                }
                result
            })),
            Local::Own => Ok(Box::new(move || connect(&socket, &spelt))),
            Local::Closed => Err(Errno::CONNREFUSED),
            Local::Refused(refusal) => {
                self.log.refused(&refusal);
                Err(Errno::ACCESS)
            }
        }
    }

    fn connect_to_proxy(
        &'static self,
        socket: Arc<TcpStream>,
        address: SocketAddr,
        pass: Pass,
    ) -> Result<Connect> {
        self.admission.expect(&socket, pass, || proxy::start(self).is_ok())?;
        // Some programs call `connect` again to learn how the first call went.
        let is_repeated = socket.peer_addr().is_ok();
        Ok(Box::new(move || {
            let result = connect(&*socket, &address);
            if is_repeated || !matches!(result, Ok(()) | Err(Errno::INPROGRESS | Errno::INTR)) {
                self.admission.forget(&socket);
            }
            result
        }))
    }

    pub(super) fn judge_local(&self, rules: &HostRules, target: SocketAddr) -> Result<Local> {
        let destination = Destination::at(target.ip(), target.port());
        let Err(why) = rules.judge(&destination) else { return Ok(Local::Listed) };
        Ok(match self.own.owner(target)? {
            Owner::Session => Local::Own,
            Owner::Nobody => Local::Closed,
            Owner::Outsider => Local::Refused(Refusal::new(&self.remedies, &destination, why)),
        })
    }
}

/// The filter lets a session make no other kind, but one could be handed to it.
fn only_tcp(socket: &OwnedFd) -> Result<()> {
    if sockopt::socket_protocol(socket)? == Some(ipproto::TCP) { Ok(()) } else { Err(Errno::ACCESS) }
}

/// `None` is AF_UNSPEC, which dissolves a connection.
fn parse(address: &[u8]) -> Result<Option<SocketAddr>> {
    fn field<const N: usize>(address: &[u8], at: usize) -> Result<[u8; N]> {
        address.get(at..).and_then(|rest| rest.first_chunk().copied()).ok_or(Errno::INVAL)
    }
    let host = match u16::from_ne_bytes(field(address, 0)?).into() {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET => IpAddr::from(field::<4>(address, 4)?),
        libc::AF_INET6 => IpAddr::from(field::<16>(address, 8)?),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(Some(SocketAddr::new(host, u16::from_be_bytes(field(address, 2)?))))
}
