//! A token that sessions use without reading it: where it may go, and what it may do there.

use std::fmt;

use crate::host::split_port;
use crate::{Destination, Host, LOCALHOST, Origin, quoted, wild};

/// The tools whose own logins a credential can name, as `TOOL:LOGIN`.
pub const LOGIN_TOOLS: [&str; 5] = ["cargo", "gh", "maven", "npm", "python"];
pub const GITHUB: &str = "github.com";

#[derive(Debug, Clone, PartialEq)]
pub struct Credential {
    /// A variable's name, or `TOOL:LOGIN`.
    pub name: String,
    pub hosts: Vec<CredentialHost>,
    /// The command that prints the value, if it is not in the environment or a tool's files.
    pub from: Vec<String>,
    /// For these three, `None` means any.
    pub methods: Option<Vec<String>>,
    pub paths: Option<Vec<String>>,
    pub push: Option<Vec<String>>,
    pub delete: Vec<String>,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CredentialHost {
    pub host: Host,
    pub port: Option<u16>,
    /// Whether the token may go there without TLS.
    pub is_plain: bool,
}

impl CredentialHost {
    /// Reads `HOST`, `HOST:PORT`, or either as a URL with no path.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let plain = text.strip_prefix("http://");
        let bare = plain.or(text.strip_prefix("https://")).unwrap_or(text).trim_end_matches('/');
        let place = Destination::parse(bare, 80).ok_or(match bare {
            _ if bare.contains('*') => "has a wildcard; name each host that may get the token",
            _ if bare.contains('/') => "has a path; write only the host, and put the path under `paths`",
            _ => "is no host; write it like example.com, example.com:8443 or localhost:8080",
        })?;
        let has_port = plain.is_some() || split_port(bare).is_some_and(|(_, port)| port.is_some());
        let is_loopback = place.is_loopback();
        if is_loopback && !has_port {
            return Err("would give the token to every service on this machine; add its port");
        }
        let is_plain = plain.is_some() || is_loopback && !text.starts_with("https://");
        Ok(Self { host: place.host, port: has_port.then_some(place.port), is_plain })
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        let is_localhost = |host: &Host| match host {
            Host::Name(name) => name == "localhost",
            Host::Address(address) => LOCALHOST.contains(address),
        };
        self.port.is_none_or(|port| port == destination.port)
            && (self.host == destination.host || is_localhost(&self.host) && is_localhost(&destination.host))
    }

    pub fn destination(&self) -> Destination {
        Destination { host: self.host.clone(), port: self.port.unwrap_or(443) }
    }
}

/// As an entry of `network.allow`.
impl fmt::Display for CredentialHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port.is_some() { self.destination().fmt(f) } else { self.host.fmt(f) }
    }
}

/// Where gh sends its login for `host`.
pub fn gh_hosts(host: &str) -> Vec<String> {
    let has_subdomains = host == GITHUB || host.ends_with(".ghe.com");
    let more = ["api", "uploads"].into_iter().filter(|_| has_subdomains).map(|name| format!("{name}.{host}"));
    let with_port = |host: String| if host.contains(':') { host } else { host + ":443" };
    [host.to_owned()].into_iter().chain(more).map(with_port).collect()
}

impl Credential {
    /// The tool whose login it is, and that login's name.
    pub fn login(&self) -> Option<(&str, &str)> {
        self.name.split_once(':')
    }

    /// `path` has its escapes decoded.
    pub fn judge_request(&self, method: &str, path: &str) -> Result<(), String> {
        match &self.methods {
            Some(methods) if !methods.iter().any(|it| it == method) => {
                Err(self.refusal("methods", methods, method))
            }
            _ => self.judge_path(path),
        }
    }

    /// An entry covers the paths beneath it too.
    pub fn judge_path(&self, path: &str) -> Result<(), String> {
        let Some(paths) = &self.paths else { return Ok(()) };
        // Servers differ in where these lead.
        let climbs = path.split(['/', '\\', ';']).any(|part| part == "..")
            || path.contains(char::is_control)
            || path.to_ascii_lowercase().contains("%2e")
            || path.contains('%') && path.contains("..");
        let covers =
            |entry: &String| wild(entry, path) || wild(&format!("{}/*", entry.trim_end_matches('/')), path);
        if !climbs && paths.iter().any(covers) { Ok(()) } else { Err(self.refusal("paths", paths, path)) }
    }

    /// An entry is a branch, or a whole name that starts with `refs/`.
    pub fn judge_push(&self, reference: &str, is_deletion: bool) -> Result<(), String> {
        let (key, entries) = match &self.push {
            _ if is_deletion => ("delete", &self.delete),
            Some(entries) => ("push", entries),
            None => return Ok(()),
        };
        let branch = reference.strip_prefix("refs/heads/");
        let covers = |entry: &String| match entry.starts_with("refs/") {
            true => wild(entry, reference),
            false => branch.is_some_and(|branch| wild(entry, branch)),
        };
        match entries.iter().any(covers) && !reference.contains("..") {
            true => Ok(()),
            false => Err(self.refusal(key, entries, branch.unwrap_or(reference))),
        }
    }

    /// Whether API writes are held to those that cannot get round `push`.
    pub fn guards_branches(&self) -> bool {
        self.push.is_some() && self.methods.is_none()
    }

    pub fn api_refusal(&self, asked: &str) -> String {
        format!(
            "{asked} could get round credentials.{}.push ({}), which leaves the API only reads, pull requests, \
             issues and comments. Ask the operator to do it; `--methods` would also let the API move any branch",
            self.name,
            self.origin.place()
        )
    }

    fn refusal(&self, key: &str, entries: &[String], asked: &str) -> String {
        let grant = match self.login() {
            None => format!("token {}", self.name),
            Some(("gh", _)) => "gh".into(),
            Some(_) => "registry".into(),
        };
        let flags =
            entries.iter().map(String::as_str).chain([asked]).map(|it| format!(" --{key} {}", quoted(it)));
        let flags = String::from_iter(flags);
        format!(
            "{asked} is not in credentials.{}.{key}: [{}] ({}); the operator can add it there, \
             or run `agent-shim allow {grant}{flags}`",
            self.name,
            entries.join(", "),
            self.origin.place()
        )
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        write!(f, "{} at {}", self.name, hosts.join(", "))?;
        let delete = Some(self.delete.clone()).filter(|it| !it.is_empty());
        let lists =
            [("methods", &self.methods), ("paths", &self.paths), ("push", &self.push), ("delete", &delete)];
        for (key, list) in lists {
            list.iter().try_for_each(|list| write!(f, "; {key}: [{}]", list.join(", ")))?;
        }
        write!(f, " ({})", self.origin.place())
    }
}
