//! The session's own `connect` and `listen` calls on TCP sockets.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use agent_shim_policy::{Destination, HostRules, canonical_address};
use rustix::io::{Errno, Result};
use rustix::net::{connect, connect_unspec, getpeername, ipproto, sockopt};

use super::{Network, proxy};
use crate::Refusal;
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
        only_tcp(socket)?;
        self.own.listen(socket, backlog)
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
        let spelt = match target.ip() {
            IpAddr::V4(address) if asked.is_ipv6() => (address.to_ipv6_mapped(), target.port()).into(),
            _ => target,
        };
        if target == self.port.address {
            return self.connect_to_proxy(Arc::new(socket.into()), spelt, rules);
        }
        let destination = Destination::at(target.ip(), target.port());
        let answer = match target.ip().is_loopback() {
            true => self.judge_local(rules, target)?,
            false => Local::Refused(Refusal::direct(&self.policy_file, destination.clone())),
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
        rules: &'static HostRules,
    ) -> Result<Connect> {
        self.admission.expect(&socket, rules, || proxy::start(self).is_ok())?;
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
            Owner::Outsider => Local::Refused(Refusal::new(&self.policy_file, &destination, why)),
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
