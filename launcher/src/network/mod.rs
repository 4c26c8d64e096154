//! The network wall, in `allowlist` mode.
//!
//! The filter leaves a session only TCP, and hands its `connect` and `listen` to the watcher. Those
//! reach loopback alone, where the proxy is the one way to other hosts.

mod admission;
pub mod diag;
mod dial;
mod direct;
mod forward;
mod lookup;
mod own_servers;
mod proxy;
mod record;
mod refusal;
mod relay;
mod upstream;
pub mod variables;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;

use agent_shim_policy::{Destination, HostRules};
use anyhow::{Context, Result};

use crate::plan::{Decision, Plan};
use crate::sys::socket::defer_accept;
use crate::watcher::Watch;
pub use direct::Connect;
use refusal::Refusal;

/// The proxy's port. It is taken before the fork, so that both sides know it, and served on first use.
pub struct Port {
    listener: TcpListener,
    pub address: SocketAddr,
    upstream: upstream::Upstream,
}

impl Port {
    pub fn open(plan: &Plan) -> Result<Option<Self>> {
        if !plan.has_network_wall() {
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot open the proxy's port on 127.0.0.1; bring the loopback interface up")?;
        // The kernel lowers this to its own limit.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        defer_accept(listener.as_fd())?;
        // Each connection inherits this.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        Ok(Some(Self { address: listener.local_addr()?, listener, upstream: upstream::Upstream::of(plan)? }))
    }
}

/// One session's wall, shared by the thread that answers its calls and the proxy's.
pub struct Network {
    plan: &'static Plan,
    port: &'static Port,
    rules: HostRules,
    own: own_servers::OwnServers,
    admission: admission::Admission,
    names: lookup::Names,
    record: record::Record,
}

impl Network {
    pub fn of(watch: &'static Watch) -> Option<&'static Self> {
        let (plan, port) = (&watch.launch.plan, watch.launch.proxy.as_ref()?);
        Some(Box::leak(Box::new(Self {
            plan,
            port,
            rules: plan.host_rules(),
            own: Default::default(),
            admission: Default::default(),
            names: Default::default(),
            record: record::Record::new(watch),
        })))
    }
}

impl Plan {
    pub fn host_rules(&self) -> HostRules {
        let (hosts, endpoints) =
            (self.all_needs().map(|it| &it.hosts), self.all_needs().map(|it| &it.endpoints));
        HostRules::new(&self.policy, hosts.flatten(), endpoints.flatten())
    }

    /// The answer of `explain host`. Like the proxy, it looks up only a name that is allowed.
    pub fn may_reach(&self, destination: &Destination) -> Decision {
        if !self.has_network_wall() {
            return Ok(format!(
                "network.mode is open for {}; `--agent NAME` asks for another",
                self.order.agent_name()
            ));
        }
        let rules = self.host_rules();
        let refused = |why| Refusal::new(self, destination, why).to_string();
        let origin = rules.judge(destination).map_err(refused)?;
        let addresses: Vec<IpAddr> = match destination.fixed_addresses() {
            Some(addresses) => addresses.into(),
            None => match lookup::now(&destination.host.to_string()) {
                Ok(addresses) => addresses,
                Err(_) => return Ok(format!("{origin}; the name has no address here at present")),
            },
        };
        dial::permitted(&rules, destination, &addresses).map(|_| origin.to_string()).map_err(refused)
    }
}
