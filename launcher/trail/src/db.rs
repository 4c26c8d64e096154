//! The database: opening it, and reading and writing it.

use std::cell::Cell;
use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agent_shim_sys::lock::ByteLocks;
use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::{FromSqlError, Type};
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

pub(crate) const LOCK_FILE: &str = "live";
/// Beyond the bytes of all sessions.
const OPENING_BYTE: u64 = 1 << 51;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Every opening reads the whole log, so it is kept short.
const LOG_PAGES: i64 = 64;

pub struct Trail {
    pub(crate) db: Connection,
    /// A watcher holds its session's byte for as long as it lives.
    pub(crate) locks: ByteLocks,
    pub(crate) file: PathBuf,
    /// Whether other machines may have it open too.
    pub(crate) is_shared: bool,
    /// Whether the write under way has changed any.
    pub(crate) blocks_changed: Cell<bool>,
}

impl Trail {
    pub fn open(state: &Path) -> Result<Self> {
        let file = state.join("trail.db");
        Self::connect(state, &file, agent_shim_sys::lock::is_shared).with_context(|| Unusable(file.clone()))
    }

    pub(crate) fn connect(state: &Path, file: &Path, is_shared: fn(&Path) -> bool) -> Result<Self> {
        fs::create_dir_all(state)?;
        if fs::metadata(state)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(state, Permissions::from_mode(0o700))?;
        }
        let locks = ByteLocks::open(&state.join(LOCK_FILE))?;
        // Two that had the write-ahead log open would keep each other from ending it.
        let (is_shared, mut attempts) = (is_shared(state), 0);
        while is_shared && !locks.try_take(OPENING_BYTE)? && wait_for_turn(attempts) {
            attempts += 1;
        }
        let mut db = Connection::open(file)?;
        db.busy_handler(Some(wait_for_turn))?;
        // Closing would otherwise fold the log into the file and wait for the disk, at every launch.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let sync = if is_shared { "FULL" } else { "NORMAL" };
        db.execute_batch(&format!("PRAGMA synchronous = {sync}; PRAGMA wal_autocheckpoint = {LOG_PAGES}"))?;
        let trail = Self { db, locks, file: file.to_owned(), is_shared, blocks_changed: false.into() };
        let format = trail.format()?;
        // The write-ahead log's index is shared memory, which machines cannot share. Only a new trail gets
        // such a log, so the file server does not bring it back for its own users.
        if is_shared {
            let remedy = "it is on a shared file system, and its first use there must be its only one; \
                          end the sessions, dashboard and export that have it open";
            trail.set_journal("TRUNCATE").context(remedy)?;
            trail.locks.release(OPENING_BYTE)?;
        } else if format == 0 {
            trail.set_journal("WAL")?;
        }
        trail.migrate(format)?;
        Ok(trail)
    }

    fn set_journal(&self, mode: &str) -> Result<()> {
        // SQLite does not call the busy handler while it switches to or from WAL.
        let deadline = Instant::now() + TIMEOUT;
        while let Err(error) = self.db.execute_batch(&format!("PRAGMA journal_mode = {mode}")) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Runs several writes as one. Nested calls join the outer one.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.db.is_autocommit() {
            return work();
        }
        self.transact(work).with_context(|| Unusable(self.file.clone()))
    }

    pub(crate) fn transact<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let value = work()?;
        if self.blocks_changed.take() {
            // The copy matters only if the trail is lost too.
            let _ = self.save_copy_of_blocks();
        }
        transaction.commit()?;
        Ok(value)
    }

    /// Runs several reads on one state of the trail.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = self.db.is_autocommit().then(|| self.db.unchecked_transaction()).transpose()?;
        work()
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let all = || self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>();
        all().with_context(|| Unusable(self.file.clone()))
    }

    /// The one number that `sql` selects, unless there is no row or it is NULL.
    pub(crate) fn number(&self, sql: &str, params: impl rusqlite::Params) -> Result<Option<i64>> {
        Ok(self.rows(sql, params, |row| row.get(0))?.pop().flatten())
    }
}

/// Marks an error as the trail's own, so that nobody waits for the trail again to record it.
#[derive(Debug)]
pub struct Unusable(PathBuf);

impl std::fmt::Display for Unusable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let remedy = "make its folder writable, free some space, end what has it locked, or move it aside if it is damaged";
        write!(f, "the trail {} cannot be used ({remedy})", self.0.display())
    }
}

/// SQLite's own back-off sleeps for far longer than a write here takes.
fn wait_for_turn(attempts: i32) -> bool {
    const STEP: Duration = Duration::from_micros(100);
    let attempts = attempts.unsigned_abs();
    std::thread::sleep(STEP * (attempts + 1));
    STEP * (attempts * attempts / 2) < TIMEOUT
}

pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

pub(crate) fn time_at(row: &Row, column: &str) -> rusqlite::Result<Option<Timestamp>> {
    let millis: Option<i64> = row.get(column)?;
    Ok(millis.map(|millis| Timestamp::from_millisecond(millis).map_err(FromSqlError::other)).transpose()?)
}

pub(crate) fn json_at<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    serde_json::from_str(text)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
