//! Named hosts and a web server, inside a network namespace that has only loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{offline_after, wait_until};

/// What `/` answers.
pub const GREETING: &str = "hello from the test host";
/// The address of `listed.test`, `a.wild.test` and `unlisted.test`, from the range for documentation.
pub const ADDRESS: &str = "203.0.113.7";
/// The address of `six.test`.
pub const ADDRESS_6: &str = "2001:db8::7";

/// As [`crate::offline`], with those addresses on the loopback interface. `inward.test` is 127.0.0.1,
/// other names are asked of 127.0.0.1, and anyone may listen on a low port.
#[track_caller]
pub fn with_test_hosts(test: impl FnOnce()) {
    with_test_hosts_after("", test);
}

/// `setup` is shell text that runs first.
#[track_caller]
pub fn with_test_hosts_after(setup: &str, test: impl FnOnce()) {
    let setup = format!(
        r#"{setup}
        ip address add {ADDRESS}/32 dev lo; ip address add {ADDRESS_6}/128 dev lo nodad
        echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
        cover() {{ file=$(mktemp); printf "$2" > $file; chmod 644 $file; mount -n --bind $file $1; rm $file; }}
        cover /etc/resolv.conf 'nameserver 127.0.0.1\n'
        cover /etc/hosts '127.0.0.1 localhost inward.test\n::1 localhost\n{ADDRESS_6} six.test
            {ADDRESS} listed.test a.wild.test unlisted.test\n'"#
    );
    offline_after(Some(&setup), test);
}

/// Besides [`GREETING`] it serves `/echo` (the request's body), `/files/…`, `/socket` (an upgrade to an
/// echo) and `/stream` (`first`, and `second` once `/release` was asked for). Asked as an HTTP or SOCKS
/// proxy, it plays the destination too.
#[derive(Clone)]
pub struct Server {
    pub port: u16,
    files: PathBuf,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn start(address: &str) -> Self {
        Self::with_files(address, PathBuf::new())
    }

    pub fn with_files(address: &str, files: PathBuf) -> Self {
        let listener = TcpListener::bind((address, 0)).expect("bind the server's port");
        let server = Self { port: listener.local_addr().unwrap().port(), files, heads: Arc::default() };
        let shared = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = shared.clone();
                thread::spawn(move || server.serve(&stream).ok());
            }
        });
        server
    }

    /// The heads of the requests so far.
    pub fn heard(&self) -> String {
        self.heads.lock().unwrap().concat()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        if reader.fill_buf()?.starts_with(&[5]) {
            self.play_socks(&mut reader)?;
        }
        loop {
            let request = crate::http::Request::read(&mut reader)?;
            let (head, body, target) = (&request.head, &request.body, request.target());
            self.heads.lock().unwrap().push(head.clone());
            match target {
                _ if head.starts_with("CONNECT ") => stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
                "/socket" => {
                    stream
                        .write_all(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")?;
                    return io::copy(&mut reader, &mut stream).and_then(|_| stream.write_all(b"the end"));
                }
                "/stream" => {
                    stream
                        .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")?;
                    wait_until("the release", || {
                        self.heard().rsplit("/stream").next().unwrap().contains("/release")
                    });
                    stream.write_all(b"6\r\nsecond\r\n0\r\n\r\n")?;
                }
                "/echo" => reply(stream, Some(body.clone()))?,
                _ => match target.strip_prefix("/files/") {
                    Some(file) => reply(stream, std::fs::read(self.files.join(file)).ok())?,
                    None => reply(stream, Some(format!("{GREETING}\n").into()))?,
                },
            }
        }
    }

    /// It asks for a password, and expects a name.
    fn play_socks(&self, reader: &mut BufReader<&TcpStream>) -> io::Result<()> {
        let mut stream = *reader.get_ref();
        let mut counted_after = |skipped: usize| {
            let mut start = vec![0; skipped + 1];
            reader.read_exact(&mut start)?;
            let mut text = vec![0; start[skipped].into()];
            reader.read_exact(&mut text).map(|()| String::from_utf8_lossy(&text).into_owned())
        };
        counted_after(1)?;
        stream.write_all(&[5, 2])?;
        let (user, password) = (counted_after(1)?, counted_after(0)?);
        stream.write_all(&[1, 0])?;
        let (name, mut port) = (counted_after(4)?, [0; 2]);
        reader.read_exact(&mut port)?;
        self.heads
            .lock()
            .unwrap()
            .push(format!("SOCKS {user}:{password}@{name}:{}\n", u16::from_be_bytes(port)));
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
    }
}

fn reply(mut stream: &TcpStream, body: Option<Vec<u8>>) -> io::Result<()> {
    let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
    let body = body.unwrap_or_default();
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat())
}
