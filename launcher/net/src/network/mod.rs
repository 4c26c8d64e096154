//! One session's network wall, shared by the thread that answers its calls and the proxy's.

mod dial;
mod direct;
mod forward;
mod opened;
mod proxy;
mod spares;

use std::net::IpAddr;

use agent_shim_policy::{Destination, HostRules};
pub use direct::Connect;

use crate::admission::Admission;
use crate::log::{HostLog, Reporter};
use crate::lookup::{self, Names};
use crate::own_servers::OwnServers;
use crate::port::Port;
use crate::refusal::{Refusal, Remedies};
use crate::tokens::Tokens;

pub struct Network {
    port: &'static Port,
    remedies: Remedies,
    tokens: Option<&'static Tokens>,
    own: OwnServers,
    admission: Admission,
    names: Names,
    spares: spares::Spares,
    log: HostLog,
}

impl Network {
    pub fn new(
        port: &'static Port,
        remedies: Remedies,
        tokens: Option<&'static Tokens>,
        report: &'static dyn Reporter,
    ) -> Self {
        let (own, admission, names, spares) = Default::default();
        Self { port, remedies, tokens, own, admission, names, spares, log: HostLog::new(report) }
    }
}

/// The answer of `explain host`. Like the proxy, it looks up only a name that is allowed.
pub fn may_reach(
    rules: &HostRules,
    remedies: &Remedies,
    destination: &Destination,
) -> Result<String, Refusal> {
    let refused = |why| Refusal::new(remedies, destination, why);
    let origin = rules.judge(destination).map_err(refused)?;
    let addresses: Vec<IpAddr> = match destination.fixed_addresses() {
        Some(addresses) => addresses.into(),
        None => match lookup::now(&destination.host.to_string()) {
            Ok(addresses) => addresses,
            Err(_) => return Ok(format!("{origin}; the name has no address here at present")),
        },
    };
    dial::permitted(rules, destination, &addresses).map(|_| origin.to_string()).map_err(refused)
}
