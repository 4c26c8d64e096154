//! An entry of `network.allow`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::destination::{is_localhost, name, port_number, split_port};
use super::{AddressKind, Destination, Host, LOCALHOST, canonical_address};
use crate::pattern::BadPattern;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Hosts {
    /// `*`: every name and every public address.
    Any,
    Localhost,
    Name(String),
    /// `*.example.com`, kept with its leading dot.
    Beneath(String),
    /// The addresses that share this many leading bits with this one.
    Range(IpAddr, u32),
}

impl HostPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, BadPattern> {
        Self::read(text).ok_or(BadPattern::Invalid(if text.contains("://") {
            "is a URL; write only its host, and its port if you like"
        } else if !text.is_ascii() {
            "is not ASCII; write the name in its xn-- form"
        } else {
            "is no host; write it like example.com, \"*.example.com\", localhost:5432 or 10.0.0.0/8"
        }))
    }

    fn read(text: &str) -> Option<Self> {
        let (host, port) = split_port(text)?;
        let port = match port {
            None | Some("*") => None,
            Some(port) => Some(port_number(port)?),
        };
        Some(Self { hosts: Hosts::read(host)?, port })
    }

    pub(super) fn is_any(&self) -> bool {
        self.hosts == Hosts::Any
    }

    /// Whether it matches all that `other` does.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.port.is_none_or(|port| Some(port) == other.port)
            && match (&self.hosts, &other.hosts) {
                (one, other) if one == other => true,
                (Hosts::Any | Hosts::Beneath(_), Hosts::Beneath(name)) | (_, Hosts::Name(name)) => {
                    self.hosts.has_name(name)
                }
                (Hosts::Range(_, wide), Hosts::Range(first, bits)) => {
                    wide <= bits && self.hosts.has_address(*first)
                }
                (_, Hosts::Range(address, bits)) => {
                    *bits == width(*address) && self.hosts.has_address(*address)
                }
                _ => false,
            }
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        self.port.is_none_or(|port| port == destination.port)
            && match (destination.fixed_addresses(), &destination.host) {
                (None, Host::Name(name)) => self.hosts.has_name(name),
                (addresses, _) => addresses.into_iter().flatten().any(|&it| self.hosts.has_address(it)),
            }
    }
}

impl Hosts {
    fn read(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Any);
        }
        if let Ok(address) = text.parse().map(canonical_address) {
            return Some(Self::Range(address, width(address)));
        }
        if let Some((address, bits)) = text.split_once('/') {
            let (address, bits) = (address.parse::<IpAddr>().ok()?, bits.parse().ok()?);
            return (bits <= width(address) && address == address.to_canonical())
                .then_some(Self::Range(address, bits));
        }
        let parent = text.strip_prefix("*.");
        Some(match name(parent.unwrap_or(text))? {
            name if is_localhost(&name) => Self::Localhost,
            name if parent.is_some() => Self::Beneath(format!(".{name}")),
            name => Self::Name(name),
        })
    }

    fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(listed) => listed == name,
            Self::Beneath(suffix) => name.ends_with(suffix),
            Self::Localhost | Self::Range(..) => false,
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        match (self, address) {
            (Self::Any, _) => AddressKind::of(address) == AddressKind::Public,
            (Self::Localhost, _) => LOCALHOST.contains(&address),
            (Self::Range(IpAddr::V4(first), bits), IpAddr::V4(address)) => {
                (first.to_bits() ^ address.to_bits()).leading_zeros() >= *bits
            }
            (Self::Range(IpAddr::V6(first), bits), IpAddr::V6(address)) => {
                (first.to_bits() ^ address.to_bits()).leading_zeros() >= *bits
            }
            _ => false,
        }
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}
