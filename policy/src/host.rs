//! The decision on a host.

use serde::{Deserialize, Serialize};

use crate::pattern::BadPattern;

/// A `network.allow` entry: a name, `*.name` or an address, with an optional port.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

impl HostPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, BadPattern> {
        let invalid = || {
            BadPattern::Invalid("is no host; write it like example.com, \"*.example.com\" or localhost:5432")
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().map_err(|_| invalid())?)),
            _ => (text, None),
        };
        if host.is_empty() || host.contains(['/', ' ']) {
            return Err(invalid());
        }
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }

    pub fn matches(&self, host: &str, port: u16) -> bool {
        let named = self.host.strip_prefix('*').map_or(self.host == host, |suffix| host.ends_with(suffix));
        named && self.port.is_none_or(|allowed| allowed == port)
    }
}
