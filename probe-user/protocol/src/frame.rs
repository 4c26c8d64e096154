//! A message on the wire: its length as four little-endian bytes, then its postcard encoding. A request's
//! encoding starts with the protocol's version.

use serde::{Deserialize, Serialize};

use crate::{Error, Reply, Request};

pub const VERSION: u8 = 2;
pub const HEADER: usize = 4;
pub const MAX_REQUEST: usize = 32 << 10;
/// Room for any request's content, or any record of the kernel's, with what the probe adds to it.
pub const MAX_REPLY: usize = 128 << 10;

/// The length that a header announces, if it is within `limit`.
pub fn length(header: [u8; HEADER], limit: usize) -> Result<usize, Error> {
    let size = u32::from_le_bytes(header) as usize;
    if size > limit { Err(Error::TooLarge { size, limit }) } else { Ok(size) }
}

impl Request {
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let mut frame = Vec::new();
        append(&(VERSION, self), &mut frame);
        match frame.len() - HEADER {
            size if size > MAX_REQUEST => Err(Error::TooLarge { size, limit: MAX_REQUEST }),
            _ => Ok(frame),
        }
    }

    /// Reads a frame without its header.
    pub fn decode(body: &[u8]) -> Result<Self, Error> {
        match body.split_first().ok_or(Error::Malformed)? {
            (&VERSION, request) => parse(request),
            (&other, _) => Err(Error::Version(other)),
        }
    }
}

impl<'a> Reply<'a> {
    pub fn append_to(&self, frames: &mut Vec<u8>) {
        append(self, frames);
    }

    /// Reads a frame without its header.
    pub fn decode(body: &'a [u8]) -> Result<Self, Error> {
        parse(body)
    }
}

fn append(message: &impl Serialize, frames: &mut Vec<u8>) {
    let start = frames.len();
    frames.extend([0; HEADER]);
    postcard::to_io(message, &mut *frames).expect("a vector takes any message");
    let length = (frames.len() - start - HEADER) as u32;
    frames[start..start + HEADER].copy_from_slice(&length.to_le_bytes());
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(message),
        _ => Err(Error::Malformed),
    }
}
