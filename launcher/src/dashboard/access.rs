//! Who may ask: agents and other users can reach loopback too.
//!
//! The API takes a token, as a header. A browser gets it in exchange for the printed link. A link that is
//! clicked shows in the browser's arguments, so only a program of the operator's can exchange it, and only once.
//! After that it fetches only the page's files. There is no cookie, which would go to every other port as well.

use std::fs::{File, TryLockError};
use std::io;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use super::Dashboard;
use super::api::Failure;

pub const HEADER_FILE: &str = "dashboard.header";

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, the page's own POST would name its origin as `null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// The right to be this user's one dashboard: a lock on the file that holds its unused link.
pub struct InstanceLock(File);

impl InstanceLock {
    /// The seat, or else the link of the dashboard that has it.
    pub fn take(state: &Path) -> io::Result<Result<Self, String>> {
        let file = private_file(&state.join("dashboard.link"))?;
        match file.try_lock() {
            Ok(()) => file.set_len(0).map(|()| Ok(Self(file))),
            Err(TryLockError::WouldBlock) => io::read_to_string(file).map(Err),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

pub struct Auth {
    lock: InstanceLock,
    port: u16,
    token: String,
    /// The secret of every link so far. Only the last has not been exchanged.
    tickets: Mutex<Vec<String>>,
}

impl Auth {
    pub fn new(lock: InstanceLock, state: &Path, port: u16) -> io::Result<Self> {
        let access = Self { lock, port, token: secret()?, tickets: Mutex::default() };
        // For `curl -H @FILE`, which keeps the token out of curl's arguments.
        let mut file = private_file(&state.join(HEADER_FILE))?;
        file.set_len(0)?;
        writeln!(file, "Authorization: Bearer {}", access.token)?;
        access.issue(&mut access.tickets())?;
        Ok(access)
    }

    /// The link that has not been used.
    pub fn link(&self) -> String {
        self.link_of(self.tickets().last().map_or("", String::as_str))
    }

    /// The token, if the ticket has not been exchanged before.
    pub fn exchange(&self, ticket: &str) -> io::Result<Option<&str>> {
        let mut tickets = self.tickets();
        if !tickets.last().is_some_and(|unused| is_same(unused, ticket)) {
            return Ok(None);
        }
        self.issue(&mut tickets).map(|()| Some(&*self.token))
    }

    fn issue(&self, tickets: &mut Vec<String>) -> io::Result<()> {
        let ticket = secret()?;
        self.lock.0.write_all_at(self.link_of(&ticket).as_bytes(), 0)?;
        tickets.push(ticket);
        Ok(())
    }

    fn link_of(&self, ticket: &str) -> String {
        format!("http://127.0.0.1:{}/{ticket}/", self.port)
    }

    fn tickets(&self) -> MutexGuard<'_, Vec<String>> {
        agent_shim_sys::sync::locked(&self.tickets)
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
        let field = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = field(header::HOST).unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !matches!(name, "127.0.0.1" | "localhost") || port.parse() != Ok(self.port) {
            let remedy = format!("the dashboard answers only as 127.0.0.1:{0} or localhost:{0}", self.port);
            return Err(Failure::new(StatusCode::FORBIDDEN, remedy));
        }
        if field(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Err(Failure::new(StatusCode::FORBIDDEN, "the dashboard answers no page but its own"));
        }
        let (is_admitted, remedy) = match request.uri().path().split('/').nth(1).unwrap_or_default() {
            "api" => (
                field(header::AUTHORIZATION)
                    .and_then(|value| value.strip_prefix("Bearer "))
                    .is_some_and(|token| is_same(token, &self.token)),
                "send the header that is in dashboard.header in agent-shim's state folder",
            ),
            ticket => (
                self.tickets().iter().any(|issued| is_same(issued, ticket)),
                "run `agent-shim dashboard` for a link to this page",
            ),
        };
        if is_admitted { Ok(()) } else { Err(Failure::new(StatusCode::UNAUTHORIZED, remedy)) }
    }
}

pub async fn guard(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let mut response = match dashboard.access.check(&request) {
        Ok(()) => next.run(request).await,
        // Someone has typed the bare address, or opened the link of an earlier dashboard.
        Err(failure) if wants_page(&request) => {
            (failure.into_response().status(), Html(include_str!("../../page/no-link.html"))).into_response()
        }
        Err(failure) => failure.into_response(),
    };
    let headers =
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn wants_page(request: &Request) -> bool {
    request.headers().get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"))
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn secret() -> io::Result<String> {
    Ok(format!("{:032x}", u128::from_le_bytes(agent_shim_sys::random::bytes()?)))
}

/// blake3 compares its hashes in constant time.
fn is_same(one: &str, other: &str) -> bool {
    blake3::hash(one.as_bytes()) == blake3::hash(other.as_bytes())
}
