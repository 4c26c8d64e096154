//! How much time, memory and how many processes a session may use.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

use crate::error::Fault;
use crate::format::{self, Size};
use crate::yaml::Located;

const MIN_MEMORY: u64 = 1_000_000;

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    /// Each thread counts as one, as it does for a cgroup.
    pub processes: Option<u64>,
}

/// From the one that costs a command to the one that ends the session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    Processes,
    Memory,
    Time,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Time, Self::Memory, Self::Processes];
}

impl Limits {
    pub(crate) fn parse(keys: &format::Limits) -> Result<Self, Fault> {
        Ok(Self {
            time: keys.time.as_ref().map(time).transpose()?,
            memory: keys.memory.as_ref().map(memory).transpose()?,
            processes: keys.processes.as_ref().map(processes).transpose()?,
        })
    }

    /// Those of `later` replace these.
    pub(crate) fn replaced_by(self, later: Self) -> Self {
        Self {
            time: later.time.or(self.time),
            memory: later.memory.or(self.memory),
            processes: later.processes.or(self.processes),
        }
    }

    /// The lower of each.
    pub fn lowered_by(self, other: Self) -> Self {
        Self {
            time: self.time.into_iter().chain(other.time).min(),
            memory: self.memory.into_iter().chain(other.memory).min(),
            processes: self.processes.into_iter().chain(other.processes).min(),
        }
    }

    /// One of them as a policy would spell it, if it is set.
    pub fn describe(&self, limit: Limit) -> Option<String> {
        Some(match limit {
            Limit::Time => format!("limits.time: {:#}", jiff::SignedDuration::try_from(self.time?).ok()?),
            Limit::Memory => format!("limits.memory: {}", ByteSize(self.memory?).display().si()),
            Limit::Processes => format!("limits.processes: {}", self.processes?),
        })
    }
}

fn time(time: &Located<format::Time>) -> Result<Duration, Fault> {
    let format::Time::WithUnit(text) = &time.value;
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().filter(|it| it.is_positive()).map(|it| it.unsigned_abs());
    duration.ok_or_else(|| {
        Fault::new(time.line, format!("`{text}` is no time limit; write it like 90s, 45m or 1h30m"))
    })
}

fn memory(size: &Located<Size>) -> Result<u64, Fault> {
    let too_small = || Fault::new(size.line, "a memory limit is 1MB or more; write it like 8GB or 500MB");
    size.bytes().ok().filter(|bytes| *bytes >= MIN_MEMORY).ok_or_else(too_small)
}

fn processes(count: &Located<format::Count>) -> Result<u64, Fault> {
    let format::Count::Whole(number) = count.value;
    Some(number).filter(|count| *count > 0).ok_or_else(|| {
        Fault::new(count.line, "a limit of 0 processes starts nothing; raise it, or remove it for no limit")
    })
}
