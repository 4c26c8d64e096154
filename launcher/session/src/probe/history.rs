//! The probe's own record of sessions: adding to it, and reading it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use agent_shim_fs::dirs::Dirs;
use agent_shim_probe_protocol::{Connection, Entry, Fact, Head, Request};
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Trail, Verdict};
use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

/// How long a session's end waits for the probe to have its verdict.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A session as the probe has it.
#[derive(Default, Serialize)]
pub struct Kept {
    pub id: String,
    pub agent: String,
    pub uid: u32,
    pub user: String,
    pub pid: u32,
    pub worktree: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// The worst that it was told.
    pub verdict: Option<Verdict>,
    /// The worst that came with a head, and so reached the trail.
    #[serde(skip)]
    pub trails_verdict: Option<Verdict>,
    /// `None` for a launch that was refused.
    pub state_folder: Option<String>,
    /// Oldest first.
    pub heads: Vec<Head>,
}

/// Hands the probe a verdict, and the head of the trail if that has taken it. `verify` says what the probe lacks.
pub(crate) fn tell(
    socket: &Path,
    trail: Option<&Trail>,
    dirs: &Dirs,
    id: SessionId,
    verdict: Option<Verdict>,
) {
    let attempt = || -> Result<()> {
        let (state_folder, head) = (dirs.state.to_string_lossy().into(), trail.and_then(|it| it.head().ok()));
        let fact = Fact::Recorded { state_folder, head, verdict: verdict.map(|it| <&str>::from(it).into()) };
        let mut connection = Connection::ask(socket, &Request::Record { session: id.to_string(), fact })?;
        if verdict.is_some() {
            connection.stream().set_read_timeout(Some(TIMEOUT))?;
            connection.receive()?;
        }
        Ok(())
    };
    let _ = attempt();
}

/// The caller's sessions or, with `everyone`, all that the caller may see. Oldest first.
pub fn sessions(socket: &Path, everyone: bool) -> Result<Vec<Kept>> {
    let mut sessions = HashMap::new();
    for Entry { time, uid, user, session: id, fact } in Connection::history(socket, everyone)? {
        let time = Timestamp::from_millisecond(time).unwrap_or_default();
        let kept = sessions.entry((uid, id.clone())).or_insert(Kept {
            id,
            uid,
            user,
            started: time,
            ..Kept::default()
        });
        // A user can send more under an old id, and that must replace nothing.
        match fact {
            Fact::Started { agent, worktree, pid } if kept.pid == 0 => {
                (kept.agent, kept.worktree, kept.pid) = (agent, worktree, pid);
            }
            Fact::Started { .. } => {}
            Fact::Recorded { state_folder, head, verdict } => {
                kept.state_folder.get_or_insert(state_folder);
                let verdict = verdict.and_then(|it| it.parse().ok());
                kept.verdict = kept.verdict.max(verdict);
                kept.trails_verdict = kept.trails_verdict.max(head.as_ref().and(verdict));
                kept.heads.extend(head);
            }
            Fact::Ended => _ = kept.ended.get_or_insert(time),
        }
    }
    let mut sessions: Vec<_> = sessions.into_values().collect();
    sessions.sort_by_key(|session| session.started);
    Ok(sessions)
}
