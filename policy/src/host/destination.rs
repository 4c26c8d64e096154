//! A host and a port, in the one spelling that is judged, looked up and recorded.

use std::fmt;
use std::net::IpAddr;

use super::{LOCALHOST, canonical_address};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Reads `HOST` or `HOST:PORT`.
    pub fn parse(text: &str, usual_port: u16) -> Option<Self> {
        let (host, port) = split_port(text)?;
        let host = match host.parse() {
            Ok(address) => Host::Address(canonical_address(address)),
            Err(_) => Host::Name(name(host)?),
        };
        Some(Self { host, port: port.map_or(Some(usual_port), port_number)? })
    }

    pub fn at(address: IpAddr, port: u16) -> Self {
        Self { host: Host::Address(canonical_address(address)), port }
    }

    pub fn is_loopback(&self) -> bool {
        self.fixed_addresses().is_some_and(|all| all.iter().all(IpAddr::is_loopback))
    }

    /// Its addresses, if they need no look-up.
    pub fn fixed_addresses(&self) -> Option<&[IpAddr]> {
        match &self.host {
            Host::Address(address) => Some(std::slice::from_ref(address)),
            Host::Name(name) => is_localhost(name).then_some(&LOCALHOST),
        }
    }
}

pub(super) fn is_localhost(name: &str) -> bool {
    name.rsplit('.').next() == Some("localhost")
}

/// An IPv6 address needs its brackets only before a port.
pub(crate) fn split_port(text: &str) -> Option<(&str, Option<&str>)> {
    if let Some(rest) = text.strip_prefix('[') {
        let (host, rest) = rest.split_once(']').filter(|(host, _)| host.contains(':'))?;
        return Some((host, if rest.is_empty() { None } else { Some(rest.strip_prefix(':')?) }));
    }
    match text.split_once(':') {
        Some((host, port)) if !port.contains(':') => Some((host, Some(port))),
        _ => Some((text, None)),
    }
}

pub(super) fn port_number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0 && !text.starts_with('+'))
}

/// A resolver takes `2130706433` and `0x7f.1` for addresses, so no name may end in a number.
pub(super) fn name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let last = name.rsplit('.').next()?;
    let (digits, radix) = last.strip_prefix("0x").map_or((last, 10), |digits| (digits, 16));
    let is_number = digits.chars().all(|digit| digit.is_digit(radix));
    let is_name = name.len() <= MAX_NAME && !name.starts_with('-') && name.split('.').all(is_label);
    (is_name && !is_number).then_some(name)
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// Also the narrowest entry of `network.allow` that matches it.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}
