//! Events: what happened, in order.

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Trail, Verdict, json_at, now, time_at};
use crate::members::SessionId;
use crate::sweep::Author;

/// An event to record. Its fields are stored as JSON, so adding one changes no format.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    ShimInitFailed {
        agent: String,
        reason: String,
    },
    SessionStarted {
        agent: String,
        worktree: String,
    },
    SessionEnded {
        exit: Option<i32>,
        verdict: Verdict,
    },
    /// A later launch swept a session whose watcher had died.
    SessionLost {
        verdict: Verdict,
    },
    /// `program` and `foreign` are the probe's word on who made the change.
    Violation {
        path: String,
        rule: String,
        #[serde(flatten)]
        author: Author,
    },
    SweepIncomplete {
        reason: String,
    },
    /// `door` is `hook`, `wrapper` or `exec`.
    CommandDenied {
        command: String,
        rule: String,
        door: String,
    },
    /// The hook's refusals have no `program`.
    WriteDenied {
        path: String,
        rule: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        program: Option<String>,
    },
    ReadDenied {
        path: String,
        rule: String,
    },
    SocketDenied {
        path: String,
        rule: String,
    },
    /// `host` is `name:port`. `allow` is the entry of `network.allow` that would lift the refusal.
    HostDenied {
        host: String,
        rule: String,
        allow: Option<String>,
    },
    HostReached {
        host: String,
    },
    Acknowledged {
        path: String,
    },
    /// Something that the record should show and that is no finding.
    Notice {
        text: String,
    },
}

/// An event as recorded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logged {
    /// Grows with each event, and is never used twice.
    pub seq: i64,
    pub time: Timestamp,
    pub session: Option<String>,
    pub event: String,
    #[serde(flatten)]
    pub detail: Map<String, Value>,
}

impl Trail {
    pub fn log(&self, session: Option<SessionId>, event: &Event) -> Result<()> {
        let mut detail: Map<String, Value> = serde_json::from_value(serde_json::to_value(event)?)?;
        let name = detail.remove("event").unwrap_or_default();
        let (session, detail) = (session.map(|id| id.to_string()), Value::Object(detail).to_string());
        self.write(|| {
            let mut insert = self
                .db
                .prepare_cached("INSERT INTO events (time, session, event, detail) VALUES (?, ?, ?, ?)")?;
            Ok(insert.execute(params![now().as_millisecond(), session, name.as_str(), detail]).map(drop)?)
        })
    }

    /// The first `limit` events after `seq`, of one session or of all.
    pub fn events_after(&self, seq: i64, session: Option<&str>, limit: u32) -> Result<Vec<Logged>> {
        let whose = if session.is_some() { "session = ?1" } else { "?1 IS NULL" };
        let sql = format!("SELECT * FROM events WHERE {whose} AND seq > ?2 ORDER BY seq LIMIT ?3");
        self.rows(&sql, params![session, seq, limit], |row| {
            Ok(Logged {
                seq: row.get("seq")?,
                time: time_at(row, "time")?.unwrap_or_default(),
                session: row.get("session")?,
                event: row.get("event")?,
                detail: json_at(row, "detail")?,
            })
        })
    }
}
