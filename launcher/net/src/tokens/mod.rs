//! Tokens that a session uses through placeholders.

mod admit;
mod forge;
mod placeholder;
mod push;
mod scrub;
mod tls;
pub mod trust;
pub(crate) mod websocket;

use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use admit::{Admitted, Denial};
use agent_shim_policy::{Credential, CredentialHost, Destination};
use anyhow::{Context, Result};
pub(crate) use push::Replayed;
pub(crate) use scrub::{Scrubbed, Scrubber};
use tls::{FindRoots, Tls};

/// It has neither `Debug` nor `Serialize`, so that the value reaches no log.
pub struct Token {
    pub credential: &'static Credential,
    pub value: String,
    pub placeholder: String,
    is_revoked: AtomicBool,
}

/// One request that carried a placeholder to the token's host.
pub struct TokenUse {
    pub token: String,
    pub host: String,
    pub method: String,
    /// Without the query, which may hold secrets.
    pub path: String,
}

impl Token {
    /// `None` if no header can hold the value.
    pub fn new(credential: &'static Credential, value: String) -> Result<Option<Self>> {
        let placeholder = placeholder::for_value(&value)?;
        let is_usable = !value.is_empty() && !value.contains(char::is_control);
        Ok(is_usable.then(|| Self { credential, value, placeholder, is_revoked: false.into() }))
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Relaxed);
    }

    fn host_at(&self, destination: &Destination) -> Option<&CredentialHost> {
        self.credential.hosts.iter().find(|host| host.matches(destination))
    }
}

/// A session's tokens. They exist only in the watcher.
pub struct Tokens {
    pub all: Vec<Token>,
    pub(crate) tls: Tls,
}

impl Tokens {
    pub fn new(all: Vec<Token>, roots: FindRoots) -> Result<Self> {
        let hosts = all.iter().flat_map(|token| &token.credential.hosts).map(|it| it.host.clone());
        Ok(Self { tls: Tls::new(hosts, roots).context("cannot make the session's certificate")?, all })
    }

    /// The certificate of the session's authority, in DER.
    pub fn authority(&self) -> &[u8] {
        &self.tls.authority
    }

    fn hosts(&self) -> impl Iterator<Item = &CredentialHost> {
        self.all.iter().flat_map(|token| &token.credential.hosts)
    }

    pub(crate) fn go_to(&self, destination: &Destination, is_tls: bool) -> bool {
        self.hosts().any(|host| host.matches(destination) && (is_tls || host.is_plain))
    }

    /// The service that a direct connection to a loopback address is for, under the name that it was granted by.
    pub(crate) fn on_loopback(&self, target: &Destination) -> Option<Destination> {
        let is_there =
            |host: &&CredentialHost| host.matches(target) || is_same_service(&host.destination(), target);
        self.hosts().find(is_there).map(CredentialHost::destination)
    }
}

/// Whether two spellings lead to one address and port, with no look-up.
fn is_same_service(one: &Destination, other: &Destination) -> bool {
    let addresses = one.fixed_addresses().zip(other.fixed_addresses());
    one.port == other.port
        && addresses.is_some_and(|(ours, theirs)| ours.iter().any(|it| theirs.contains(it)))
}
