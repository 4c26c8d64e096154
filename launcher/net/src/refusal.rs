//! What a refusal says: the host, the reason and the way forward.

use std::fmt;

use agent_shim_policy::{AddressKind, Bounds, Destination, Grant, HostRefusal, LOCALHOST};

/// What decides the way forward.
#[derive(Clone, Default)]
pub struct Remedies {
    pub policy_file: std::path::PathBuf,
    pub bounds: Bounds,
}

pub struct Refusal {
    pub destination: Destination,
    /// The reason and the remedy.
    pub rule: String,
    /// The entry of `network.allow` that would lift it, if one would.
    pub allow: Option<String>,
}

impl Refusal {
    pub fn new(
        Remedies { policy_file, bounds }: &Remedies,
        destination: &Destination,
        why: HostRefusal,
    ) -> Self {
        let (reason, missing) = match why {
            HostRefusal::Excepted(origin) => {
                let remedy = if origin.is_machine() { &bounds.whom_to_ask } else { "remove that entry" };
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
        let grant = Grant::Host { name: entry.clone() };
        if bounds.forbid(&grant) {
            let rule =
                format!("{reason}, and this machine does not let users add it; {}", bounds.whom_to_ask);
            return Self { destination: destination.clone(), rule, allow: None };
        }
        let command = grant.command();
        let rule = format!(
            "{reason}; the operator can run `{command}`, \
             or add `network: {{allow: [\"{entry}\"]}}` to {}",
            policy_file.display()
        );
        Self { destination: destination.clone(), rule, allow: Some(entry) }
    }

    /// No entry allows a direct connection to another host.
    pub fn direct(Remedies { policy_file, bounds }: &Remedies, destination: Destination) -> Self {
        let mut rule = String::from(
            "the program ignored the proxy; have it use $HTTPS_PROXY with a host in network.allow",
        );
        if !bounds.pins_allowlist {
            rule += &format!(", or set `network: {{mode: open}}` in {}", policy_file.display());
        }
        Self { destination, rule, allow: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.destination, self.rule)
    }
}
