//! Changed governing files that nobody has acknowledged.
//!
//! A file beside the database holds a copy of them, so that moving a damaged trail aside accepts nothing.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::params;

use crate::Trail;
use crate::db::json_at;

const COPY: &str = "blocks.json";

#[derive(Clone)]
pub struct Block {
    pub path: PathBuf,
    /// The worktree of the session that found it, or `/` if it stops every launch.
    pub worktree: PathBuf,
    pub session: String,
    pub rule: String,
    /// The sweep's fingerprint of what the file was at that session's launch.
    pub was: String,
}

/// A block's fields in their order, with paths as bytes.
type Copied = (Vec<u8>, Vec<u8>, String, String, String);

fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl Trail {
    /// An earlier block on the same path stays, since it knows the last accepted state.
    pub fn add_block(&self, block: &Block) -> Result<()> {
        let was = serde_json::to_string(&block.was)?;
        let values = params![bytes(&block.path), bytes(&block.worktree), block.session, block.rule, was];
        self.change_blocks("INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?)", values)
    }

    pub fn blocks(&self) -> Result<Vec<Block>> {
        self.rows("SELECT * FROM blocks", [], |row| {
            Ok(Block {
                path: path_of(row.get("path")?),
                worktree: path_of(row.get("worktree")?),
                session: row.get("session")?,
                rule: row.get("rule")?,
                was: json_at(row, "was")?,
            })
        })
    }

    pub fn lift_block(&self, block: &Block) -> Result<()> {
        self.change_blocks("DELETE FROM blocks WHERE path = ?", [bytes(&block.path)])
    }

    fn change_blocks(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        self.write(|| {
            self.blocks_changed.set(true);
            Ok(self.db.execute(sql, params).map(drop)?)
        })
    }

    /// Call it within a write, which keeps other writers away from the copy too.
    pub(crate) fn save_copy_of_blocks(&self) -> Result<()> {
        let (path, blocks) = (self.file.with_file_name(COPY), self.blocks()?);
        if blocks.is_empty() {
            return Ok(fs::remove_file(path)?);
        }
        let copied =
            |it: Block| (bytes(&it.path).into(), bytes(&it.worktree).into(), it.session, it.rule, it.was);
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&blocks.into_iter().map(copied).collect::<Vec<Copied>>())?)?;
        file.sync_all()?;
        Ok(fs::rename(draft, path)?)
    }

    /// For a new trail.
    pub(crate) fn load_copy_of_blocks(&self) -> Result<()> {
        let path = self.file.with_file_name(COPY);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            text => text?,
        };
        let copied: Vec<Copied> =
            serde_json::from_slice(&text).with_context(|| format!("{} is damaged too", path.display()))?;
        copied.into_iter().try_for_each(|(path, worktree, session, rule, was)| {
            self.add_block(&Block { path: path_of(path), worktree: path_of(worktree), session, rule, was })
        })
    }
}
