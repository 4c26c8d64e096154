//! How the operator's commands reach the watcher of a running session: by a socket in the state folder, which no session can reach.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use agent_shim_policy::Grant;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::{fd_path, wire};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

const DIR: &str = "watchers";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Look {
        is_full: bool,
    },
    /// These paths are about to be put back.  An empty message follows when they are.
    Rewind(Vec<Vec<u8>>),
    Grant(GrantChange),
    /// Asks for the names of the grants that are not saved.
    ListOnce,
}

/// The grants file is up to date by the time that this is sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct GrantChange {
    pub grant: Grant,
    pub is_revoked: bool,
    /// For a grant that is not saved, a grants file with it alone.
    pub once: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum GrantOutcome {
    Holds,
    /// The session never had what was revoked, or has it by another entry.
    Unchanged,
    /// With the reason.
    NeedsRestart(String),
}

impl std::fmt::Display for GrantChange {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the operator has {} {}", if self.is_revoked { "revoked" } else { "granted" }, self.grant)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Over,
    Failed(String),
}

/// The state folder's path may be too long for a socket's.
fn at<T>(state: &Path, id: SessionId, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(state.join(DIR))?;
    open(format!("{}/{id}", fd_path(&dir)))
}

pub(crate) fn listen(state: &Path, id: SessionId) -> io::Result<UnixListener> {
    agent_shim_fs::files::make_private(&state.join(DIR))?;
    at(state, id, UnixListener::bind)
}

pub(crate) fn remove(state: &Path, id: SessionId) {
    let _ = fs::remove_file(state.join(DIR).join(id.to_string()));
}

/// `None` if the session is not quite running: its snapshot is still being taken, or its sweep is under way.
fn ask(state: &Path, id: SessionId, request: &Request) -> Result<Option<UnixStream>> {
    let exchange = |stream| wire::send(&stream, request).and_then(|()| Ok((wire::receive(&stream)?, stream)));
    match at(state, id, UnixStream::connect).and_then(exchange) {
        Ok((Answer::Done, stream)) => Ok(Some(stream)),
        Ok((Answer::Failed(reason), _)) => bail!("{reason}; try again when session {id} has ended"),
        Ok((Answer::Over, _)) | Err(_) => Ok(None),
    }
}

/// Brings the session's steps up to date, and says whether it could. `is_full` trusts no event.
pub fn look(state: &Path, id: SessionId, is_full: bool) -> Result<bool> {
    Ok(ask(state, id, &Request::Look { is_full })?.is_some())
}

/// `None` if the session is not quite running.
pub fn change_grant(state: &Path, id: SessionId, change: &GrantChange) -> Result<Option<GrantOutcome>> {
    let stream = ask(state, id, &Request::Grant(change.clone()))?;
    Ok(stream.map(|stream| wire::receive(&stream)).transpose()?)
}

/// The names of what the session was granted `--once`. One that is not quite running has none.
pub fn granted_once(state: &Path, id: SessionId) -> Result<Vec<String>> {
    let stream = ask(state, id, &Request::ListOnce)?;
    Ok(stream.map(|stream| wire::receive(&stream)).transpose()?.unwrap_or_default())
}

/// While it lasts, the agent's next call and next command wait.
pub struct Rewind(UnixStream);

impl Rewind {
    pub fn begin(state: &Path, id: SessionId, paths: Vec<Vec<u8>>) -> Result<Self> {
        match ask(state, id, &Request::Rewind(paths))? {
            Some(stream) => Ok(Self(stream)),
            None => bail!("session {id} has just ended, and nothing was changed; try again"),
        }
    }

    pub fn end(self) -> io::Result<()> {
        wire::send(&self.0, &()).and_then(|()| wire::receive(&self.0))
    }
}
