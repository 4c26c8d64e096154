//! What a refusal says: the host, the reason and the way forward.

use std::fmt;

use agent_shim_policy::{AddressKind, Destination, Grant, HostRefusal, LOCALHOST};

pub struct Refusal {
    pub destination: Destination,
    /// The reason and the remedy.
    pub rule: String,
    /// The entry of `network.allow` that would lift it, if one would.
    pub allow: Option<String>,
}

impl Refusal {
    pub fn new(policy_file: &std::path::Path, destination: &Destination, why: HostRefusal) -> Self {
        let (reason, missing) = match why {
            HostRefusal::Excepted(origin) => {
                let remedy = if origin.is_machine() { "ask the administrator" } else { "remove that entry" };
                let rule = format!("{origin} takes it out; {remedy}");
                return Self { destination: destination.clone(), rule, allow: None };
            }
            HostRefusal::Unlisted => ("not in network.allow".into(), destination.clone()),
            HostRefusal::Inward(address) => (
                format!("its {} address {address} is not in network.allow", AddressKind::of(address)),
                Destination::at(address, destination.port),
            ),
        };
        let entry = match missing.fixed_addresses() {
            Some([address, ..]) if LOCALHOST.contains(address) => format!("localhost:{}", missing.port),
            _ => missing.to_string(),
        };
        let command = Grant::Host { name: entry.clone() }.command();
        let rule = format!(
            "{reason}; the operator can run `{command}`, \
             or add `network: {{allow: [\"{entry}\"]}}` to {}",
            policy_file.display()
        );
        Self { destination: destination.clone(), rule, allow: Some(entry) }
    }

    /// No entry allows a direct connection to another host.
    pub fn direct(policy_file: &std::path::Path, destination: Destination) -> Self {
        let rule = format!(
            "the program ignored the proxy; have it use $HTTPS_PROXY with a host in network.allow, \
             or set `network: {{mode: open}}` in {}",
            policy_file.display()
        );
        Self { destination, rule, allow: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.destination, self.rule)
    }
}
