//! Ties the rows of sessions to the chain. An event that settles columns of its session's row holds their
//! values, so the row can be worked out again from the events.

use anyhow::Result;
use rusqlite::Row;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};

use crate::Trail;

type Facts = Map<String, Value>;

/// Among the facts of a session whose watcher may be of format 1, and so go on to write without the chain.
const OPEN_AT_UPGRADE: &str = "open at the upgrade";
/// How many rows are checked at once. On a shared file system, launches wait meanwhile.
const BATCH: u32 = 1000;

fn facts_in(row: &Row) -> rusqlite::Result<Facts> {
    let fact = |(index, name): (usize, &str)| {
        let value = match row.get_ref_unwrap(index) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => bytes.into(),
        };
        (name.to_owned(), value)
    };
    Ok(row.as_ref().column_names().enumerate().map(fact).collect())
}

fn parsed<T: serde::de::DeserializeOwned + Default>(json: Option<&Value>) -> T {
    json.and_then(|json| serde_json::from_str(json.as_str()?).ok()).unwrap_or_default()
}

/// What is wrong with the rows, and with events outside the chain.
#[derive(Default)]
pub struct RowCheck {
    pub sessions: usize,
    pub edits: Vec<String>,
    /// Events that a process of format 1 wrote after the upgrade.
    pub unchained: usize,
}

impl Trail {
    pub(crate) fn facts(&self, session: &str, columns: &str) -> Result<Option<Facts>> {
        Ok(self.rows(&format!("SELECT {columns} FROM sessions WHERE id = ?"), [session], facts_in)?.pop())
    }

    /// For format 1: the last event of each session settles all of its row.
    pub(crate) fn settle_all_rows(&self) -> Result<()> {
        let sql = "SELECT id, id IN (SELECT session FROM unfinished) FROM sessions";
        let update =
            "UPDATE events SET facts = ? WHERE seq = (SELECT max(seq) FROM events WHERE session = ?)";
        for (id, is_open) in
            self.rows(sql, [], |row| Ok((row.get::<_, String>(0)?, row.get::<_, bool>(1)?)))?
        {
            let mut facts = self.facts(&id, "*")?.unwrap_or_default();
            facts.extend(is_open.then(|| (OPEN_AT_UPGRADE.into(), true.into())));
            self.db.prepare_cached(update)?.execute([Value::Object(facts).to_string(), id])?;
        }
        Ok(())
    }

    /// Compares each session's row with what its events say.
    pub fn check_rows(&self) -> Result<RowCheck> {
        let (mut check, mut moves, mut after) = (RowCheck::default(), Vec::new(), Some(i64::MIN));
        while let Some(seq) = after {
            after = self.read(|| {
                let known = moves.last().map_or(0, |last: &crate::Logged| last.seq);
                moves.extend(self.events(
                    "session IS NULL AND event = 'worktree-moved' AND seq > ? ORDER BY seq",
                    [known],
                )?);
                let sql = format!("SELECT * FROM sessions WHERE seq > ? ORDER BY seq LIMIT {BATCH}");
                let rows = self.rows(&sql, [seq], facts_in)?;
                rows.iter().try_for_each(|row| self.check_row(row, &moves, &mut check))?;
                Ok(rows.last().and_then(|row| row["seq"].as_i64()))
            })?;
        }
        let texts = |sql| self.rows(sql, [], |row| row.get::<_, String>(0));
        check.edits.extend(texts(
            "SELECT DISTINCT 'the row of session ' || session || ' was deleted' FROM events
             WHERE facts NOT NULL AND session NOT IN (SELECT id FROM sessions)",
        )?);
        check.edits.extend(texts(
            "SELECT 'event ' || seq || ' was added' FROM events WHERE seq < 1 OR hash IS NULL
             AND (session NOT IN (SELECT id FROM sessions) OR session IS NULL AND NOT (SELECT max(upgraded) FROM head))",
        )?);
        check.edits.extend(texts(
            "SELECT 'the head of the chain was deleted' WHERE NOT EXISTS (SELECT 1 FROM head)",
        )?);
        check.edits.extend(texts(
            "SELECT 'the alert in event ' || seq || ' was closed, and nobody acknowledged it' FROM events
             WHERE session IS NULL AND event = 'unshimmed-agent' AND seq NOT IN (SELECT event FROM open_alerts)
             AND seq NOT IN (SELECT coalesce(iif(json_valid(detail), detail ->> 'alert', 0), 0) FROM events
                             WHERE session IS NULL AND event = 'alert-acknowledged')",
        )?);
        check.unchained =
            self.number("SELECT count(*) FROM events WHERE hash IS NULL", [])?.unwrap_or(0) as usize;
        Ok(check)
    }

    fn check_row(&self, row: &Facts, moves: &[crate::Logged], check: &mut RowCheck) -> Result<()> {
        let id = row["id"].as_str().unwrap_or_default();
        let sql = "SELECT seq, event, facts, hash, iif(event = 'host-reached', detail, NULL) AS detail
                   FROM events WHERE session = ? ORDER BY seq";
        let events = self.rows(sql, [id], facts_in)?;
        check.sessions += 1;
        check.edits.extend(events.is_empty().then(|| format!("session {id} has a row but no event")));
        let (mut expected, mut hosts, mut since) = (Facts::new(), Vec::<Value>::new(), 0);
        for event in events {
            if event["hash"].is_null() {
                if !expected.contains_key(OPEN_AT_UPGRADE) {
                    check.edits.push(format!("event {} was added", event["seq"]));
                }
                return Ok(());
            }
            match (event["event"].as_str(), expected.get_mut("violations")) {
                (Some("violation"), Some(count)) => {
                    *count = count.as_i64().map(|it| it.saturating_add(1)).into()
                }
                (Some("host-reached"), _) => {
                    hosts.extend(parsed::<Facts>(event.get("detail")).remove("host"))
                }
                _ => {}
            }
            let facts: Facts = parsed(event.get("facts"));
            if facts.contains_key("hosts") {
                (hosts, since) = (parsed(facts.get("hosts")), event["seq"].as_i64().unwrap_or(0));
            }
            expected.extend(facts);
        }
        if let Some(worktree) = expected.get_mut("worktree") {
            for moved in &moves[moves.partition_point(|moved| moved.seq < since)..] {
                if worktree == moved.text("from") {
                    *worktree = moved.text("to").into();
                }
            }
        }
        let mut row = row.clone();
        row["hosts"] = parsed(row.get("hosts"));
        expected.entry("hosts").and_modify(|it| *it = hosts.into());
        check.edits.extend(expected.iter().filter_map(|(column, recorded)| {
            let now = row.get(column).filter(|now| *now != recorded)?;
            Some(format!("the `{column}` of session {id} was changed from {recorded} to {now}"))
        }));
        Ok(())
    }
}
