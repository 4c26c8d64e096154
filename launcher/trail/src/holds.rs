//! What held for a session, protection by protection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holds(pub BTreeMap<Protection, Coverage>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protection {
    #[serde(rename = "agent's login and state")]
    AgentsOwn,
    #[serde(rename = "denied commands")]
    DeniedCommands,
    #[serde(rename = "memory limit")]
    MemoryLimit,
    #[serde(rename = "other terminals")]
    OtherTerminals,
    #[serde(rename = "outside modes and times")]
    OutsideModes,
    #[serde(rename = "outside secrets")]
    OutsideSecrets,
    #[serde(rename = "outside signals")]
    OutsideSignals,
    #[serde(rename = "outside sockets")]
    OutsideSockets,
    #[serde(rename = "outside writes")]
    OutsideWrites,
    #[serde(rename = "process limit")]
    ProcessLimit,
    #[serde(rename = "scope")]
    Scope,
    #[serde(rename = "time limit")]
    TimeLimit,
    /// Only for an agent that has no hook.
    #[serde(rename = "tool calls, by a hook")]
    ToolCalls,
    #[serde(rename = "tracked or new protected files")]
    TrackedProtected,
    #[serde(rename = "unlisted hosts")]
    UnlistedHosts,
    #[serde(rename = "untracked protected files")]
    UntrackedProtected,
    #[serde(rename = "worktree secrets")]
    WorktreeSecrets,
    #[serde(rename = "writes that were put back")]
    WritesPutBack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    #[serde(rename = "not covered")]
    NotCovered,
    Detected,
    Enforced,
}

impl Holds {
    pub fn has_seals(&self) -> bool {
        self.is_enforced(Protection::OtherTerminals)
    }

    /// The layers around the session.
    pub fn layers(&self) -> impl Iterator<Item = &'static str> + use<> {
        let network = self.is_enforced(Protection::UnlistedHosts).then_some("network");
        ["landlock", "seccomp"].into_iter().chain(self.has_seals().then_some("seals")).chain(network)
    }

    fn is_enforced(&self, protection: Protection) -> bool {
        self.0.get(&protection) == Some(&Coverage::Enforced)
    }
}

impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Coverage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
