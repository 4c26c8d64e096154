//! The server's side of HTTP/1.1, as far as the tests' servers need it.

use std::io::{self, BufRead};

pub struct Request {
    /// The first line and the headers, with their line ends.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = |line: &str| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
        let mut body = vec![0; head.lines().find_map(length).unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self { head, body })
    }

    /// The path, without its query.
    pub fn target(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap_or_default()
    }
}
