//! A supervised session's guardian: a process that does nothing unless the shim is killed.
//!
//! It then ends the session's processes, sweeps and writes the report.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::Limit;
use agent_shim_sweep::Findings;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::Trail;
use anyhow::{Context, Result};
use serde_json::Value;

use crate::report::{Outcome, Report};
use crate::{lost, verdict};

/// Followed by the session's id and, if a report is due, its name. Stdout is then its folder or stream.
pub const FLAG: &str = "--guard-session";
const MAX_EVENTS: u32 = 30_000;

pub(crate) struct Guardian(Child);

impl Guardian {
    /// A new program rather than a fork, so that it holds none of the watcher's locks.
    pub fn command(id: SessionId, report: Option<&Report>) -> io::Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        // A group of its own, since whoever kills a job kills the shim's whole group.
        command.arg0("agent-shim").args([FLAG, &id.to_string()]).process_group(0).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some(report) = report {
            command.arg(report.name.clone().unwrap_or_default()).stdout(report.target.try_clone()?);
        }
        Ok(command)
    }

    pub fn start(mut command: Command) -> io::Result<Self> {
        command.spawn().map(Self)
    }

    /// Tells it that the session has a row, and so has to be finished.
    pub fn arm(&mut self) {
        let _ = self.0.stdin.as_mut().map(|pipe| pipe.write_all(&[0]));
    }

    pub fn dismiss(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The guardian's own process.
pub fn run(args: &[OsString]) -> ! {
    // The kernel has named it after /proc/self/exe.
    let _ = rustix::thread::set_name(c"agent-shim");
    std::process::exit(guard(args).is_err().into())
}

fn guard(args: &[OsString]) -> Result<()> {
    let id: SessionId = args.first().and_then(|id| id.to_str()).context("no session is named")?.parse()?;
    let dirs = Dirs::find()?;
    // A launch that swept it first would write no report.
    let _reserved = Trail::reserve_recovery(&dirs.state, id)?;
    // Only the watcher holds the other end.
    if io::stdin().read_to_end(&mut Vec::new())? == 0 {
        return Ok(());
    }
    let target = io::stdout().as_fd().try_clone_to_owned()?;
    let mut report =
        args.get(1).map(|name| Report::at(target, Some(name.clone()).filter(|it| !it.is_empty())));
    let (mut denials, mut limit) = (Vec::new(), None);
    let mut finish = || -> Result<Findings> {
        let trail = Trail::open(&dirs.state).inspect_err(|_| _ = id.stop())?;
        let session = trail.find_session(&id.to_string())?;
        if let Some(report) = &mut report {
            (report.task, report.scope) = (session.task, session.scope);
        }
        for mut logged in trail.events_after(0, Some(&session.id), MAX_EVENTS)? {
            limit = limit
                .max(logged.detail.remove("limit").and_then(|it| serde_json::from_value::<Limit>(it).ok()));
            if logged.event.ends_with("-denied") {
                logged.detail.insert("event".into(), logged.event.into());
                denials.push(Value::from(logged.detail));
            }
        }
        let lost = trail.unfinished()?.into_iter().find(|it| it.id == id);
        lost::recover(&trail, &dirs, &lost.context("its findings are only in the trail")?, None)
    };
    let findings = finish().unwrap_or_else(|error| Findings::incomplete(format!("{error:#}")));
    if let Some(report) = report {
        report.write(Outcome {
            session: Some(id),
            agent_exit: None,
            verdict: verdict::of(&findings),
            findings: &findings,
            denials: denials.into(),
            limit,
            reason: Some("the shim was killed".into()),
        });
    }
    Ok(())
}
