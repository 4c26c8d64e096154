//! What `agent-shim allow` can give to a project.

use std::fmt;
use std::path::PathBuf;

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Subcommand))]
pub enum Grant {
    /// Reading a secret file or folder
    Read { path: PathBuf },
    /// Writing a file or folder
    Write { path: PathBuf },
    /// Connecting to a Unix socket outside the session
    Socket { path: PathBuf },
    /// Reaching a host in allowlist mode: NAME, NAME:PORT or "*.NAME"
    Host { name: String },
    /// Running a denied command: its whole line in quotes, in which `*` stands for any text
    Command { line: String },
    /// Keeping an environment variable
    Env { name: String },
    /// Fetching and pushing over ssh, and signing commits, with private keys unreadable
    GitSsh,
    /// The GitHub CLI and git over HTTPS, with your login unreadable
    Gh(Permissions),
    /// Using a variable's value at a host, without reading it
    Token {
        name: String,
        /// Where it may go: NAME, NAME:PORT, or http://NAME to allow it without TLS
        #[cfg_attr(feature = "clap", arg(long = "host", value_name = "HOST", value_delimiter = ','))]
        hosts: Vec<String>,
        /// A command that prints the value before each launch, in quotes
        #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"))]
        from: Option<String>,
        #[cfg_attr(feature = "clap", command(flatten))]
        permissions: Permissions,
    },
    /// The logins that npm, pip, uv, cargo and Maven have, for downloads and unreadable
    Registry(Permissions),
}

/// What a token may do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Permissions {
    /// Only these HTTP methods, as in GET,HEAD
    #[cfg_attr(feature = "clap", arg(long, alias = "method", value_name = "METHOD", value_delimiter = ','))]
    pub methods: Vec<String>,
    /// Only these paths and those beneath them
    #[cfg_attr(feature = "clap", arg(long, alias = "path", value_name = "PATH", value_delimiter = ','))]
    pub paths: Vec<String>,
    /// Push only these branches, as in "agent/*"
    #[cfg_attr(feature = "clap", arg(long, value_name = "BRANCH", value_delimiter = ','))]
    pub push: Vec<String>,
    /// Let it delete these branches
    #[cfg_attr(feature = "clap", arg(long, value_name = "BRANCH", value_delimiter = ','))]
    pub delete: Vec<String>,
}

impl Grant {
    pub(crate) const GH: &str = "gh";

    /// The command that makes it, safe to paste into a shell.
    pub fn command(&self) -> String {
        format!("agent-shim allow {self}")
    }
}

/// Its name in the grants file, which is also what follows `allow` or `allow revoke` in a shell.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, subject) = match self {
            Self::Read { path } => ("read", path.to_string_lossy()),
            Self::Write { path } => ("write", path.to_string_lossy()),
            Self::Socket { path } => ("socket", path.to_string_lossy()),
            Self::Host { name } => ("host", name.into()),
            Self::Command { line } => ("command", line.into()),
            Self::Env { name } => ("env", name.into()),
            Self::GitSsh => return f.write_str("git-ssh"),
            Self::Gh(_) => return f.write_str(Self::GH),
            Self::Token { name, .. } => ("token", name.into()),
            Self::Registry(_) => return f.write_str("registry"),
        };
        write!(f, "{kind} {}", quoted(&subject))
    }
}

/// One word of a shell line. None can hold a NUL, so that is spelt out.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', r"\0")).unwrap_or_default().into()
}
