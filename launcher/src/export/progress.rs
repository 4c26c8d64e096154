//! How far one receiver has got with one trail. It is kept outside the trail, so it also vouches for it.

use std::io::ErrorKind;
use std::path::Path;

use agent_shim_fs::files;
use agent_shim_probe_protocol::Head;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::feed::{Feed, Query};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The last event that was dealt with, and its time.
    pub sent: Option<Head>,
    pub time: Option<i64>,
    /// The first `sent` that the trail later turned out to lack.
    pub broken: Option<Head>,
    /// Events that the receiver refused for good, and its last reason.
    pub rejected: u64,
    pub rejection: Option<String>,
    /// Events that a full trail dropped before they were sent.
    pub pruned: u64,
    /// Why events wait.
    pub failure: Option<String>,
}

impl Progress {
    pub fn read(file: &Path) -> Result<Self> {
        let read = match std::fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        read.with_context(|| format!("cannot read {}; remove it to send the events again", file.display()))
    }

    /// It holds no secret, and users read that of the machine's export.
    pub fn write(&self, file: &Path) -> Result<()> {
        files::replace(file, &serde_json::to_vec(self)?, 0o644).with_context(|| file.display().to_string())
    }

    /// `first` is the time from which a new receiver gets events.
    pub fn query(&self, feed: &Feed, first: i64, limit: u32) -> Query {
        Query { state: feed.state.clone(), sent: self.sent.clone(), since: self.time.unwrap_or(first), limit }
    }
}
