//! Lists of certificates, in the forms that a session's programs read.

use base64::prelude::{BASE64_STANDARD, Engine};

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// The certificates in a PEM file, each still in base64. A private key beside them is left behind.
pub fn blocks(pem: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = memchr::memmem::find_iter(pem, BEGIN).map(|at| &pem[at + BEGIN.len()..]);
    starts.filter_map(|rest| Some(rest[..memchr::memchr(b'-', rest)?].trim_ascii()))
}

/// A block in DER.
pub fn decode(block: &[u8]) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(block.split(u8::is_ascii_whitespace).collect::<Vec<_>>().concat()).ok()
}

pub fn encode(der: &[u8]) -> Vec<u8> {
    der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect::<Vec<_>>().join("\n").into()
}

pub fn to_pem<'b>(blocks: impl Iterator<Item = &'b [u8]>) -> Vec<u8> {
    let parts = blocks.flat_map(|block| [BEGIN.as_bytes(), block, END.as_bytes()]).chain([&[][..]]);
    parts.collect::<Vec<_>>().join(&b'\n')
}

/// A JKS file, which every JVM takes as its trust store. Its checksum is read only if a password is given.
pub fn to_java_store(certificates: &[Vec<u8>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, der) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&index.to_string()), [0; 8], (der.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, der].concat(),
        );
    }
    store.extend([0; 20]);
    store
}

/// A JKS file, and the PKCS 12 file that newer JDKs ship, hold their certificates as plain DER.
pub fn in_java_store(store: &[u8]) -> Vec<Vec<u8>> {
    // Two long sequences, and then the version.
    let at = |start: usize| match *store[start..].first_chunk()? {
        [0x30, 0x82, high, low, 0x30, 0x82, _, _, 0xa0, 3, 2, 1] => {
            store[start..].get(..4 + usize::from(u16::from_be_bytes([high, low])))
        }
        _ => None,
    };
    let mut end = 0;
    let apart = |start| at(start).filter(|_| start >= end).inspect(|found| end = start + found.len());
    memchr::memmem::find_iter(store, &[0x30, 0x82]).filter_map(apart).map(Into::into).collect()
}
