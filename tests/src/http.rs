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
        // Like many servers, it expects no body in a GET.
        let mut body =
            vec![0; head.lines().find_map(length).filter(|_| !head.starts_with("GET ")).unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let mut is_chunked = head.to_lowercase().contains("transfer-encoding: chunked");
        while is_chunked {
            let mut size = String::new();
            reader.read_line(&mut size)?;
            let mut chunk = vec![0; usize::from_str_radix(size.trim(), 16).map_err(io::Error::other)? + 2];
            reader.read_exact(&mut chunk)?;
            body.extend(&chunk[..chunk.len() - 2]);
            is_chunked = chunk.len() > 2;
        }
        Ok(Self { head, body })
    }

    pub fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    /// The path, without its query.
    pub fn target(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap_or_default()
    }
}
