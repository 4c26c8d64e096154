//! The gate: the hook and the PATH wrappers, which run inside the wall and ask the watcher.
//!
//! The third door is the watcher's own exec check. All three end in `Policy::denied_command`.

pub mod bounded;
pub mod failures;
pub mod git;
pub mod git_names;
pub mod git_push;
pub mod git_refs;
pub mod hook;
pub(crate) mod reading;
pub mod shell;
pub mod wrappers;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use agent_shim_agents::hook::{CallSummary, Moment};
use agent_shim_policy::{Command, Grant, Origin, Policy};
use agent_shim_sys::wire;
use agent_shim_trail::Event;
use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::session_dir::SessionDir;

/// Linux takes no longer command line either, unless the stack's limit is raised.
pub(crate) const MAX_QUESTION_BYTES: u32 = 2 << 20;
/// With the time for reading a call, this is less than the agents give a hook before they let the call through.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(18);
/// How much of a command is kept in the trail.
pub(crate) const MAX_SHOWN: usize = 2000;

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with `Result<bool, String>`: whether it needs no question from the agent either.
    MayDo(Door, Vec<Intent>),
    /// The same for a tool call, which begins a step.
    MayCall(CallSummary, Vec<Intent>),
    /// Answered with `Option<String>`: what the model is to be told.
    Notes(Moment, Vec<failures::Failure>),
    /// Answered with `Vec<OsString>`: the paths in the worktree that the session may not remove.
    Guarded,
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
    /// A git command that does more than commit, to the repository with this git folder.
    ChangeGit(Command, PathBuf),
    /// The tool call is one that the agent's own sandbox would have let out.
    Escalation,
    /// The agent is about to ask the operator about a line that plainly only reads.
    AskToRead(String),
}

/// What a nested shim needs to start its agent.
#[derive(Serialize, Deserialize)]
pub struct NestedStart {
    pub policy: Policy,
    /// The agents' own rules that hold in this session.
    pub adopted: Vec<Origin>,
    pub briefing: String,
    pub proxy: Option<std::net::SocketAddr>,
    /// No less than the session can write.
    pub writable: Vec<OsString>,
    /// Whether it is another agent than the session's own.
    pub is_guest: bool,
}

pub fn ask<T: DeserializeOwned>(dir: &SessionDir, question: &Question) -> Result<T> {
    let exchange = || {
        let stream = UnixStream::connect(dir.socket())?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        wire::send(&stream, question)?;
        wire::receive(&stream)
    };
    exchange().map_err(|error| match error.kind() {
        std::io::ErrorKind::WouldBlock => anyhow!("the worktree is still being saved for undo; make the same call again"),
        _ => anyhow!(error).context(
            "the session's watcher does not answer; if the call is not over 2 MiB, the operator has to start a new session",
        ),
    })
}

/// No system call takes a longer path, and the watcher keeps what it refuses.
pub(crate) fn check_length(path: &std::path::Path) -> Result<(), String> {
    let is_short = path.as_os_str().len() < libc::PATH_MAX as usize;
    is_short
        .then_some(())
        .ok_or_else(|| format!("a path has at most {} bytes; use a shorter one", libc::PATH_MAX - 1))
}

/// A pipeline as a user would have typed it, but for its secrets.
pub fn line_of(pipeline: &[Command]) -> String {
    let typed = |word: String| {
        let is_bare = |it: char| !it.is_whitespace() && !"|\"'".contains(it);
        let needs_none = !word.is_empty() && !word.starts_with('#') && word.chars().all(is_bare);
        if needs_none { word } else { agent_shim_policy::quoted(&word) }
    };
    let words = |command: &Command| {
        let all = command.names.iter().take(1).chain(&command.args).map(String::as_str);
        Vec::from_iter(crate::secrets::shown_words(all).into_iter().map(typed)).join(" ")
    };
    let line = pipeline.iter().map(words).collect::<Vec<_>>().join(" | ");
    match line.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!("{}[…]", &line[..end]),
        None => line,
    }
}

/// The event for a denied command, and the reason that its caller is given.
pub fn denial(pipeline: &[Command], rule: &Origin, door: Door) -> (Event, String) {
    let command = line_of(pipeline);
    // A grant takes these characters for wildcards.
    let grant = match command.len() <= 200 && !command.contains(['*', '?', '[']) {
        true => Grant::Command { line: command.clone() }.command(),
        false => "agent-shim allow command".into(),
    };
    let or = if rule.is_machine() { String::new() } else { format!(", or to lift the rule with `{grant}`") };
    let reason = format!(
        "`{command}` is denied by {rule}. Do not try another route to it: finish the rest, \
         and ask the operator to run it{or}."
    );
    (
        Event::CommandDenied {
            command,
            rule: agent_shim_policy::Reason::from(rule).into(),
            door: door.to_string(),
        },
        reason,
    )
}
