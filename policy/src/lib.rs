//! The policy and scope formats of agent-shim, and every decision made from them: path, command and host.
//!
//! This crate does no I/O beyond reading its own files.
#![forbid(unsafe_code)]

mod command;
mod error;
mod file;
mod format;
mod host;
mod layers;
mod path;
mod pattern;
mod policy;
mod rule;
mod scope;
mod yaml;

pub use command::{Command, CommandPattern};
pub use error::Error;
pub use file::{Document, misnamed};
pub use format::{NetworkMode, RunMode, Trust, policy_schema, scope_schema};
pub use host::{
    AddressKind, Destination, Host, HostPattern, HostRefusal, HostRules, LOCALHOST, canonical_address,
};
pub use layers::{Context, Layers};
pub use path::{Guard, Guarding, PathFacts};
pub use pattern::{PathPattern, normalize};
pub use policy::Policy;
pub use rule::{Origin, Rule, Rules};
pub use scope::Scope;

/// The name of the operator's policy, and of the worktree's.
pub const POLICY_FILE: &str = "AGENT_POLICY.yaml";
/// The name of the file beside the operator's policy that `agent-shim allow` keeps.
pub const GRANTS_FILE: &str = "AGENT_GRANTS.yaml";
/// The name of the scope manifest at a worktree's root.
pub const SCOPE_FILE: &str = "AGENT_SCOPE.yaml";
