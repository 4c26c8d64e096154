//! Events: what happened, in order.

use agent_shim_policy::{Author, Limit, Reason};
use agent_shim_probe_protocol::Parent;
use agent_shim_sys::members::SessionId;
use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::db::{json_at, time_at};
use crate::{Trail, Verdict, now, retention};

/// A longer text in an event is cut, so that one command cannot push history out. Any path fits.
const MAX_TEXT: usize = 4096;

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
        policies: Vec<PolicyFile>,
    },
    SessionEnded {
        exit: Option<i32>,
        verdict: Verdict,
    },
    /// A session whose watcher had died was swept, by its guardian or by a later launch.
    SessionLost {
        verdict: Verdict,
    },
    /// What the agent had left running has gone. `verdict` is that of both sweeps.
    SweptAgain {
        verdict: Verdict,
    },
    /// The sessions of a worktree followed it to a new path.
    WorktreeMoved {
        from: String,
        to: String,
    },
    /// `program` and `foreign` are the probe's word on who made the change.
    Violation {
        path: String,
        /// What became of the file.
        #[serde(skip_serializing_if = "Option::is_none")]
        change: Option<String>,
        #[serde(flatten)]
        rule: Cited,
        #[serde(flatten, serialize_with = "Author::fields")]
        author: Author,
    },
    SweepIncomplete {
        reason: String,
    },
    /// `text` says what was ended for it.
    LimitReached {
        limit: Limit,
        text: String,
    },
    /// A tool call.
    Step {
        step: u32,
        tool: String,
        command: String,
    },
    /// `door` is `hook`, `wrapper`, `exec` or `shim`.
    CommandDenied {
        command: String,
        #[serde(flatten)]
        rule: Cited,
        door: String,
    },
    /// The hook's refusals have no `program`.
    WriteDenied {
        path: String,
        #[serde(flatten)]
        rule: Cited,
        #[serde(skip_serializing_if = "Option::is_none")]
        program: Option<String>,
    },
    ReadDenied {
        path: String,
        #[serde(flatten)]
        rule: Cited,
        #[serde(skip_serializing_if = "Option::is_none")]
        program: Option<String>,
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
    /// `token` is its name. `path` has no query.
    TokenUsed {
        token: String,
        host: String,
        method: String,
        path: String,
    },
    TokenDenied {
        token: String,
        host: String,
        method: String,
        path: String,
        rule: String,
    },
    /// A push that was let start. `head` is the commit that was checked out.
    Push {
        command: String,
        head: Option<String>,
    },
    Acknowledged {
        path: String,
    },
    /// The operator ended the session while its agent ran.
    SessionStopped,
    /// An undo of the whole session, or of its violations, left nothing.
    ViolationsUndone,
    ViolationsRedone,
    /// The operator has seen the session's events up to this `seq`, and with `lost` that it was lost.
    Dismissed {
        through: i64,
        lost: bool,
    },
    /// The probe saw an agent start outside any session.
    UnshimmedAgent {
        agent: String,
        user: String,
        pid: u32,
        program: String,
        folder: String,
        parents: Vec<Parent>,
        already_running: bool,
        stopped: bool,
    },
    /// `alert` is the `seq` of an `unshimmed-agent` event.
    AlertAcknowledged {
        alert: i64,
    },
    /// An export's finding, which only its receiver gets.
    TrailEdited {
        text: String,
    },
    /// Something that the record should show and that is no finding.
    Notice {
        text: String,
    },
}

#[derive(Debug, Clone, Serialize)]
pub struct PolicyFile {
    pub path: String,
    pub sha256: String,
}

/// The rule behind an event: as text for people, and as a value for programs.
#[derive(Debug, Clone, Serialize)]
pub struct Cited {
    rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Reason>,
}

impl From<Reason> for Cited {
    fn from(reason: Reason) -> Self {
        Self { rule: reason.to_string(), cause: Some(reason).filter(|it| !matches!(it, Reason::Other(_))) }
    }
}

/// An event as recorded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logged {
    /// Grows with each event, and is never used twice.
    pub seq: i64,
    pub time: Timestamp,
    pub session: Option<String>,
    pub event: String,
    /// Its link in the chain.
    pub hash: Option<String>,
    #[serde(flatten)]
    pub detail: Map<String, Value>,
}

impl Event {
    /// Its name and its fields.
    fn parts(&self) -> Result<(String, Map<String, Value>)> {
        let mut detail: Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        let name = serde_json::from_value(detail.remove("event").unwrap_or_default())?;
        detail.values_mut().for_each(cut);
        Ok((name, detail))
    }

    /// Every run and every alert has one such event, and a usual launch writes none before its agent starts.
    fn is_time_to_prune(&self) -> bool {
        matches!(
            self,
            Self::SessionEnded { .. }
                | Self::SessionLost { .. }
                | Self::ShimInitFailed { .. }
                | Self::UnshimmedAgent { .. }
        )
    }
}

impl Logged {
    /// An event of this moment that is no part of the trail, and belongs beside the event `seq`.
    pub fn unrecorded(seq: i64, event: &Event) -> Result<Self> {
        let (event, detail) = event.parts()?;
        Ok(Self { seq, time: now(), session: None, event, hash: None, detail })
    }

    /// A field of the event, or nothing if it has no such text.
    pub fn text(&self, field: &str) -> &str {
        self.detail.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn cause(&self) -> Option<Reason> {
        Reason::deserialize(self.detail.get("cause")?).ok()
    }

    /// Its fields on one line.
    pub fn summary(&self) -> String {
        let value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fields = self.detail.iter().filter(|(key, it)| !it.is_null() && *key != "cause");
        fields.map(|(key, it)| format!("{key}: {}", value(it))).collect::<Vec<_>>().join("; ")
    }
}

impl Trail {
    pub fn log(&self, session: Option<SessionId>, event: &Event) -> Result<()> {
        self.log_at(now().as_millisecond(), session, event).map(drop)
    }

    /// Returns the event's `seq`.
    pub(crate) fn log_at(&self, time: i64, session: Option<SessionId>, event: &Event) -> Result<i64> {
        self.log_settling(settled_by(event), time, session, event)
    }

    /// The event holds what these columns of the session's row are now.
    pub(crate) fn log_settling(
        &self,
        columns: Option<&str>,
        time: i64,
        session: Option<SessionId>,
        event: &Event,
    ) -> Result<i64> {
        let (name, detail) = event.parts()?;
        let (session, detail) = (session.map(|id| id.to_string()), Value::Object(detail).to_string());
        self.write(|| {
            if event.is_time_to_prune() {
                self.prune(retention::LIMITS)?;
            }
            if matches!(event, Event::Violation { .. }) {
                let count = "UPDATE sessions SET violations = violations + 1 WHERE id = ?";
                self.db.prepare_cached(count)?.execute([&session])?;
            }
            if let Event::HostReached { host } = event {
                let append = "UPDATE sessions SET hosts = json_insert(hosts, '$[#]', ?) WHERE id = ?";
                self.db.execute(append, params![host, session])?;
            }
            let facts = session.as_ref().zip(columns).map(|(id, columns)| self.facts(id, columns));
            let facts = facts.transpose()?.flatten().map(|facts| Value::Object(facts).to_string());
            self.append(time, [session.as_deref(), Some(&name), Some(&detail), facts.as_deref()])
        })
    }

    /// The first `limit` events after `seq`, of one session or of all.
    pub fn events_after(&self, seq: i64, session: Option<&str>, limit: u32) -> Result<Vec<Logged>> {
        let whose = if session.is_some() { "session = ?1" } else { "?1 IS NULL" };
        self.events(&format!("{whose} AND seq > ?2 ORDER BY seq LIMIT ?3"), params![session, seq, limit])
    }

    /// The `seq` of the newest event, or 0.
    pub fn newest_event(&self) -> Result<i64> {
        self.number("SELECT max(seq) FROM events", []).map(Option::unwrap_or_default)
    }

    /// The `seq` that precedes every event from `time` on. Alerts are copied late, so times are not in order.
    pub fn seq_before(&self, time: i64) -> Result<i64> {
        // Read first, so that an event that comes in between is not passed over.
        let newest = self.newest_event()?;
        let sql = "SELECT seq - 1 FROM events WHERE time >= ? ORDER BY seq LIMIT 1";
        Ok(self.number(sql, [time])?.unwrap_or(newest))
    }

    pub(crate) fn events(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Logged>> {
        self.rows(&format!("SELECT * FROM events WHERE {condition}"), params, logged_in)
    }
}

/// A column that was edited into nonsense is left empty, so that it hides no other event.
pub(crate) fn logged_in(row: &Row) -> rusqlite::Result<Logged> {
    Ok(Logged {
        seq: row.get("seq")?,
        time: time_at(row, "time").ok().flatten().unwrap_or_default(),
        session: row.get("session").unwrap_or_default(),
        event: row.get("event").unwrap_or_default(),
        hash: row.get("hash").unwrap_or(Some(String::new())),
        detail: json_at(row, "detail").unwrap_or_default(),
    })
}

fn cut(value: &mut Value) {
    if let Value::String(text) = value
        && text.len() > MAX_TEXT
    {
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        text.push('…');
    }
}

/// The columns of its session's row that an event settles.
fn settled_by(event: &Event) -> Option<&'static str> {
    match event {
        Event::SessionStarted { .. } => Some("*"),
        Event::SessionEnded { .. } => Some("ended, exit, verdict"),
        Event::SessionLost { .. } | Event::SweptAgain { .. } => Some("verdict"),
        _ => None,
    }
}
