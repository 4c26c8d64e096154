//! What is particular to each agent: a profile as data, and the code that its flags, settings and hooks need.

mod adapter;
mod claude;
mod codex;
mod described;
pub mod desktop;
mod endpoint;
mod flags;
mod generic;
pub mod hook;
mod output;
mod profile;
pub mod real;
mod registry;
mod scripts;
mod source;
mod table;

pub use adapter::{
    Action, Adapter, Call, InputFilter, Invocation, McpServer, Needs, Purpose, Request, SessionInfo,
};
pub use endpoint::endpoint;
pub use profile::{Anchors, Profile};
pub use registry::{Agent, every_exemption};
