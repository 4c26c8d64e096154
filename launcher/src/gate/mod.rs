//! The gate: the hook and the PATH wrappers, which run inside the wall and ask the watcher.
//!
//! The third door is the watcher's own exec check. All three end in `Policy::denied_command`.

pub mod hook;
pub mod shell;
pub mod wrappers;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use agent_shim_policy::{Command, Origin, Policy};
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::trail::Event;
use crate::wire;

/// How much of a command is kept in the trail.
const LONGEST_SHOWN: usize = 2000;

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with `Result<(), String>`.
    MayDo(Door, Vec<Intent>),
    /// Answered with `Result<Admission, String>`.
    MayStart(String),
}

#[derive(Clone, Copy, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Door {
    Hook,
    Wrapper,
    Exec,
    /// A shim started inside a session.
    Shim,
}

/// Paths are absolute.
#[derive(Debug, Serialize, Deserialize)]
pub enum Intent {
    Run(Vec<Command>),
    Read(PathBuf),
    Write(PathBuf),
}

/// What a nested shim needs to start its agent.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub policy: Policy,
    pub briefing: String,
    pub proxy: Option<std::net::SocketAddr>,
    /// No less than the session can write.
    pub writable: Vec<OsString>,
}

pub fn ask<T: DeserializeOwned>(folder: &Folder, question: &Question) -> Result<T> {
    let exchange = || {
        let stream = UnixStream::connect(folder.socket())?;
        wire::send(&stream, question)?;
        wire::receive(&stream)
    };
    exchange().context("the session's watcher does not answer; the operator has to start a new session")
}

/// A pipeline as a user would have typed it.
pub fn line_of(pipeline: &[Command]) -> String {
    let words = |command: &Command| {
        command.names.iter().take(1).chain(&command.args).cloned().collect::<Vec<_>>().join(" ")
    };
    pipeline.iter().map(words).collect::<Vec<_>>().join(" | ").chars().take(LONGEST_SHOWN).collect()
}

/// The event for a denied command, and the reason that its caller is given.
pub fn denial(pipeline: &[Command], rule: &Origin, door: Door) -> (Event, String) {
    let command = line_of(pipeline);
    let reason = format!(
        "`{command}` is denied by {rule}. Do not try another route to it: finish the rest, \
         and ask the operator to run it."
    );
    (Event::CommandDenied { command, rule: rule.to_string(), door: door.to_string() }, reason)
}
