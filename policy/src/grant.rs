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
    /// The GitHub CLI, with your login
    Gh,
}

impl Grant {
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
            Self::Gh => return f.write_str("gh"),
        };
        write!(f, "{kind} {}", quoted(&subject))
    }
}

/// One word of a shell line.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
}
