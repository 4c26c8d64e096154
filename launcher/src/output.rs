//! A command's result. All of it goes to stdout, as text.

use std::io;
use std::io::{BufWriter, Write};

use agent_shim_sys::terminal;
use agent_shim_sys::terminal::plain;
use anyhow::Result;
use serde::Serialize;

/// One line of a command's result.
pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(text))
}

/// One line for each item.
pub fn list<T: Serialize>(items: &[T], json: bool, describe: impl Fn(&T) -> String) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for item in items {
        let line = if json { terminal::plain_json(item)? } else { plain(describe(item)) };
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// The exit code when an undo's plan is not the one that `--plan` names.
pub const OUTDATED: u8 = 3;

/// What `--plan` calls the output of a dry run.
pub fn digest(listing: &[u8]) -> String {
    blake3::hash(listing).to_hex().to_string()
}
