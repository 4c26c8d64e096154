//! TLS connections to a token's host that have outlived their client. The next client then waits for one handshake, not two.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use agent_shim_policy::{Destination, HostRules};
use agent_shim_sys::sync::locked;

use super::forward::Kept;

/// Too short for a router on the way to forget the connection.
const LIFETIME: Duration = Duration::from_secs(5);
const MAX_SPARES: usize = 16;

/// Each with the rules that let it be opened, and when it was left.
#[derive(Default)]
pub struct Spares(Mutex<Vec<(Kept, &'static HostRules, Instant)>>);

impl Spares {
    pub fn put(&'static self, kept: Kept, rules: &'static HostRules) {
        let mut all = locked(&self.0);
        all.retain(|(kept, ..)| kept.is_open());
        // A service under development may answer one connection at a time.
        if all.len() < MAX_SPARES && !kept.destination.is_loopback() {
            all.push((kept, rules, Instant::now()));
            tokio::task::spawn_local(async {
                tokio::time::sleep(LIFETIME).await;
                locked(&self.0).retain(|(.., since)| since.elapsed() < LIFETIME);
            });
        }
    }

    /// A grant or a revocation makes new rules, and those get none of the earlier connections.
    pub fn take(&self, destination: &Destination, rules: &HostRules) -> Option<Kept> {
        let mut all = locked(&self.0);
        all.retain(|(kept, own, _)| {
            kept.is_open() && (kept.destination != *destination || std::ptr::eq(*own, rules))
        });
        let index = all.iter().rposition(|(kept, ..)| kept.destination == *destination)?;
        Some(Kept { is_inherited: true, ..all.remove(index).0 })
    }
}
