//! Private registries, an API and a git server behind TLS, each of which wants its own token.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::http::Request;
use crate::web::ADDRESS;
use crate::{Machine, wait_until};

/// Every token holds this, so that one search finds any.
pub const MARK: &str = "Unreadable";
const NAMES: &str =
    "DNS:listed.test,DNS:a.wild.test,DNS:github.com,DNS:api.github.com,DNS:localhost,IP:127.0.0.1";

/// What `/AREA/…` wants. `git` shares the one of `api`, and `open` wants none.
pub fn token(area: &str) -> String {
    format!("ghp_{MARK}0123456789{:0>16}", area.replace("git", "api"))
}

/// It serves the files in `~/site/AREA` of a machine of its own, the repositories in `~/site/git`, and
/// in each area `echo`, `stream`, `packed`, `socket`, `away` and `count`.
#[derive(Clone)]
pub struct Site {
    pub machine: Arc<Machine>,
    heads: Arc<Mutex<Vec<String>>>,
    tls: Arc<ServerConfig>,
}

impl Site {
    /// On port 443 of [`ADDRESS`].
    pub fn start() -> Self {
        let machine = Machine::new();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        machine
            .sh(&format!(
                "mkdir -p ~/site/git; cd; {new} -subj /CN=authority -keyout authority.key -out authority.pem &&
                 {new} -subj /CN=site -CA authority.pem -CAkey authority.key -keyout key -out certificate \
                    -addext basicConstraints=CA:FALSE -addext subjectAltName={NAMES}"
            ))
            .succeeds();
        let site = Self { tls: tls_of(&machine), machine: machine.into(), heads: Arc::default() };
        site.listen(ADDRESS, 443, true);
        site
    }

    /// The same site with `~/certificate` and `~/key` as they are now.
    pub fn recertified(&self) -> Self {
        Self { tls: tls_of(&self.machine), ..self.clone() }
    }

    pub fn authority(&self) -> String {
        self.machine.read("~/authority.pem")
    }

    /// Returns the port.
    pub fn listen(&self, address: &str, port: u16, is_tls: bool) -> u16 {
        let listener = TcpListener::bind((address, port)).expect("bind the site's port");
        let (port, tls) = (listener.local_addr().unwrap().port(), Arc::clone(&self.tls));
        let served = Served { root: self.machine.path("~/site"), heads: Arc::clone(&self.heads) };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (served, tls) = (served.clone(), Arc::clone(&tls));
                stream.set_nodelay(true).unwrap();
                thread::spawn(move || match is_tls {
                    true => served.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)),
                    false => served.serve(stream),
                });
            }
        });
        port
    }

    /// The heads of the requests whose text holds `part`, each with its Basic login decoded.
    pub fn heard(&self, part: &str) -> String {
        self.heads.lock().unwrap().iter().filter(|head| head.contains(part)).cloned().collect()
    }
}

fn tls_of(machine: &Machine) -> Arc<ServerConfig> {
    let chain = CertificateDer::from_pem_file(machine.path("~/certificate")).unwrap();
    let key = PrivateKeyDer::from_pem_file(machine.path("~/key")).unwrap();
    #[allow(deprecated, reason = "it takes ring, the only provider that is built")]
    ServerConfig::builder().with_no_client_auth().with_single_cert(vec![chain], key).unwrap().into()
}

#[derive(Clone)]
struct Served {
    root: PathBuf,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Served {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        for count in 1.. {
            let request = Request::read(&mut reader)?;
            let (path, sent) = (request.target().replace("%2f", "/"), request.header("authorization"));
            let basic = sent.strip_prefix("Basic ").and_then(|it| BASE64_STANDARD.decode(it).ok());
            let login = basic.map_or(sent.into(), |it| String::from_utf8_lossy(&it).into_owned());
            self.heads.lock().unwrap().push(format!("{}{login}\n", request.head));
            let (area, stream) = (path.split('/').nth(1).unwrap_or_default(), reader.get_mut());
            let mut send = |text: &[u8]| stream.write_all(text).and_then(|()| stream.flush());
            let (head, body) = match path.rsplit('/').next().unwrap_or_default() {
                _ if area != "open" && !login.ends_with(&token(area)) => {
                    ("401 Who\r\nWWW-Authenticate: Basic realm=\"site\"".into(), b"unknown".to_vec())
                }
                _ if area == "git" => self.git(&request)?,
                "echo" => (
                    format!("200 {sent}\r\nSeen: {login}\r\nSet-Cookie: login={MARK}"),
                    format!("known {sent} {login}\n").into(),
                ),
                // Which of its connection's requests this is. At the third it hangs up, as if its patience had just ended.
                "count" if count == 3 => break,
                "count" => ("200 OK".into(), format!("{count} ").into()),
                "away" => ("302 Found\r\nLocation: https://a.wild.test/open/echo".into(), Vec::new()),
                "packed" => ("200 OK\r\nContent-Encoding: gzip".into(), login.into()),
                "socket" => {
                    let head = "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket";
                    let (start, end) = login.split_at(login.len() - 24);
                    // One message in two frames, with a ping between them.
                    let frames = [
                        (0x01, format!("upgraded {start}")),
                        (0x89, "ping".into()),
                        (0x80, format!("{end}\n")),
                    ];
                    let frames =
                        frames.map(|(kind, text)| [&[kind, text.len() as u8], text.as_bytes()].concat());
                    return send(&[format!("{head}\r\n\r\n").into(), frames.concat()].concat());
                }
                // It cuts the token in two, and ends as many servers do: with no length and no last word.
                "stream" => {
                    let (start, end) = login.split_at(login.len() - 24);
                    send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst\n{start}").as_bytes())?;
                    wait_until("the release", || {
                        self.heads.lock().unwrap().last().is_some_and(|head| head.contains("/release"))
                    });
                    return send(format!("{end} second\n").as_bytes());
                }
                name => {
                    let kind = if name.is_empty() { "text/html" } else { "application/json" };
                    let file =
                        self.root.join(&path[1..]).join(if name.is_empty() { "index.html" } else { "" });
                    match fs::read(file.components().as_path()) {
                        Ok(body) => (format!("200 OK\r\nContent-Type: {kind}"), body),
                        Err(_) => ("404 Not Found".into(), Vec::new()),
                    }
                }
            };
            let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
            send(&[head.as_bytes(), if request.head.starts_with("HEAD") { &[] } else { &body }].concat())?;
        }
        Ok(())
    }

    fn git(&self, request: &Request) -> io::Result<(String, Vec<u8>)> {
        let [method, target] = [0, 1].map(|index| request.head.split(' ').nth(index).unwrap_or_default());
        let mut backend = Command::new("git");
        backend.args(["-c", "safe.directory=*", "http-backend"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        backend.env("GIT_PROJECT_ROOT", &self.root).env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "me");
        backend.env("REQUEST_METHOD", method).env("PATH_INFO", request.target());
        backend.env("QUERY_STRING", target.split_once('?').unwrap_or_default().1);
        let mut child = backend.env("CONTENT_TYPE", request.header("content-type")).spawn()?;
        child.stdin.take().unwrap().write_all(&request.body)?;
        let answer = child.wait_with_output()?.stdout;
        let end = answer.windows(4).position(|it| it == b"\r\n\r\n").ok_or(io::ErrorKind::InvalidData)?;
        Ok((format!("200 OK\r\n{}", String::from_utf8_lossy(&answer[..end])), answer[end + 4..].into()))
    }
}
