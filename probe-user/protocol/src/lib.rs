//! What agent-shim and its probe say to each other over a Unix socket.
//!
//! A connection carries one [`Request`] and the [`Reply`]s to it. The probe learns who is asking from the
//! kernel, so no message names its sender.

mod client;
mod event;
pub mod frame;
mod history;
#[cfg(test)]
mod tests;

pub use client::Connection;
pub use event::{Action, Exec, Name, Write};
pub use history::{Entry, Fact, Head};
use serde::{Deserialize, Serialize};

pub const DEFAULT_SOCKET: &str = "/run/agent-shim/probe.sock";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message is malformed")]
    Malformed,
    #[error("the launcher speaks protocol {0} and the probe {VERSION}; install one version of both", VERSION = frame::VERSION)]
    Version(u8),
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Moves the process that connected into a new session's cgroup. The answer is `Accepted`, then the
    /// session's events. Another process may read them from the same socket.
    Register(Launch),
    /// As `Register`, for a session of the caller's whose connection broke.
    Resume { session: String },
    /// The only request that may follow another. `CaughtUp` comes after all that the session has done so far.
    CatchUp,
    /// Answered by one `Health`.
    Health,
    /// Answered by a `Session` for each live one that the caller may see, then `End`.
    Sessions,
    /// Answered by an `Alert` for each kept one that the caller may see, oldest first, then `End`. With
    /// `follow`, new ones come after that.
    Alerts { follow: bool },
    /// Adds a `Fact::Recorded` to the caller's history. Answered by `End`.
    Record { session: String, fact: Fact },
    /// Answered by each `Entry` of the caller's or, with `everyone`, that the caller may see, then `End`.
    History { everyone: bool },
    /// From now on the caller's own starts of this agent raise alerts. Answered by `End`.
    Describe(Described),
}

/// An agent that only a user's policy describes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Described {
    pub name: String,
    /// The path of its shim. It replaces what was said of that one before.
    pub shim: String,
    /// The path of its real program. If that is empty, the agent is forgotten.
    pub program: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply<'a> {
    /// Stays first, so that every version can read why it was turned away.
    Refused(String),
    Accepted,
    #[serde(borrow)]
    Write(Write<'a>),
    Exec(Exec<'a>),
    /// `lost` events have been dropped since `Accepted`, for want of room.
    CaughtUp {
        lost: u64,
    },
    /// An event came with a path that was too long to keep, and was dropped.
    Cut,
    Health(Health),
    Session(Session),
    Alert(Alert),
    End,
    Entry(Entry),
    /// An alert for an agent that was killed.
    Stopped(Alert),
}

/// What a shim says of its launch. The probe passes it on to operators and does not check it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// At most 64 ASCII letters and digits.
    pub session: String,
    pub agent: String,
    pub worktree: String,
    pub task: Option<String>,
    /// The patterns of the claimed scope. `None` is the whole worktree.
    pub scope: Option<Vec<String>>,
    /// The names of the layers that hold.
    pub layers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub launch: Launch,
    pub uid: u32,
    pub user: String,
    pub pid: u32,
    /// Milliseconds since 1970.
    pub started: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub version: String,
    /// Milliseconds since 1970.
    pub started: i64,
    /// The cgroup to which the probe is limited, if any.
    pub watched_cgroup: Option<String>,
    /// Whether the caller sees every user's sessions and alerts.
    pub operator: bool,
    /// Execs since the start that were dropped before they could be checked for agents.
    pub unchecked_execs: u64,
}

/// An agent started outside any session. It holds no arguments, which may be prompts or keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// Grows with each alert on the machine, across restarts.
    pub id: u64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub agent: String,
    pub pid: u32,
    pub uid: u32,
    pub user: String,
    /// The executable, or the script that it ran.
    pub program: String,
    pub folder: String,
    /// Nearest first.
    pub parents: Vec<Parent>,
    /// It was found running when the probe started.
    pub already_running: bool,
    /// The probe killed it. On the wire, the kind of reply says so.
    #[serde(skip)]
    pub stopped: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub pid: u32,
    /// The file name of its program.
    pub program: String,
}
