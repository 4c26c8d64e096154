//! Git's `reftable` backend: a stack of tables, of which the later ones override the earlier. gix cannot read it.

mod read;
mod write;

use std::collections::BTreeMap;

use gix::bstr::{BString, ByteSlice};
use gix::hash::Kind;
pub use write::Addition;

use super::refs::{LogEntry, Refs};

/// Names the tables of its folder, oldest first.
pub const LIST: &str = "tables.list";
/// Besides the header, which it repeats: five positions and a checksum.
const FOOTER_BYTES: usize = 44;

#[derive(Default)]
pub struct Stack {
    pub refs: Refs,
    /// By ref and by the number of the update.
    logs: BTreeMap<(BString, u64), LogEntry>,
    last_update: u64,
}

impl From<Refs> for Stack {
    fn from(refs: Refs) -> Self {
        Self { refs, ..Self::default() }
    }
}

impl Stack {
    /// `file` gives the content of a file in the stack's folder. `None` if anything is missing or damaged.
    pub fn read(hash: Kind, file: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Self> {
        let mut stack = Self::default();
        for name in file(LIST.as_bytes())?.split_str("\n").filter(|name| !name.is_empty()) {
            let table = file(name).filter(|_| !name.contains(&b'/'))?;
            read::lay_over(&mut stack, &table, hash)?;
        }
        Some(stack)
    }

    /// Oldest first.
    pub fn log(&self, name: &[u8]) -> Vec<LogEntry> {
        // An entry without ids only says that the log exists.
        let entries = self.numbered_log(name).map(|(_, entry)| entry);
        entries.filter(|entry| !entry.old.is_null() || !entry.new.is_null()).cloned().collect()
    }

    /// Those of all logs, each with its ref.
    pub fn log_entries(&self) -> impl Iterator<Item = (&BString, &LogEntry)> {
        self.logs.iter().map(|((name, _), entry)| (name, entry))
    }

    fn numbered_log(&self, name: &[u8]) -> impl Iterator<Item = (u64, &LogEntry)> {
        let entries = self.logs.range((name.into(), 0)..=(name.into(), u64::MAX));
        entries.map(|((_, update), entry)| (*update, entry))
    }
}

/// The start of the header, and its end.
fn signature(hash: Kind) -> (&'static [u8], &'static [u8]) {
    if hash == Kind::Sha1 { (b"REFT\x01", b"") } else { (b"REFT\x02", b"s256") }
}
