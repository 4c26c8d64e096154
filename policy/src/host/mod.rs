//! The decision on a host: first on its name, then on each address that the name has.

mod address;
mod destination;
mod pattern;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

pub use address::{AddressKind, LOCALHOST, canonical_address};
pub(crate) use destination::split_port;
pub use destination::{Destination, Host};
pub use pattern::HostPattern;

use crate::rule::CREDENTIALS;
use crate::{Origin, Rule};

/// All that a session may reach. The last entry that matches decides.
#[derive(Debug, Clone)]
pub struct HostRules {
    rules: Vec<Rule<HostPattern>>,
    endpoints: Vec<HostPattern>,
    /// How many of the rules, from the first, are what the agent itself needs.
    needed: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum HostRefusal {
    Unlisted,
    /// A `"!entry"` takes it out.
    Excepted(Origin),
    /// The name is allowed, but leads to an address that is neither public nor listed.
    Inward(IpAddr),
}

impl HostRules {
    /// `hosts` are the agent's own, and count as listed.
    /// `endpoints` come from URLs that the operator
    /// configured, so their names may lead to a loopback or private address too. So may a token's hosts.
    pub fn new<'a>(
        allowed: &[Rule<HostPattern>],
        hosts: impl IntoIterator<Item = &'a String>,
        endpoints: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        // An entry that means nothing here allows nothing.
        let rule = |key: &str, file: &str, text: &String| {
            let origin = Origin { key: key.into(), text: text.clone(), file: file.into(), line: None };
            let pattern = HostPattern::parse(text).ok()?;
            Some(Rule { pattern, exception: false, origin })
        };
        let hosts: Vec<_> =
            hosts.into_iter().filter_map(|text| rule("host", "the agent's own", text)).collect();
        let endpoints: Vec<_> =
            endpoints.into_iter().filter_map(|text| rule("endpoint", "the agent's config", text)).collect();
        let of_tokens = allowed.iter().filter(|rule| rule.origin.key == CREDENTIALS);
        Self {
            endpoints: endpoints.iter().chain(of_tokens).map(|rule| rule.pattern.clone()).collect(),
            needed: hosts.len() + endpoints.len(),
            rules: hosts.into_iter().chain(endpoints).chain(allowed.iter().cloned()).collect(),
        }
    }

    /// For `open` mode.
    pub fn everything() -> Self {
        Self::new(&[], &["*", "0.0.0.0/0", "::/0"].map(String::from), [])
    }

    pub fn entries(&self) -> &[Rule<HostPattern>] {
        &self.rules
    }

    /// A denial in the agent's own settings was for its commands, and must not cut it off from its model.
    fn applying(&self, destination: &Destination) -> impl DoubleEndedIterator<Item = &Rule<HostPattern>> {
        let is_needed = self.rules[..self.needed].iter().any(|rule| rule.pattern.matches(destination));
        self.rules
            .iter()
            .filter(move |rule| !(is_needed && rule.exception && rule.origin.key != "network.allow"))
    }

    /// The entry that allows a destination as it was named. Look a name up only after this.
    pub fn judge(&self, destination: &Destination) -> Result<&Origin, HostRefusal> {
        match self.applying(destination).rfind(|rule| rule.pattern.matches(destination)) {
            Some(rule) if rule.exception => Err(HostRefusal::Excepted(rule.origin.clone())),
            Some(rule) => Ok(&rule.origin),
            None => Err(HostRefusal::Unlisted),
        }
    }

    /// Whether a destination may be reached at one of its addresses.
    pub fn judge_address(&self, destination: &Destination, address: IpAddr) -> Result<(), HostRefusal> {
        self.judge(destination)?;
        let address = canonical_address(address);
        let literal = Destination::at(address, destination.port);
        let names_address =
            |rule: &&Rule<HostPattern>| !rule.pattern.is_any() && rule.pattern.matches(&literal);
        let is_endpoint = || self.endpoints.iter().any(|endpoint| endpoint.matches(destination));
        match (self.applying(destination).rfind(names_address), AddressKind::of(address)) {
            (Some(rule), _) if rule.exception => Err(HostRefusal::Excepted(rule.origin.clone())),
            (Some(_), _) | (None, AddressKind::Public) => Ok(()),
            (None, AddressKind::Loopback | AddressKind::Private)
                if destination.fixed_addresses().is_none() && is_endpoint() =>
            {
                Ok(())
            }
            (None, _) => Err(HostRefusal::Inward(address)),
        }
    }
}
