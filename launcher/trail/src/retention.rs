//! Keeps the trail bounded, by dropping its oldest events a few at a time.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{Cursor, Trail, now};

#[derive(Clone, Copy)]
pub struct Limits {
    pub days: i64,
    pub bytes: i64,
}

pub const LIMITS: Limits = Limits { days: 365, bytes: 1 << 30 };

impl Limits {
    /// Events from before this time have expired.
    fn cutoff(self) -> i64 {
        now().as_millisecond() - self.days * 24 * 60 * 60 * 1000
    }
}

/// How many events go at once. Launches wait for the lock meanwhile.
const STEP: u32 = 256;

/// A later launch reads an unfinished session's row to sweep it.
const MAY_GO: &str = "(session IS NULL OR session NOT IN (SELECT session FROM unfinished))";

impl Trail {
    /// Drops one step of expired events, and as many more as it takes to fit. Call it within a write.
    pub(crate) fn prune(&self, limits: Limits) -> Result<()> {
        let cutoff = limits.cutoff();
        // Nearly every call ends here, so this is the cheapest query that can tell.
        if self.number("SELECT time FROM events ORDER BY seq LIMIT 1", [])?.is_some_and(|time| time < cutoff)
        {
            self.drop_oldest(cutoff, self.exported()?)?;
        }
        while self.bytes_in_use()? > limits.bytes && self.drop_oldest(i64::MAX, i64::MAX)? {}
        Ok(())
    }

    /// Whether retention can have taken the event `seq` of this time. A trail that was full stays nearly so.
    pub fn may_be_pruned(&self, seq: i64, time: i64) -> Result<bool> {
        let before = self.number(
            "SELECT CAST(time AS INTEGER) FROM events WHERE seq < ? ORDER BY seq DESC LIMIT 1",
            [seq],
        )?;
        Ok(time.max(before.unwrap_or(time)) < LIMITS.cutoff()
            || self.bytes_in_use()? > LIMITS.bytes / 2 && self.was_oldest(seq)?)
    }

    /// Retention passes over nothing but the events of sessions that are still running.
    pub(crate) fn was_oldest(&self, seq: i64) -> Result<bool> {
        let passed_over = format!(
            "SELECT seq FROM events AS earlier WHERE seq < ?1 AND {MAY_GO}
             AND NOT EXISTS (SELECT 1 FROM events WHERE session = earlier.session AND seq > ?1) LIMIT 1"
        );
        Ok(self.number(&passed_over, [seq])?.is_none())
    }

    /// The newest event that no export still has to send.
    fn exported(&self) -> Result<i64> {
        let least = |least: i64, &cursor| Ok(least.min(self.position(cursor)?.unwrap_or(i64::MAX)));
        Cursor::EXPORTS.iter().try_fold(i64::MAX, least)
    }

    /// Freed pages are used again, so the file stops growing with this.
    pub(crate) fn bytes_in_use(&self) -> Result<i64> {
        let pragma = |name| self.db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
    }

    /// A session goes with its last event, and nothing goes that follows an event from `before_time` on.
    /// Returns whether anything went.
    fn drop_oldest(&self, before_time: i64, through_seq: i64) -> Result<bool> {
        let going = format!(
            "WITH oldest AS (SELECT seq FROM events WHERE {MAY_GO} ORDER BY seq LIMIT {STEP})
             SELECT seq FROM oldest WHERE seq <= ?2 AND seq < coalesce(
                 (SELECT min(seq) FROM events WHERE time >= ?1 AND seq <= (SELECT max(seq) FROM oldest)), {})",
            i64::MAX
        );
        let bounds = [before_time, through_seq];
        let mark = format!(
            "INSERT OR REPLACE INTO pruned SELECT seq, time, hash FROM events WHERE seq IN ({going}) AND hash NOT NULL"
        );
        self.db.execute(&mark, bounds)?;
        let delete = format!("DELETE FROM events WHERE seq IN ({going}) RETURNING session");
        let sessions: Vec<Option<String>> = self.rows(&delete, bounds, |row| row.get(0))?;
        self.db.execute(
            "DELETE FROM pruned WHERE (SELECT min(seq) FROM pruned AS next WHERE next.seq > pruned.seq)
                 < coalesce((SELECT min(seq) FROM events WHERE events.seq > pruned.seq), ?)",
            [i64::MAX],
        )?;
        let emptied =
            "DELETE FROM sessions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE session = ?1)";
        for session in sessions.iter().collect::<BTreeSet<_>>() {
            match session {
                Some(id) => self.db.prepare_cached(emptied)?.execute([id])?,
                None => self.db.execute(
                    "DELETE FROM open_alerts WHERE NOT EXISTS (SELECT 1 FROM events WHERE seq = open_alerts.event)",
                    [],
                )?,
            };
        }
        Ok(!sessions.is_empty())
    }
}
