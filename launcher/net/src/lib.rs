//! The network wall of `allowlist` mode, and the proxy that puts tokens in for their placeholders.
//!
//! The filter leaves a session only TCP, and hands its `connect` and `listen` to the watcher. Those
//! reach loopback alone, where the proxy is the one way to other hosts.

mod admission;
pub mod diag;
mod log;
mod lookup;
mod network;
mod own_servers;
mod port;
mod refusal;
mod relay;
pub mod tokens;
mod upstream;
pub mod variables;

pub use log::Reporter;
pub use network::{Connect, Network, may_reach};
pub use port::Port;
pub use refusal::{Refusal, Remedies};
