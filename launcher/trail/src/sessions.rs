//! Session rows, and whether their watcher lives.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_sys::lock::ByteLocks;
use agent_shim_sys::members::SessionId;
use anyhow::{Result, bail};
use jiff::Timestamp;
use rusqlite::{Row, params};
use serde::Serialize;

use crate::db::{LOCK_FILE, json_at, time_at};
use crate::holds::Holds;
use crate::{Event, Trail, Verdict, now};

#[derive(Debug, Clone, Serialize)]
pub struct Session {
    pub id: String,
    pub agent: String,
    pub user: String,
    pub pid: i32,
    pub worktree: String,
    pub task: Option<String>,
    /// The claimed `write` list. `None` is the whole worktree.
    pub scope: Option<Vec<String>>,
    /// `exec` or `supervise`.
    pub run: String,
    pub holds: Holds,
    pub state: State,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// The agent's exit code, or 128 and its signal.
    pub exit: Option<i32>,
    pub verdict: Option<Verdict>,
    /// How many `violation` events it has.
    pub violations: u32,
    /// What it reached through the network wall, as `name:port`.
    pub hosts: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Active,
    Ended,
    Lost,
}

/// How the worktrees of `doctor`'s own sessions begin. None of those is the operator's `last`.
pub const DOCTORS_DIR: &str = "agent-shim-doctor-";

/// A session that has not had its last sweep.
pub struct Unfinished {
    pub id: SessionId,
    /// Its temporary folder.
    pub dir: PathBuf,
}

/// The bytes of the lock file that belong to a session.
fn watcher_byte(id: SessionId) -> u64 {
    id.number() * 2
}

fn recovery_byte(id: SessionId) -> u64 {
    watcher_byte(id) + 1
}

impl Trail {
    /// Differs between pid namespaces and between machines, such as those that share a HOME.
    fn neighbour_byte(&self, id: SessionId) -> u64 {
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino());
        let boot = self.is_shared.then(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
        let boot = boot.flatten().and_then(|id| u64::from_str_radix(id.get(..8)?, 16).ok());
        1 << 50 | (id.number() ^ namespace ^ boot.unwrap_or(0))
    }

    /// Opens the row. It is `active` for as long as this `Trail` stays open.
    pub fn open_session(&self, session: &Session, dir: &Path) -> Result<()> {
        let id = session.id.parse()?;
        [watcher_byte(id), self.neighbour_byte(id)].into_iter().try_for_each(|byte| self.locks.take(byte))?;
        self.write(|| {
            self.db.execute(
                "INSERT INTO sessions (id, agent, user, pid, worktree, task, scope, run, holds, started)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    session.id,
                    session.agent,
                    session.user,
                    session.pid,
                    session.worktree,
                    session.task,
                    session.scope.as_ref().map(serde_json::to_string).transpose()?,
                    session.run,
                    serde_json::to_string(&session.holds)?,
                    session.started.as_millisecond(),
                ],
            )?;
            self.db.execute(
                "INSERT INTO unfinished VALUES (?, ?)",
                params![session.id, dir.as_os_str().as_bytes()],
            )?;
            Ok(())
        })
    }

    /// Enters a session of which only the store knows. With no `verdict` it has yet to be swept.
    pub fn restore_session(
        &self,
        id: SessionId,
        worktree: &Path,
        time: Timestamp,
        verdict: Option<Verdict>,
    ) -> Result<()> {
        let row = "INSERT OR IGNORE INTO sessions (id, agent, user, pid, worktree, run, holds, started, ended, verdict)
                   VALUES (?, 'unknown', '', 0, ?, 'supervise', '{}', ?, ?, ?)";
        let (name, time) = (id.to_string(), time.as_millisecond());
        let values =
            params![name, worktree.to_string_lossy(), time, verdict.map(|_| time), verdict.map(<&str>::from)];
        self.write(|| {
            if self.db.execute(row, values)? == 0 {
                return Ok(());
            }
            if verdict.is_none() {
                self.db.execute("INSERT INTO unfinished VALUES (?, x'')", [&name])?;
            }
            let text = "its events were in an earlier trail; this row was made from the undo store".into();
            self.log_settling(Some("*"), now().as_millisecond(), Some(id), &Event::Notice { text }).map(drop)
        })
    }

    pub fn has_sessions(&self) -> Result<bool> {
        Ok(self.number("SELECT 1 FROM sessions LIMIT 1", [])?.is_some())
    }

    /// For a worktree that has a new path.
    pub fn move_sessions(&self, from: &Path, to: &Path) -> Result<()> {
        let sql = "UPDATE sessions SET worktree = ? WHERE worktree = ?";
        let [from, to] = [from, to].map(|path| path.to_string_lossy().into_owned());
        self.write(|| match self.db.execute(sql, [&to, &from])? {
            0 => Ok(()),
            _ => self.log(None, &Event::WorktreeMoved { from, to }),
        })
    }

    /// The event that says so must follow in the same write, as after `set_verdict`.
    pub fn close_session(&self, id: SessionId, exit: Option<i32>) -> Result<()> {
        let sql = "UPDATE sessions SET ended = ?, exit = ? WHERE id = ?";
        self.write(|| {
            Ok(self.db.execute(sql, params![now().as_millisecond(), exit, id.to_string()]).map(drop)?)
        })
    }

    pub fn set_verdict(&self, id: SessionId, verdict: Verdict) -> Result<()> {
        let sql = "UPDATE sessions SET verdict = ? WHERE id = ?";
        self.write(|| Ok(self.db.execute(sql, [verdict.into(), id.to_string().as_str()]).map(drop)?))
    }

    /// Notes that the session has had its last sweep.
    pub fn finish_session(&self, id: SessionId) -> Result<()> {
        self.write(|| {
            Ok(self.db.execute("DELETE FROM unfinished WHERE session = ?", [id.to_string()]).map(drop)?)
        })
    }

    pub fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let rows =
            self.rows("SELECT session, folder FROM unfinished", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let parse =
            |(id, dir): (String, _)| Ok(Unfinished { id: id.parse()?, dir: OsString::from_vec(dir).into() });
        rows.into_iter().map(parse).collect()
    }

    pub fn has_watcher(&self, id: SessionId) -> Result<bool> {
        Ok(self.locks.is_held(watcher_byte(id))?)
    }

    /// Whether the session has a watcher, and its pids mean here what they mean there.
    pub fn is_neighbour(&self, id: SessionId) -> Result<bool> {
        Ok(self.locks.is_held(self.neighbour_byte(id))?)
    }

    /// Keeps launches from recovering a session for as long as the result lives. It needs no open trail.
    pub fn reserve_recovery(state: &Path, id: SessionId) -> Result<ByteLocks> {
        let locks = ByteLocks::open(&state.join(LOCK_FILE))?;
        Ok(locks.take(recovery_byte(id)).map(|()| locks)?)
    }

    /// Runs `recover` for a lost session unless another launch has done so, and waits for one that is at it.
    pub fn recover_once(&self, id: SessionId, recover: impl FnOnce() -> Result<()>) -> Result<()> {
        self.locks.take(recovery_byte(id))?;
        let result =
            if self.unfinished()?.iter().any(|session| session.id == id) { recover() } else { Ok(()) };
        self.locks.release(recovery_byte(id))?;
        result
    }

    /// The sessions that are active, or lost and not yet swept, oldest first.
    pub fn open_sessions(&self) -> Result<Vec<Session>> {
        let mut sessions =
            self.select("id IN (SELECT session FROM unfinished) AND ended IS NULL ORDER BY seq", [])?;
        sessions.retain(|session| session.state != State::Ended);
        Ok(sessions)
    }

    pub fn all_sessions(&self) -> Result<Vec<Session>> {
        self.select("true ORDER BY seq", [])
    }

    /// The other sessions that ran in the same worktree at the same time.
    pub fn overlapping(&self, session: &Session) -> Result<Vec<Session>> {
        let condition = "worktree = ?1 AND id != ?2 AND started < ?4 \
                         AND (ended > ?3 OR ended IS NULL AND verdict IS NULL) ORDER BY seq";
        let (started, ended) = (session.started, session.ended.unwrap_or_else(now));
        self.select(
            condition,
            params![session.worktree, session.id, started.as_millisecond(), ended.as_millisecond()],
        )
    }

    /// The newest session of a worktree, or of all.
    pub fn last_session(&self, worktree: Option<&Path>) -> Result<Option<Session>> {
        let condition = if worktree.is_some() { "worktree = ?" } else { "instr(worktree, '/' || ?) = 0" };
        let value = worktree.map_or(DOCTORS_DIR.into(), Path::to_string_lossy);
        Ok(self.select(&format!("{condition} ORDER BY seq DESC LIMIT 1"), [value])?.pop())
    }

    /// The session with this id or this unique prefix.
    pub fn find_session(&self, name: &str) -> Result<Session> {
        let mut found = self.select("id >= ?1 AND id < ?1 || 'g' LIMIT 2", [name])?;
        match found.pop() {
            Some(session) if found.is_empty() => Ok(session),
            Some(_) => bail!("several sessions start with `{name}`; give more of the id"),
            None => bail!("there is no session `{name}`; `agent-shim sessions --all` lists them"),
        }
    }

    pub(crate) fn select(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Session>> {
        let read = |condition: &str| format!("SELECT * FROM sessions WHERE {condition}");
        let mut sessions = self.rows(&read(condition), params, session_in)?;
        for session in
            sessions.iter_mut().filter(|session| session.state == State::Lost && session.verdict.is_none())
        {
            if self.has_watcher(session.id.parse()?)? {
                session.state = State::Active;
            } else if let Some(again) = self.rows(&read("id = ?"), [&session.id], session_in)?.pop() {
                // The watcher may have closed the row and gone since the first read.
                *session = again;
            }
        }
        Ok(sessions)
    }
}

fn session_in(row: &Row) -> rusqlite::Result<Session> {
    let ended = time_at(row, "ended")?;
    Ok(Session {
        id: row.get("id")?,
        agent: row.get("agent")?,
        user: row.get("user")?,
        pid: row.get("pid")?,
        worktree: row.get("worktree")?,
        task: row.get("task")?,
        scope: json_at(row, "scope")?,
        run: row.get("run")?,
        holds: json_at(row, "holds")?,
        state: if ended.is_some() { State::Ended } else { State::Lost },
        started: time_at(row, "started")?.unwrap_or_default(),
        ended,
        exit: row.get("exit")?,
        verdict: row.get_ref("verdict")?.as_str_or_null()?.and_then(|verdict| verdict.parse().ok()),
        violations: row.get("violations")?,
        hosts: json_at(row, "hosts")?,
    })
}
