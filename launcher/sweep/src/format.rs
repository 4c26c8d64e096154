//! Stored values: a tag that names the kind and version, then parts that can be written and read side by side.
//!
//! A part is its length as eight little-endian bytes, its BLAKE3 hash, and a value as postcard encodes it.

use std::fs::File;
use std::io;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use agent_shim_sys::sync::locked;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Tag = &'static [u8];

const LENGTH: usize = size_of::<u64>();
const HEAD: usize = LENGTH + blake3::OUT_LEN;

pub struct Writer<'f>(Mutex<&'f File>);

impl<'f> Writer<'f> {
    pub fn begin(mut file: &'f File, tag: Tag) -> io::Result<Self> {
        file.write_all(tag)?;
        Ok(Self(Mutex::new(file)))
    }

    /// `buffer` is scratch space.
    pub fn append(&self, value: &impl Serialize, buffer: &mut Vec<u8>) -> io::Result<()> {
        encode(value, buffer)?;
        locked(&self.0).write_all(buffer)
    }
}

/// Replaces what `buffer` holds with one part.
pub fn encode(value: &impl Serialize, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    buffer.resize(HEAD, 0);
    postcard::to_io(value, &mut *buffer).map_err(io::Error::other)?;
    let (head, body) = buffer.split_at_mut(HEAD);
    head[..LENGTH].copy_from_slice(&(body.len() as u64).to_le_bytes());
    head[LENGTH..].copy_from_slice(blake3::hash(body).as_bytes());
    Ok(())
}

/// Takes the first part off `bytes`. `None` if it is cut short or damaged.
pub fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let (head, rest) = bytes.split_first_chunk::<HEAD>()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(head.as_chunks().0[0]) as usize)?;
    let value = postcard::from_bytes(body).ok().filter(|_| blake3::hash(body) == head[LENGTH..])?;
    *bytes = rest;
    Some(value)
}

pub struct Part {
    offset: u64,
    length: usize,
    checksum: blake3::Hash,
}

pub struct Stored {
    pub file: File,
    pub tag: Tag,
    first: Part,
    pub others: Vec<Part>,
}

impl Stored {
    /// `tags` are the versions that can be read.
    pub fn open(tags: &[Tag], path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let starts_with = |tag: &&Tag| {
            let mut found = vec![0; tag.len()];
            file.read_exact_at(&mut found, 0).is_ok() && found == **tag
        };
        let tag =
            *tags.iter().find(starts_with).context("it is damaged, or from another version of agent-shim")?;
        let (mut offset, end, mut parts) = (tag.len() as u64, file.metadata()?.len(), Vec::new());
        while offset < end {
            let mut head = [0; HEAD];
            file.read_exact_at(&mut head, offset).context("it is cut short")?;
            let length = u64::from_le_bytes(head.as_chunks().0[0]);
            offset += HEAD as u64;
            ensure!(length <= end.saturating_sub(offset), "it is cut short");
            let checksum = blake3::Hash::from_slice(&head[LENGTH..])?;
            parts.push(Part { offset, length: length as usize, checksum });
            offset += length;
        }
        ensure!(!parts.is_empty(), "it is cut short");
        Ok(Self { file, tag, first: parts.remove(0), others: parts })
    }

    pub fn first<T: DeserializeOwned>(&self) -> Result<T> {
        self.read(&self.first, &mut Vec::new())
    }

    /// `buffer` is scratch space.
    pub fn read<T: DeserializeOwned>(&self, part: &Part, buffer: &mut Vec<u8>) -> Result<T> {
        buffer.resize(part.length, 0);
        self.file.read_exact_at(buffer, part.offset)?;
        ensure!(blake3::hash(buffer) == part.checksum, "it is damaged");
        Ok(postcard::from_bytes(buffer)?)
    }
}

/// A short hash of `parts`, chained to an earlier one.
pub fn digest(outer: u64, parts: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&outer.to_le_bytes());
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}
