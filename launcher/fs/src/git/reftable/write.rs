//! A table to put on top of a stack: one block of refs and one of logs.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;

use gix::hash::Kind;
use gix::zlib::Compression;
use gix::zlib::stream::deflate;

use super::{Stack, signature};
use crate::git::refs::{LogEntry, Target};

/// By key, the form of the value and its bytes.
type Records = BTreeMap<Vec<u8>, (u8, Vec<u8>)>;

pub struct Addition<'s> {
    stack: &'s Stack,
    hash: Kind,
    refs: Records,
    logs: Records,
    last_update: u64,
}

impl<'s> Addition<'s> {
    pub fn new(stack: &'s Stack, hash: Kind) -> Self {
        let last_update = stack.last_update.saturating_add(1);
        Self { stack, hash, refs: Records::new(), logs: Records::new(), last_update }
    }

    pub fn set_ref(&mut self, name: &[u8], target: Option<&Target>) {
        let (form, value) = match target {
            Some(Target::Id(id)) => (1, id.as_slice().to_vec()),
            Some(Target::Symbolic(name)) => (3, text(name)),
            Some(Target::Damaged) | None => (0, Vec::new()),
        };
        self.refs.insert(name.to_vec(), (form, [varint(0), value].concat()));
    }

    /// Makes these the whole log. Entries are ordered by their update, so all after the first difference are new.
    pub fn set_log(&mut self, name: &[u8], entries: &[LogEntry]) {
        let key = |update: u64| [name, b"\0", &(!update).to_be_bytes()].concat();
        let same =
            self.stack.numbered_log(name).zip(entries).take_while(|((_, old), new)| old == new).count();
        for (update, _) in self.stack.numbered_log(name).skip(same) {
            self.logs.insert(key(update), (0, Vec::new()));
        }
        for entry in &entries[same..] {
            let LogEntry { old, new, name, email, seconds, zone, message } = entry;
            let who = [text(name), text(email), varint(*seconds), zone.to_be_bytes().into()].concat();
            let value =
                [old.as_slice(), new.as_slice(), &who, &text(&[&message[..], b"\n"].concat())].concat();
            self.last_update = self.last_update.saturating_add(1);
            self.logs.insert(key(self.last_update), (1, value));
        }
    }

    /// The table's name and its content.
    pub fn finish(self) -> io::Result<(String, Vec<u8>)> {
        let (first, last) = (self.stack.last_update.saturating_add(1), self.last_update);
        let (magic, hash_name) = signature(self.hash);
        let header = [magic, &[0; 3], &first.to_be_bytes(), &last.to_be_bytes(), hash_name].concat();
        let (mut table, mut logs_at) = (header.clone(), 0);
        if !self.refs.is_empty() {
            table.extend(block(b'r', &self.refs, header.len())?);
            logs_at = if self.logs.is_empty() { 0 } else { table.len() as u64 };
        }
        if !self.logs.is_empty() {
            let block = block(b'g', &self.logs, if logs_at == 0 { header.len() } else { 0 })?;
            table.extend(&block[..4]);
            let mut deflated = deflate::Write::new(&mut table, Compression::DEFAULT);
            deflated.write_all(&block[4..]).and_then(|()| deflated.flush())?;
        }
        let footer = [&header[..], [0, 0, 0, logs_at, 0].map(u64::to_be_bytes).as_flattened()].concat();
        table.extend(footer.iter().chain(&crc32fast::hash(&footer).to_be_bytes()));
        Ok((format!("0x{first:012x}-0x{last:012x}-{:08x}.ref", crc32fast::hash(&table)), table))
    }
}

/// `skipped` is the length of the table's header if this is the first block.
fn block(kind: u8, records: &Records, skipped: usize) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for (key, (form, value)) in records {
        body.extend([&[0][..], &varint((key.len() as u64) << 3 | u64::from(*form)), key, value].concat());
    }
    let three_bytes = |number: usize| match (number as u64).to_be_bytes() {
        [0, 0, 0, 0, 0, bytes @ ..] => Ok(bytes),
        _ => Err(io::Error::other("too many refs for one table")),
    };
    // A search starts from the one restart, which is the first record.
    let (length, restart) = (three_bytes(skipped + 4 + body.len() + 5)?, three_bytes(skipped + 4)?);
    Ok([&[kind][..], &length, &body, &restart, &[0, 1]].concat())
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = vec![number as u8 & 0x7f];
    while number >= 0x80 {
        number = (number >> 7) - 1;
        bytes.insert(0, number as u8 | 0x80);
    }
    bytes
}

fn text(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as u64), bytes].concat()
}
