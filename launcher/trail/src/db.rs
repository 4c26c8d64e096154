//! The database: opening it, and reading and writing it.

use std::cell::Cell;
use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agent_shim_sys::lock::ByteLocks;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::{FromSqlError, Type};
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

pub(crate) const LOCK_FILE: &str = "live";
const SCHEMA_VERSION: i32 = 1;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Every opening reads the whole log, so it is kept short.
const LOG_PAGES: i64 = 64;

pub struct Trail {
    pub(crate) db: Connection,
    /// A watcher holds its session's byte for as long as it lives.
    pub(crate) locks: ByteLocks,
    pub(crate) file: PathBuf,
    /// Whether the write under way has changed any.
    pub(crate) blocks_changed: Cell<bool>,
}

impl Trail {
    pub fn open(state: &Path) -> Result<Self> {
        let file = state.join("trail.db");
        Self::connect(state, &file).with_context(|| Unusable(file.clone()))
    }

    fn connect(state: &Path, file: &Path) -> Result<Self> {
        fs::create_dir_all(state)?;
        if fs::metadata(state)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(state, Permissions::from_mode(0o700))?;
        }
        let locks = ByteLocks::open(&state.join(LOCK_FILE))?;
        let mut db = Connection::open(file)?;
        db.busy_handler(Some(wait_for_turn))?;
        // Closing would otherwise fold the log into the file and wait for the disk, at every launch.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.execute_batch(&format!("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {LOG_PAGES}"))?;
        let trail = Self { db, locks, file: file.to_owned(), blocks_changed: false.into() };
        match trail.version()? {
            0 => trail.create()?,
            SCHEMA_VERSION => {}
            newer => bail!("its format {newer} is from a newer agent-shim; upgrade this one"),
        }
        Ok(trail)
    }

    fn version(&self) -> rusqlite::Result<i32> {
        self.db.query_row("PRAGMA user_version", [], |row| row.get(0))
    }

    fn create(&self) -> Result<()> {
        // SQLite does not call the busy handler while two connections switch to WAL at once.
        let deadline = Instant::now() + TIMEOUT;
        while let Err(error) = self.db.execute_batch("PRAGMA journal_mode = WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        if self.version()? == 0 {
            self.db.execute_batch(include_str!("schema.sql"))?;
            self.db.pragma_update(None, "user_version", SCHEMA_VERSION)?;
            self.load_copy_of_blocks()?;
        }
        Ok(transaction.commit()?)
    }

    /// Runs several writes as one. Nested calls join the outer one.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.db.is_autocommit() {
            return work();
        }
        let whole = || -> Result<T> {
            let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
            let value = work()?;
            if self.blocks_changed.take() {
                // The copy matters only if the trail is lost too.
                let _ = self.save_copy_of_blocks();
            }
            transaction.commit()?;
            Ok(value)
        };
        whole().with_context(|| Unusable(self.file.clone()))
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let all = || self.db.prepare(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>();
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
