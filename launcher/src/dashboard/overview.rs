//! What is going on now: the active sessions, the open alerts and the probe's health.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_shim_probe_protocol::{
    Connection, Health, {self as protocol},
};
use agent_shim_sys::sync::locked;
use agent_shim_trail as trail;
use agent_shim_trail::{Session, Trail};
use axum::extract::State;
use jiff::Timestamp;
use rustix::process::geteuid;
use serde::Serialize;
use serde_json::json;

use super::api::{Answer, Shared};
use crate::export::Source;

const PAUSE: Duration = Duration::from_millis(250);
const MAX_ALERTS: u32 = 50;

const UNIT: &str = "/etc/systemd/system/agent-shim-probe.service";

/// The probe's last answer, or why there was none.
type Reading = Result<(Health, Vec<protocol::Session>), Silence>;

#[derive(Clone)]
struct Silence {
    error: String,
    /// Whether there is a probe that should be answering.
    stopped: bool,
}

/// Asks the probe on a thread of its own, so that one that hangs holds up no request.
pub struct ProbeView {
    socket: PathBuf,
    latest: Arc<Mutex<Reading>>,
}

impl ProbeView {
    pub fn follow(socket: PathBuf) -> io::Result<Self> {
        let latest =
            Arc::new(Mutex::new(Err(Silence { error: "it has not answered yet".into(), stopped: false })));
        let view = Self { socket: socket.clone(), latest: Arc::clone(&latest) };
        std::thread::Builder::new().spawn(move || {
            let mut has_answered = false;
            loop {
                let reading = look(&socket).map_err(|error| Silence {
                    error: error.to_string(),
                    stopped: has_answered || socket.exists() || Path::new(UNIT).exists(),
                });
                has_answered |= reading.is_ok();
                *locked(&latest) = reading;
                std::thread::sleep(PAUSE);
            }
        })?;
        Ok(view)
    }
}

fn look(socket: &Path) -> Result<(Health, Vec<protocol::Session>), protocol::Error> {
    Ok((Connection::health(socket)?, Connection::sessions(socket)?))
}

#[derive(Serialize)]
struct Row {
    id: String,
    agent: String,
    user: String,
    pid: i64,
    worktree: String,
    task: Option<String>,
    scope: Option<Vec<String>>,
    layers: Vec<String>,
    state: trail::State,
    started: Timestamp,
    /// Whether it is in this trail, so that it can be opened and stopped from here.
    own: bool,
}

impl Row {
    fn own(session: Session, is_watched: bool) -> Self {
        let layers = session.holds.layers().chain(is_watched.then_some("probe")).map(Into::into).collect();
        let Session { id, agent, user, pid, worktree, task, scope, state, started, .. } = session;
        Self { id, agent, user, pid: pid.into(), worktree, task, scope, layers, state, started, own: true }
    }

    fn foreign(session: protocol::Session) -> Self {
        let protocol::Session { launch, user, pid, started, .. } = session;
        Self {
            id: launch.session,
            agent: launch.agent,
            user,
            pid: pid.into(),
            worktree: launch.worktree,
            task: launch.task,
            scope: launch.scope,
            layers: launch.layers.into_iter().chain(["probe".into()]).collect(),
            state: trail::State::Active,
            started: Timestamp::from_millisecond(started).unwrap_or_default(),
            own: false,
        }
    }
}

pub async fn answer(State(dashboard): Shared) -> Answer {
    dashboard
        .answer(|dashboard, trail| {
            let reading = locked(&dashboard.probe.latest).clone();
            let socket = dashboard.probe.socket.to_string_lossy();
            let (probe, watched) = match reading {
                Ok((health, watched)) => (json!({"socket": socket, "health": health}), watched),
                Err(Silence { error, stopped }) => {
                    (json!({"socket": socket, "error": error, "stopped": stopped}), Vec::new())
                }
            };
            let Source { host, user } = Source::here();
            Ok(json!({
                "host": host,
                "user": user,
                "agents": agent_shim_session::plan::agent_names(),
                "seq": trail.newest_event()?,
                "sessions": rows(trail, watched)?,
                "alerts": trail.open_alerts(MAX_ALERTS)?,
                "alert_count": trail.count_open_alerts()?,
                "probe": probe,
            }))
        })
        .await
}

/// The trail has the last word on this user's sessions. Ids are what a shim claims, so they count per user.
fn rows(trail: &Trail, watched: Vec<protocol::Session>) -> anyhow::Result<Vec<Row>> {
    let (known, foreign): (Vec<_>, Vec<_>) = watched.into_iter().partition(|session| {
        session.uid == geteuid().as_raw() && trail.find_session(&session.launch.session).is_ok()
    });
    let own = trail.open_sessions()?.into_iter().map(|session| {
        let is_watched = known.iter().any(|it| it.launch.session == session.id);
        Row::own(session, is_watched)
    });
    let mut rows: Vec<_> = own.chain(foreign.into_iter().map(Row::foreign)).collect();
    rows.sort_by_key(|row| row.started);
    Ok(rows)
}
