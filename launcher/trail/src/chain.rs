//! The hash chain: each event's hash covers the event and the hash before it.

use agent_shim_probe_protocol::Head;
use anyhow::{Context, Result};
use rusqlite::types::ValueRef;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use crate::events::logged_in;
use crate::{Logged, Trail};

/// What a hash covers, in order.
const COLUMNS: &str = "seq, time, session, event, detail, facts";
const COUNT: usize = 6;

/// A part of the chain, checked.
#[derive(Default, Serialize, Deserialize)]
pub struct Stretch {
    pub events: Vec<Logged>,
    /// How many went by the rules of retention.
    pub pruned: i64,
    /// What else was done to it.
    pub edits: Vec<String>,
    pub end: Head,
}

/// What has become of an event whose hash is known from elsewhere.
#[derive(Debug, PartialEq)]
pub enum Fate {
    Same,
    Changed,
    Pruned,
    Missing,
}

/// Any type of value is taken, since anything may have been put there.
fn link<'v>(previous: &str, values: impl IntoIterator<Item = ValueRef<'v>>) -> String {
    let mut hasher = blake3::Hasher::new();
    for value in [previous.into()].into_iter().chain(values.into_iter().map(|it| it as ValueRef)) {
        let (kind, bytes): (u8, &[u8]) = match value {
            ValueRef::Null => (0, &[]),
            ValueRef::Integer(number) => (1, &number.to_le_bytes()),
            ValueRef::Real(number) => (2, &number.to_le_bytes()),
            ValueRef::Text(bytes) => (3, bytes),
            ValueRef::Blob(bytes) => (4, bytes),
        };
        hasher.update(&[kind]).update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    }
    hasher.finalize().to_string()
}

fn link_of(previous: &str, row: &Row) -> String {
    link(previous, (0..COUNT).map(|column| row.get_ref_unwrap(column)))
}

fn numbered(first: i64, last: i64) -> String {
    if first == last { format!("event {first} was") } else { format!("events {first} to {last} were") }
}

impl Trail {
    pub fn head(&self) -> Result<Head> {
        let read = |row: &Row| Ok(Head { seq: row.get(0)?, hash: row.get(1)? });
        // Without the row, the chain starts anew, and that shows.
        Ok(self.rows("SELECT seq, hash FROM head", [], read)?.pop().unwrap_or_default())
    }

    /// Adds an event to the chain, and returns its `seq`. Call it within a write.
    pub(crate) fn append(&self, time: i64, texts: [Option<&str>; COUNT - 2]) -> Result<i64> {
        let head = self.head()?;
        let newest = "SELECT max(seq) FROM (SELECT max(seq) AS seq FROM events UNION ALL SELECT seq FROM sqlite_sequence)";
        let seq = self.number(newest, [])?.unwrap_or(0).max(head.seq).checked_add(1).context("it is full")?;
        let hash =
            link(&head.hash, [seq, time].map(ValueRef::Integer).into_iter().chain(texts.map(Into::into)));
        let insert = format!("INSERT INTO events ({COLUMNS}, hash) VALUES (?, ?, ?, ?, ?, ?, ?)");
        let [session, event, detail, facts] = texts;
        self.db.prepare_cached(&insert)?.execute(params![seq, time, session, event, detail, facts, hash])?;
        self.db.prepare_cached("UPDATE head SET seq = ?, hash = ?")?.execute(params![seq, hash])?;
        Ok(seq)
    }

    /// Chains the events of format 1 as they are.
    pub(crate) fn begin_chain(&self, is_upgrade: bool) -> Result<()> {
        self.settle_all_rows()?;
        let mut head = Head::default();
        let mut select =
            self.db.prepare(&format!("SELECT {COLUMNS} FROM events WHERE seq > ? ORDER BY seq LIMIT 1"))?;
        let mut update = self.db.prepare("UPDATE events SET hash = ? WHERE seq = ?")?;
        while let Some(next) = {
            let read = |row: &Row| Ok(Head { seq: row.get(0)?, hash: link_of(&head.hash, row) });
            select.query_map([head.seq], read)?.next().transpose()?
        } {
            update.execute(params![next.hash, next.seq])?;
            head = next;
        }
        self.db.execute("INSERT INTO head VALUES (?, ?, ?)", params![head.seq, head.hash, is_upgrade])?;
        Ok(())
    }

    /// The chain as it stood after the event `seq`.
    pub fn head_at(&self, seq: i64) -> Result<Head> {
        let sql = "SELECT seq, hash FROM events WHERE seq <= ?1 AND hash NOT NULL
                   UNION ALL SELECT seq, hash FROM pruned WHERE seq <= ?1 ORDER BY seq DESC LIMIT 1";
        Ok(Head { seq, hash: self.rows(sql, [seq], |row| row.get(1))?.pop().unwrap_or_default() })
    }

    pub fn fate_of(&self, head: &Head) -> Result<Fate> {
        let sql = "SELECT seq, true FROM events WHERE seq >= ?1
                   UNION ALL SELECT seq, false FROM pruned WHERE seq >= ?1 ORDER BY seq LIMIT 1";
        self.read(|| {
            Ok(match self.rows(sql, [head.seq], |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)))?.pop() {
                Some((seq, false)) if seq > head.seq => Fate::Pruned,
                Some((seq, _)) if seq == head.seq && self.head_at(seq).is_ok_and(|now| now != *head) => {
                    Fate::Changed
                }
                Some((_, false)) => Fate::Pruned,
                Some((seq, true)) if seq == head.seq => Fate::Same,
                _ => Fate::Missing,
            })
        })
    }

    /// Up to `limit` events after `from`, each checked against the one before. At the end, `end` is `from`.
    pub fn follow(&self, from: &Head, limit: u32) -> Result<Stretch> {
        let sql = format!(
            "SELECT {COLUMNS}, hash, false AS is_pruned FROM events WHERE seq > ?1 UNION ALL
             SELECT seq, time, NULL, NULL, NULL, NULL, hash, true FROM pruned WHERE seq > ?1 ORDER BY seq LIMIT ?2"
        );
        let mut stretch = Stretch { end: from.clone(), ..Stretch::default() };
        let Stretch { events, pruned, edits, end } = &mut stretch;
        self.read(|| {
            let mut statement = self.db.prepare_cached(&sql)?;
            let (mut rows, mut count) = (statement.query(params![from.seq, limit])?, 0);
            while let Some(row) = rows.next()? {
                let (event, next) = (logged_in(row)?, end.seq + 1);
                let hash = event.hash.clone();
                if row.get("is_pruned")? {
                    match self.may_be_pruned(event.seq, event.time.as_millisecond())? {
                        true => *pruned += event.seq - end.seq,
                        false => edits.push(numbered(next, event.seq) + " deleted, and passed off as pruned"),
                    }
                    end.seq = event.seq;
                } else {
                    if hash.as_ref().is_some_and(|hash| *hash != link_of(&end.hash, row)) {
                        edits.push(match event.seq > next {
                            true => numbered(next, event.seq - 1) + " deleted",
                            false => numbered(next, next) + " edited or moved",
                        });
                    }
                    end.seq = event.seq;
                    events.push(event);
                }
                end.hash = hash.unwrap_or(std::mem::take(&mut end.hash));
                count += 1;
            }
            let head = self.head()?;
            if count < limit && head.seq > end.seq {
                edits.push(numbered(end.seq + 1, head.seq) + " deleted");
                *end = head;
            }
            Ok(())
        })?;
        Ok(stretch)
    }
}
