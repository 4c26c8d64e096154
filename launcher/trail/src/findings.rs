//! What a session's events come to, and which sessions the operator has yet to look at.

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;

use crate::{Logged, Session, State, Trail, now};

// The indexes hold only some events, and SQLite uses one only for a query that repeats its very words.
const IS_NOTABLE: &str = "event NOT IN ('session-started', 'session-ended', 'step', 'host-reached')";
const IS_FINDING: &str = "(event = 'violation' OR event GLOB '*-denied')";
const SUBJECT: &str =
    "iif(json_valid(detail), coalesce(detail ->> 'path', detail ->> 'command', detail ->> 'host'), NULL)";
/// `?1` is kinds with commas between.
const IS_LISTED: &str = "instr(',' || ?1 || ',', ',' || event || ',')";

/// As long as the store keeps what could be undone.
const RECENT_DAYS: i64 = 30;
const RECENT_SESSIONS: i64 = 2000;

#[derive(Debug, Default, Serialize)]
pub struct Marks {
    pub refusals: u32,
    /// Whether the operator ended it.
    pub stopped: bool,
    pub limit_reached: bool,
    pub violations_undone: bool,
    /// The `seq` of its newest violation that stands, or of the newest gap in its sweep.
    #[serde(skip)]
    last_fault: i64,
    /// The `seq` up to which the operator has dismissed its events.
    #[serde(skip)]
    pub dismissed: i64,
    #[serde(skip)]
    is_loss_dismissed: bool,
}

impl Marks {
    /// Whether the session went wrong in a way that the operator has neither dismissed nor undone.
    pub fn is_unsettled(&self, session: &Session) -> bool {
        self.last_fault > self.dismissed || session.state == State::Lost && !self.is_loss_dismissed
    }
}

/// The latest refusal of one thing.
#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(flatten)]
    pub event: Logged,
    pub times: u32,
}

/// Selects the sessions with a violation or a refusal whose subject is like `?`.
pub(crate) fn sessions_by_subject() -> String {
    // It leaps from one subject to the next, since most refusals repeat an earlier one.
    format!(
        r"WITH RECURSIVE subjects (text) AS (
            SELECT '' UNION ALL
            SELECT (SELECT {SUBJECT} FROM events WHERE {IS_FINDING} AND {SUBJECT} > text ORDER BY 1 LIMIT 1)
            FROM subjects WHERE text NOT NULL
        )
        SELECT session FROM events
        WHERE {IS_FINDING} AND {SUBJECT} IN (SELECT text FROM subjects WHERE text LIKE ? ESCAPE '\')"
    )
}

impl Trail {
    pub fn marks(&self, session: &str) -> Result<Marks> {
        let sql = format!(
            "SELECT event, count(*), max(seq) FROM events WHERE session = ? AND {IS_NOTABLE} GROUP BY event"
        );
        let kinds: Vec<(String, u32, i64)> =
            self.rows(&sql, [session], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
        let last = |kind: &str| kinds.iter().find(|it| it.0 == kind).map_or(0, |it| it.2);
        let violations_undone = last("violations-undone") > last("violation").max(last("violations-redone"));
        let standing = if violations_undone { 0 } else { last("violation").max(last("violations-redone")) };
        let dismissal = match last("dismissed") {
            0 => Default::default(),
            seq => self.event(seq)?.map(|event| event.detail).unwrap_or_default(),
        };
        Ok(Marks {
            refusals: kinds.iter().filter(|it| it.0.ends_with("-denied")).map(|it| it.1).sum(),
            stopped: last("session-stopped") > 0,
            limit_reached: last("limit-reached") > 0,
            violations_undone,
            last_fault: standing.max(last("sweep-incomplete")),
            dismissed: dismissal.get("through").and_then(|it| it.as_i64()).unwrap_or(0),
            is_loss_dismissed: dismissal.get("lost").is_some_and(|it| it == true),
        })
    }

    /// The sessions that have had no last sweep, and the recent ones that did not end clean. Newest first.
    pub fn unclean_sessions(&self) -> Result<Vec<Session>> {
        let since = now().as_millisecond() - RECENT_DAYS * 24 * 60 * 60 * 1000;
        let condition = "seq IN (
            SELECT seq FROM sessions WHERE id IN (SELECT session FROM unfinished)
            UNION SELECT seq FROM sessions WHERE seq > (SELECT max(seq) FROM sessions) - ?
                AND coalesce(ended, started) > ? AND (ended IS NULL OR verdict != 'clean')
        ) ORDER BY seq DESC";
        self.select(condition, [RECENT_SESSIONS, since])
    }

    /// How many different things a session was refused after `seq`, and a page of them, newest first.
    pub fn refusals(
        &self,
        session: &str,
        seq: i64,
        offset: usize,
        limit: usize,
    ) -> Result<(usize, Vec<Refusal>)> {
        let sql = format!(
            "SELECT max(seq), count(*) FROM events WHERE session = ? AND seq > ? AND {IS_NOTABLE}
             AND event GLOB '*-denied' GROUP BY event, {SUBJECT} ORDER BY 1 DESC"
        );
        let all: Vec<(i64, u32)> =
            self.rows(&sql, params![session, seq], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut page = Vec::new();
        for &(seq, times) in all.iter().skip(offset).take(limit) {
            page.extend(self.event(seq)?.map(|event| Refusal { event, times }));
        }
        Ok((all.len(), page))
    }

    pub fn event(&self, seq: i64) -> Result<Option<Logged>> {
        Ok(self.events("seq = ?", [seq])?.pop())
    }

    /// The `seq` of a session's newest event, or 0.
    pub fn newest_event_of(&self, session: &str) -> Result<i64> {
        self.number("SELECT max(seq) FROM events WHERE session = ?", [session]).map(Option::unwrap_or_default)
    }

    /// The first `limit` events after `seq` of a session, that are of one of these kinds.
    pub fn events_of_kinds(&self, session: &str, kinds: &str, seq: i64, limit: u32) -> Result<Vec<Logged>> {
        let condition = format!("session = ?2 AND {IS_LISTED} AND seq > ?3 ORDER BY seq LIMIT ?4");
        self.events(&condition, params![kinds, session, seq, limit])
    }

    /// The newest events before `seq` that belong to no session, newest first.
    pub fn events_outside_sessions(&self, kinds: Option<&str>, seq: i64, limit: u32) -> Result<Vec<Logged>> {
        let condition = format!(
            "session IS NULL AND (?1 IS NULL OR {IS_LISTED}) AND seq < ?2 ORDER BY seq DESC LIMIT ?3"
        );
        self.events(&condition, params![kinds, seq, limit])
    }

    /// The different values in a column of `sessions`, in order.
    pub fn all_values(&self, column: &'static str) -> Result<Vec<String>> {
        let mut values: Vec<String> =
            self.rows(&format!("SELECT DISTINCT {column} FROM sessions"), [], |row| row.get(0))?;
        values.sort();
        Ok(values)
    }
}
