//! The policy and scope formats of agent-shim, and every decision made from them: path, command and host.
//!
//! This crate does no I/O beyond reading its own files.
#![forbid(unsafe_code)]

mod adopted;
mod author;
mod bounds;
mod command;
mod context;
mod credential;
mod error;
mod file;
mod format;
mod grant;
mod host;
mod judge;
mod layers;
mod limits;
mod machine;
mod pattern;
mod policy;
mod reason;
pub mod redact;
mod rule;
mod scope;
mod yaml;

pub use adopted::{AgentRule, Effect};
pub use author::Author;
pub use bounds::Bounds;
pub use command::{Command, CommandPattern, wild};
pub use context::{AgentKeys, Context};
pub use credential::{Credential, CredentialHost, GITHUB, gh_hosts};
pub use error::Error;
pub use file::{Document, misnamed};
pub use format::{Exports, NetworkMode, Receiver, RunMode, Trust, Unshimmed, policy_schema, scope_schema};
pub use grant::{Grant, Permissions, quoted};
pub use host::{
    AddressKind, Destination, Host, HostPattern, HostRefusal, HostRules, LOCALHOST, canonical_address,
};
pub use judge::{Exemption, Facts, Guard, Judge, Kind, Lift, Lifts, Parent, Place, Regions, Ruling, Upkeep};
pub use layers::{Layers, Surroundings};
pub use limits::{Limit, Limits};
pub use machine::MachinePolicy;
pub use pattern::PathPattern;
pub use policy::Policy;
pub use reason::{Control, Reason};
pub use rule::{Origin, Rule, Rules};
pub use scope::Scope;

/// The name of the operator's policy, and of the worktree's.
pub const POLICY_FILE: &str = "AGENT_POLICY.yaml";
/// The machine's policy. Nothing moves it.
pub const MACHINE_FILE: &str = "/etc/agent-shim/AGENT_POLICY.yaml";
/// The name of the file beside the operator's policy that `agent-shim allow` keeps.
pub const GRANTS_FILE: &str = "AGENT_GRANTS.yaml";
/// The name of the scope manifest at a worktree's root.
pub const SCOPE_FILE: &str = "AGENT_SCOPE.yaml";
