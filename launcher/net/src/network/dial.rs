//! From a destination to an open connection, or to the reason why there is none.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use agent_shim_policy::{Destination, HostRefusal, HostRules, canonical_address};
use hyper_util::client::proxy::matcher::Intercept;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Network;
use super::direct::Local;
use crate::refusal::Refusal;
use crate::tokens::Denial;
use crate::upstream::{self, Usage};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has to itself before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy this machine often has no working resolver.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_millis(500);

pub enum Failure {
    Refused(Refusal),
    /// A token may not do this.
    Denied(Box<Denial>),
    Unreachable(String),
    /// A kept connection broke. The client knows whether to repeat its request, if it sees the same.
    HungUp(hyper::Error),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub struct Dialed {
    pub stream: TcpStream,
    /// Set if the other end is the operator's proxy, and expects requests in a proxy's form.
    pub proxy: Option<Intercept>,
}

/// The addresses that may be used, or the first refusal if there is none.
pub fn permitted(
    rules: &HostRules,
    destination: &Destination,
    addresses: &[IpAddr],
) -> Result<Vec<SocketAddr>, HostRefusal> {
    let (mut usable, mut refusal) = (Vec::new(), None);
    for &address in addresses {
        match rules.judge_address(destination, address) {
            Ok(()) => usable.push(SocketAddr::new(canonical_address(address), destination.port)),
            Err(why) => refusal = refusal.or(Some(why)),
        }
    }
    refusal.filter(|_| usable.is_empty()).map_or(Ok(usable), Err)
}

impl Network {
    pub(super) async fn dial(
        &self,
        rules: &HostRules,
        destination: &Destination,
        usage: Usage,
    ) -> Result<Dialed, Failure> {
        match destination.fixed_addresses().filter(|_| destination.is_loopback()) {
            Some(addresses) => self.dial_loopback(rules, destination, addresses).await,
            None => {
                let line = timeout(TIMEOUT, self.dial_out(rules, destination, usage)).await??;
                self.log.reached(destination);
                Ok(line)
            }
        }
    }

    /// For programs that ignore NO_PROXY. They get what a direct connection would.
    async fn dial_loopback(
        &self,
        rules: &HostRules,
        destination: &Destination,
        addresses: &[IpAddr],
    ) -> Result<Dialed, Failure> {
        let mut failure = Failure::from(io::Error::from(io::ErrorKind::ConnectionRefused));
        for &address in addresses {
            let target = SocketAddr::new(address, destination.port);
            match self.judge_local(rules, target)? {
                Local::Closed => {}
                Local::Refused(refusal) => failure = Failure::Refused(refusal),
                allowed => {
                    let Ok(stream) = timeout(TIMEOUT, open(target)).await? else { continue };
                    if matches!(allowed, Local::Listed) {
                        self.log.reached(destination);
                    }
                    return Ok(Dialed { stream, proxy: None });
                }
            }
        }
        Err(failure)
    }

    async fn dial_out(
        &self,
        rules: &HostRules,
        destination: &Destination,
        usage: Usage,
    ) -> Result<Dialed, Failure> {
        let refused = |why| Failure::Refused(Refusal::new(&self.remedies, destination, why));
        rules.judge(destination).map_err(refused)?;
        let Some((proxy, place)) = self.port.upstream.for_destination(destination, usage) else {
            let addresses = permitted(rules, destination, &self.addresses(destination).await?);
            return Ok(Dialed { stream: first_to_answer(addresses.map_err(refused)?).await?, proxy: None });
        };
        // That proxy chooses the address, so every one that is known here must pass.
        if let Ok(Ok(addresses)) = timeout(LOOKUP_BEHIND_PROXY, self.addresses(destination)).await {
            addresses.iter().try_for_each(|&it| rules.judge_address(destination, it)).map_err(refused)?;
        }
        let onward = async {
            let addresses = self.addresses(&place).await?;
            let stream =
                first_to_answer(addresses.iter().map(|&it| (it, place.port).into()).collect()).await?;
            let asked = upstream::ask(stream, proxy, destination, usage).await;
            asked.map(|(stream, proxy)| Dialed { stream, proxy }).map_err(Failure::Unreachable)
        };
        onward.await.map_err(|failure| match failure {
            Failure::Unreachable(why) => Failure::Unreachable(format!("the operator's proxy {place}: {why}")),
            other => other,
        })
    }

    async fn addresses(&self, destination: &Destination) -> Result<Vec<IpAddr>, Failure> {
        match destination.fixed_addresses() {
            Some(addresses) => Ok(addresses.into()),
            None => self.names.addresses(destination.host.to_string()).await.map_err(Failure::Unreachable),
        }
    }
}

async fn open(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// An address that drops packets, as a broken IPv6 route does, must not hold up the others.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if let [only] = addresses[..] {
        return open(only).await;
    }
    let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut last_error = io::Error::other("it has no address");
    loop {
        attempts.extend(untried.next().map(open));
        let wait = if untried.len() > 0 { HEAD_START } else { TIMEOUT };
        match timeout(wait, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            },
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}
