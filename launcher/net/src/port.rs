//! The proxy's port. It is taken before the fork, so that both sides know it, and served on first use.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;

use agent_shim_sys::socket::defer_accept;
use anyhow::{Context, Result};

use crate::upstream::Upstream;

pub struct Port {
    pub(crate) listener: TcpListener,
    pub address: SocketAddr,
    /// False in `open` mode, where the proxy is there only for tokens.
    pub(crate) is_wall: bool,
    pub(crate) upstream: Upstream,
}

impl Port {
    /// `variables` come before the environment in naming the operator's own proxy.
    pub fn open(variables: &BTreeMap<String, String>, is_wall: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot open the proxy's port on 127.0.0.1; bring the loopback interface up")?;
        // The kernel lowers this to its own limit.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        defer_accept(listener.as_fd())?;
        // Each connection inherits this.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        Ok(Self { address: listener.local_addr()?, listener, is_wall, upstream: Upstream::of(variables)? })
    }
}
