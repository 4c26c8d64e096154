//! `agent-shim sessions` and `agent-shim log`.

use std::time::Duration;

use agent_shim_fs::dirs::Dirs;
use agent_shim_session::probe;
use agent_shim_sys::terminal;
use agent_shim_trail::{Logged, Session, Trail};
use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::output::{list, print};

const BATCH: u32 = 1000;

pub fn sessions(all: bool, json: bool) -> Result<()> {
    let trail = Trail::open(&Dirs::find()?.state)?;
    let sessions = if all { trail.all_sessions()? } else { trail.open_sessions()? };
    match (json, sessions.is_empty()) {
        (true, _) => {}
        (false, true) if all => terminal::say("no session is on record"),
        (false, true) => terminal::say("no session is active; `--all` lists earlier ones"),
        (false, false) => print(session_line([
            "ID", "AGENT", "USER", "PID", "STATE", "STARTED", "EXIT", "VERDICT", "WORKTREE",
        ]))?,
    }
    list(&sessions, json, describe_session)
}

pub fn probes_sessions(json: bool) -> Result<()> {
    let socket = probe::configured_socket(&Dirs::find()?);
    let sessions = probe::history::sessions(&socket, true)
        .with_context(|| format!("no probe answers at {} ({})", socket.display(), probe::REMEDY))?;
    list(&sessions, json, describe_kept)
}

pub fn describe_kept(session: &probe::history::Kept) -> String {
    let probe::history::Kept { id, agent, user, worktree, .. } = session;
    let (started, ended) = (local(session.started), session.ended.map_or("-".into(), local));
    let (verdict, state) = (session.verdict.map_or("-", Into::into), session.state_folder.as_deref());
    let trail = state.map_or("no trail".into(), |state| format!("trail in {state}"));
    format!("{id:12}  {agent:6}  {user:8}  {started}  {ended:19}  {verdict:10}  {worktree} ({trail})")
}

pub fn log(session: Option<&str>, follow: bool, json: bool) -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = session
        .map(|name| crate::sessions::or_newest(&trail, &dirs, name))
        .transpose()?
        .map(|session| session.id);
    let mut seen = 0;
    loop {
        let events = trail.events_after(seen, session.as_deref(), BATCH)?;
        list(&events, json, describe_event)?;
        match events.last() {
            Some(last) => seen = last.seq,
            None if follow => std::thread::sleep(Duration::from_millis(100)),
            None => return Ok(()),
        }
    }
}

/// Lines under a title, or nothing.
pub fn section(title: &str, lines: impl IntoIterator<Item = String>) -> Result<()> {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            print(format_args!("{title}:"))?;
        }
        print(format_args!("  {line}"))?;
    }
    Ok(())
}

/// As [`section`], in at most `max` lines. `all` is the command that shows the rest.
pub fn short_section(title: &str, mut lines: Vec<String>, max: usize, all: &str) -> Result<()> {
    if lines.len() > max {
        let more = lines.drain(max - 1..).count();
        lines.push(format!("and {more} more; `agent-shim {all}` lists them"));
    }
    section(title, lines)
}

pub fn local(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

fn session_line([id, agent, user, pid, state, started, exit, verdict, place]: [&str; 9]) -> String {
    format!(
        "{id:12}  {agent:6}  {user:8}  {pid:>7}  {state:6}  {started:19}  {exit:>4}  {verdict:10}  {place}"
    )
}

fn describe_session(session: &Session) -> String {
    let exit = session.exit.map_or("-".into(), |exit| exit.to_string());
    let scope = session.scope.as_ref().map(|scope| format!(" [{}]", scope.join(", "))).unwrap_or_default();
    session_line([
        &session.id,
        &session.agent,
        &session.user,
        &session.pid.to_string(),
        session.state.into(),
        &local(session.started),
        &exit,
        session.verdict.map_or("-", Into::into),
        &format!("{}{scope}", session.worktree),
    ])
}

fn describe_event(event: &Logged) -> String {
    format!(
        "{}  {:12}  {:16}  {}",
        local(event.time),
        event.session.as_deref().unwrap_or("-"),
        event.event,
        event.summary()
    )
}
