//! What the probe keeps of each session, out of its user's reach.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A point in a trail's hash chain. It vouches for the event `seq` and for all before it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub seq: i64,
    pub hash: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Milliseconds since 1970, by the probe's clock.
    pub time: i64,
    pub uid: u32,
    pub user: String,
    pub session: String,
    pub fact: Fact,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fact {
    Started {
        agent: String,
        worktree: String,
        pid: u32,
    },
    /// The launcher's word on what it has just put in the trail of this state folder.
    Recorded {
        state_folder: String,
        /// `None` if the trail could not take it.
        head: Option<Head>,
        verdict: Option<String>,
    },
    /// Its last process and its watcher have gone.
    Ended,
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hash = |hash: &str| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        let parts = text.trim().split_once(':').filter(|(_, hash)| is_hash(hash));
        let head =
            parts.and_then(|(seq, hash)| Some(Self { seq: seq.parse().ok()?, hash: hash.to_lowercase() }));
        head.ok_or("write an event's `seq`, a colon and the 64 digits of its `hash`")
    }
}
