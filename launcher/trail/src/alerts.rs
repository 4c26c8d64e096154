//! The probe's alerts, copied into the trail, and which of them still wait for the operator.

use agent_shim_probe_protocol::Alert;
use anyhow::Result;

use crate::{Cursor, Event, Logged, Trail};

impl Trail {
    /// Records an alert unless it has been recorded before. Alerts must come oldest first.
    pub fn note_alert(&self, alert: Alert) -> Result<()> {
        let Alert { id, time, agent, pid, user, program, folder, parents, already_running, stopped, .. } =
            alert;
        let id = i64::try_from(id)?;
        // The clock can be set back, and a probe that was installed anew counts from 1 again.
        let is_new = || -> Result<bool> {
            Ok(Some(id) > self.position(Cursor::AlertId)? || Some(time) > self.position(Cursor::AlertTime)?)
        };
        // Each connection to the probe repeats the old ones, which must not take the lock from launches.
        if !is_new()? {
            return Ok(());
        }
        self.write(|| {
            if is_new()? {
                let event = Event::UnshimmedAgent {
                    agent,
                    user,
                    pid,
                    program,
                    folder,
                    parents,
                    already_running,
                    stopped,
                };
                self.db.execute("INSERT INTO open_alerts VALUES (?)", [self.log_at(time, None, &event)?])?;
                self.move_cursor(Cursor::AlertId, id)?;
                self.move_cursor(
                    Cursor::AlertTime,
                    time.max(self.position(Cursor::AlertTime)?.unwrap_or(time)),
                )?;
            }
            Ok(())
        })
    }

    /// The newest alerts that nobody has acknowledged, newest first.
    pub fn open_alerts(&self, limit: u32) -> Result<Vec<Logged>> {
        self.events(
            "seq IN (SELECT event FROM open_alerts ORDER BY event DESC LIMIT ?) ORDER BY seq DESC",
            [limit],
        )
    }

    pub fn count_open_alerts(&self) -> Result<i64> {
        self.number("SELECT count(*) FROM open_alerts", []).map(Option::unwrap_or_default)
    }

    /// Acknowledges the open alerts whose `seq` is from `first` to `last`, and counts them.
    pub fn acknowledge_alerts(&self, first: i64, last: i64) -> Result<usize> {
        self.write(|| {
            let sql = "DELETE FROM open_alerts WHERE event BETWEEN ? AND ? RETURNING event";
            let alerts = self.rows(sql, [first, last], |row| row.get(0))?;
            alerts.iter().try_for_each(|&alert| self.log(None, &Event::AlertAcknowledged { alert }))?;
            Ok(alerts.len())
        })
    }
}
