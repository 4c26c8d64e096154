//! Stored values: a tag that names the kind and version, a checksum, then the value.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Tag = &'static [u8];

pub fn encode(tag: Tag, value: &impl Serialize) -> Result<Vec<u8>> {
    let start = tag.len() + blake3::OUT_LEN;
    let mut bytes = postcard::to_extend(value, [tag, &[0; blake3::OUT_LEN]].concat())?;
    let checksum = blake3::hash(&bytes[start..]);
    bytes[tag.len()..start].copy_from_slice(checksum.as_bytes());
    Ok(bytes)
}

/// Reads a stored value, or its leading fields.
pub fn load<T: DeserializeOwned>(tag: Tag, path: &Path) -> Result<T> {
    let decode = || {
        let bytes = fs::read(path)?;
        let rest = bytes.strip_prefix(tag).context("it is damaged, or from another version of agent-shim")?;
        let (checksum, value) = rest.split_at_checked(blake3::OUT_LEN).context("it is cut short")?;
        ensure!(blake3::hash(value) == *checksum, "it is damaged");
        Ok(postcard::from_bytes(value)?)
    };
    decode().with_context(|| format!("cannot read {}", path.display()))
}
