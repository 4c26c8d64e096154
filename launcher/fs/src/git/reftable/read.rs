//! Reads a table from end to end. Git searches it instead, so a table whose indexes tell another story is damaged.

use std::collections::{BTreeMap, HashSet};

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::hash::Kind;
use gix::zlib::{Inflate, Status};

use super::{FOOTER_BYTES, Stack, signature};
use crate::git::refs::{LogEntry, Target};

/// Keys share their beginnings and logs are compressed, so a small table could fill any memory.
const MAX_EXPANSION: usize = 200;

struct Input<'t>(&'t [u8]);

impl<'t> Input<'t> {
    fn take(&mut self, length: usize) -> Option<&'t [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, length: usize) -> Option<usize> {
        Some(self.take(length)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn varint(&mut self) -> Option<usize> {
        let mut number = 0;
        loop {
            let byte = self.number(1)?;
            number |= byte & 0x7f;
            if byte < 0x80 {
                return Some(number);
            }
            number = number.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    fn text(&mut self) -> Option<BString> {
        self.varint().and_then(|length| self.take(length)).map(Into::into)
    }

    fn id(&mut self, hash: Kind) -> Option<ObjectId> {
        self.take(hash.len_in_bytes()).map(ObjectId::from_bytes_or_panic)
    }
}

struct Table<'s> {
    stack: &'s mut Stack,
    hash: Kind,
    /// The type and the last key of each block so far, by its position.
    blocks: BTreeMap<usize, (u8, Vec<u8>)>,
    indexed: HashSet<usize>,
    room: usize,
}

pub fn lay_over(stack: &mut Stack, data: &[u8], hash: Kind) -> Option<()> {
    let (magic, hash_name) = signature(hash);
    let mut input = Input(data.strip_prefix(magic)?);
    let (block_size, _first_update, last_update) = (input.number(3)?, input.number(8)?, input.number(8)?);
    let header = &data[..data.len() - input.0.strip_prefix(hash_name)?.len()];
    let (body, footer) = data.split_at(data.len().checked_sub(header.len() + FOOTER_BYTES)?);
    let (footer, checksum) = footer.split_last_chunk()?;
    (crc32fast::hash(footer) == u32::from_be_bytes(*checksum)).then_some(())?;
    stack.last_update = stack.last_update.max(last_update as u64);

    let room = data.len().saturating_mul(MAX_EXPANSION);
    let mut table = Table { stack, hash, blocks: BTreeMap::new(), indexed: HashSet::new(), room };
    // The first block counts the header as its own.
    let (mut start, mut skipped) = (0, header.len());
    while start + skipped < body.len() {
        let mut length = table.block(start, &body[start..], skipped)?;
        if body.get(start + length) == Some(&0) {
            length = (block_size > length).then_some(block_size)?;
        }
        (start, skipped) = (start + length, 0);
    }
    table.agrees_with(Input(footer.strip_prefix(header)?))
}

impl Table<'_> {
    /// Returns how many bytes of the file it takes.
    fn block(&mut self, position: usize, data: &[u8], skipped: usize) -> Option<usize> {
        let mut input = Input(data.get(skipped..)?);
        let (kind, length, head) = (input.number(1)? as u8, input.number(3)?, skipped + 4);
        (length > head).then_some(())?;
        if kind != b'g' {
            return self.records(position, kind, data.get(..length)?, head).map(|()| length);
        }
        self.room = self.room.checked_sub(length)?;
        let mut block = vec![0; length];
        let (status, consumed, written) = Inflate::default().once(input.0, &mut block[head..]).ok()?;
        (status == Status::StreamEnd && head + written == length).then_some(())?;
        self.records(position, kind, &block, head).map(|()| head + consumed)
    }

    fn records(&mut self, position: usize, kind: u8, block: &[u8], head: usize) -> Option<()> {
        let (block, count) = block.split_last_chunk()?;
        let end = block.len().checked_sub(3 * usize::from(u16::from_be_bytes(*count)))?;
        let (mut input, mut restarts) = (Input(block.get(head..end)?), Input(&block[end..]));
        let earlier = self.blocks.last_key_value().filter(|(_, (other, _))| *other == kind && kind != b'i');
        let mut key = earlier.map(|(_, (_, key))| key.clone()).unwrap_or_default();
        let mut restart = restarts.number(3).filter(|first| *first == head);
        restart?;
        while !input.0.is_empty() {
            let is_restart = restart == Some(end - input.0.len());
            let (shared, suffix) = (input.varint()?, input.varint()?);
            let next = [key.get(..shared)?, input.take(suffix >> 3)?].concat();
            self.room = self.room.checked_sub(next.len())?;
            (next > key && !(is_restart && shared > 0)).then_some(())?;
            key = next;
            restart = if is_restart { restarts.number(3) } else { restart };
            self.value(kind, &key, suffix & 7, &mut input)?;
        }
        self.blocks.insert(position, (kind, key));
        restart.is_none().then_some(())
    }

    fn value(&mut self, kind: u8, key: &[u8], form: usize, input: &mut Input) -> Option<()> {
        match kind {
            b'r' => {
                input.varint()?;
                match form {
                    0 => self.stack.refs.remove(key),
                    1 | 2 => self.stack.refs.insert(key.into(), Target::Id(input.id(self.hash)?)),
                    3 => self.stack.refs.insert(key.into(), Target::Symbolic(input.text()?)),
                    _ => return None,
                };
                input.take(if form == 2 { self.hash.len_in_bytes() } else { 0 }).map(drop)
            }
            b'g' => {
                let (name, update) = key.split_last_chunk()?;
                let key = (name.strip_suffix(b"\0")?.into(), !u64::from_be_bytes(*update));
                match form {
                    0 => self.stack.logs.remove(&key),
                    _ => self.stack.logs.insert(key, log_entry(input, self.hash)?),
                };
                Some(())
            }
            b'i' => {
                let position = input.varint()?;
                self.indexed.insert(position);
                (self.blocks.get(&position)?.1 == key).then_some(())
            }
            // From ids to the blocks that name them.
            b'o' => {
                (0..if form == 0 { input.varint()? } else { form }).try_for_each(|_| input.varint().map(drop))
            }
            _ => None,
        }
    }

    /// Refs come first and are all in their index, if they have one, and the footer says where the logs begin.
    fn agrees_with(&self, mut footer: Input) -> Option<()> {
        let (index, _objects, logs) = (footer.number(8)?, footer.take(16)?, footer.number(8)?);
        let kinds = || self.blocks.iter().map(|(position, (kind, _))| (*position, *kind));
        let mut after_refs = kinds().skip_while(|(_, kind)| *kind == b'r');
        let mut levels =
            after_refs.clone().take_while(|(_, kind)| *kind == b'i').map(|(position, _)| position);
        let is_indexed =
            || kinds().all(|(position, _)| position >= index || self.indexed.contains(&position));
        let agrees = (index == 0 || levels.any(|position| position == index) && is_indexed())
            && after_refs.all(|(_, kind)| kind != b'r')
            && logs == kinds().find(|(_, kind)| *kind == b'g').map_or(0, |(position, _)| position);
        agrees.then_some(())
    }
}

fn log_entry(input: &mut Input, hash: Kind) -> Option<LogEntry> {
    Some(LogEntry {
        old: input.id(hash)?,
        new: input.id(hash)?,
        name: input.text()?,
        email: input.text()?,
        seconds: input.varint()? as u64,
        zone: input.number(2)? as i16,
        message: input.text()?.trim_end_with(|last| last == '\n').into(),
    })
}
