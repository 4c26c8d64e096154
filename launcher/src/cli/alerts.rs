//! `agent-shim alerts`

use agent_shim_fs::dirs::Dirs;
use agent_shim_probe_protocol::{Alert, Connection};
use agent_shim_session::probe;
use agent_shim_sys::terminal;
use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::listings::local;
use crate::output::list;

pub fn run(follow: bool, json: bool) -> Result<()> {
    let socket = probe::configured_socket(&Dirs::find()?);
    let alerts = Connection::alerts(&socket, follow)
        .with_context(|| format!("no probe answers at {} ({})", socket.display(), probe::REMEDY))?;
    let mut count = 0;
    for alert in alerts {
        let alert = alert.context("the probe stopped answering")?;
        list(&[as_event(&alert)?], json, |_| describe(&alert))?;
        count += 1;
    }
    if count == 0 && !json {
        terminal::say("no agent has started outside a shim");
    }
    Ok(())
}

fn time(alert: &Alert) -> Timestamp {
    Timestamp::from_millisecond(alert.time).unwrap_or_default()
}

/// In the shape of the trail's events.
fn as_event(alert: &Alert) -> Result<Value> {
    let mut event = serde_json::to_value(alert)?;
    (event["time"], event["session"], event["event"]) =
        (json!(time(alert)), Value::Null, json!("unshimmed-agent"));
    event["stopped"] = alert.stopped.into();
    Ok(event)
}

fn describe(alert: &Alert) -> String {
    let Alert { agent, pid, user, program, folder, .. } = alert;
    let parents: Vec<_> =
        alert.parents.iter().map(|parent| format!("{} ({})", parent.program, parent.pid)).collect();
    let found = if alert.already_running {
        "; already running"
    } else if alert.stopped {
        "; stopped"
    } else {
        ""
    };
    format!(
        "{}  {agent:6}  {user:8}  {pid:>7}  {program} in {folder}{found}; from {}",
        local(time(alert)),
        parents.join(" < ")
    )
}
