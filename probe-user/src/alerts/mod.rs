//! Alerts for agents that start outside a session.

mod agents;
mod described;
mod resolver;
mod spool;
mod start;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use agent_shim_probe_ebpf::Header;
use agent_shim_probe_protocol::Alert;
use anyhow::Result;

use self::agents::{Agent, script_argument};
use self::resolver::Resolver;
use self::spool::Identity;
pub use self::spool::Spool;
use self::start::{Start, path};
use crate::canary::LandlockBit;
use crate::cgroup::Hierarchy;
use crate::kernel::Record;
use crate::process::{Process, field};
use crate::sessions::Sessions;

/// How many reported processes are remembered before the dead among them are looked for.
const TIDY_EVERY: usize = 4096;

pub struct Lookout {
    spool: Arc<Spool>,
    sessions: Arc<Sessions>,
    landlock: LandlockBit,
    resolver: Resolver,
    /// The agent that each process was reported as. One start often takes several execs and processes.
    reported: HashMap<Identity, String>,
    tidy_at: usize,
}

impl Lookout {
    pub fn new(spool: Arc<Spool>, sessions: Arc<Sessions>, landlock: LandlockBit) -> Self {
        let reported = spool.reported().into_iter().collect();
        Self { spool, sessions, landlock, resolver: Resolver::start(), reported, tidy_at: TIDY_EVERY }
    }

    /// Looks at what was running before the probe.
    pub fn check_running(&mut self, hierarchy: &Hierarchy) -> Result<()> {
        let is_shimmed = |process: Process, cgroup: &PathBuf| {
            // `/proc` does not show a Landlock domain.
            let status = process.text("status").unwrap_or_default();
            self.sessions.contains(cgroup)
                && field(&status, "NoNewPrivs") == Some("1")
                && field(&status, "Seccomp") == Some("2")
        };
        let unshimmed =
            |process: &Process| hierarchy.of(*process).is_some_and(|cgroup| !is_shimmed(*process, &cgroup));
        let mut running: Vec<_> =
            Process::all()?.into_iter().filter(unshimmed).filter_map(Start::of_running).collect();
        running.sort_by_key(|start| (start.ancestors.len(), start.started));
        running.into_iter().for_each(|start| self.judge(start));
        Ok(())
    }

    pub fn check(&mut self, record: &Record) {
        let Some(exec) = record.exec() else { return };
        let is_walled = record.marked(Header::FILTERED) && exec.process.security & self.landlock.0 != 0;
        // An exec between the attach and the restoring of its session is not marked as a session's.
        let in_session = || record.marked(Header::OWNED) || self.sessions.has_cgroup(record.header.cgroup);
        if !(is_walled && in_session()) {
            self.judge(Start::of_exec(record.header.pid, &exec));
        }
    }

    fn judge(&mut self, start: Start) {
        let Some((agent, program)) = self.recognise(&start) else { return };
        let own = (start.pid, start.started);
        let mut lineage = start.ancestors.iter().map(|(parent, started)| (parent.pid, *started)).chain([own]);
        let is_known = lineage.any(|process| self.reported.get(&process).is_some_and(|name| *name == agent));
        self.remember(own, &agent);
        if is_known {
            return;
        }
        let alert = Alert {
            id: 0,
            time: crate::now(),
            agent: agent.clone(),
            pid: start.pid,
            uid: start.uid,
            user: crate::user_name(start.uid),
            program: program.to_string_lossy().into_owned(),
            folder: start.folder.to_string_lossy().into_owned(),
            parents: start.ancestors.into_iter().map(|(parent, _)| parent).collect(),
            already_running: start.already_running,
        };
        let parents: Vec<_> = alert.parents.iter().map(|parent| (parent.pid, &parent.program)).collect();
        // `?` escapes what a user could put in a name.
        tracing::warn!(agent, pid = alert.pid, user = ?alert.user, program = ?alert.program, folder = ?alert.folder, ?parents, "unshimmed-agent");
        self.spool.add(alert, start.started);
    }

    /// The agent that this is, and the file that makes it so.
    fn recognise(&mut self, start: &Start) -> Option<(String, PathBuf)> {
        let described = |path: PathBuf| Some((self.spool.described.at(start.uid, &path)?, path));
        let called = start.folder.join(&start.called).components().collect();
        if let Some(found) = described(start.program.clone()).or_else(|| described(called)) {
            return Some(found);
        }
        if let Some(agent) =
            std::iter::once(&start.program).chain(&start.aliases).find_map(|name| Agent::at(name))
        {
            let is_helper = start.words().next().is_some_and(|argv0| agent.is_helper(path(argv0)));
            return (!is_helper).then(|| (agent.name.clone(), start.program.clone()));
        }
        // A link named `claude` may lead to a shim, but `claude-real` is the agent wherever it leads.
        if (start.is_script || start.called.as_os_str().as_encoded_bytes().ends_with(b"-real"))
            && let Some(agent) = Agent::at(&start.called)
        {
            return Some((agent.name.clone(), start.folder.join(&start.called).components().collect()));
        }
        // An argument may be anything, so it counts only if it is a file.
        let script = match start.is_script {
            true => &start.called,
            false => path(script_argument(&start.program, start.words())?),
        };
        let real = self.resolver.real_file(&start.folder.join(script), start.uid)?;
        let known = Agent::at(&real).or_else(|| Agent::at(script)).map(|agent| agent.name.clone());
        Some((known.or_else(|| self.spool.described.at(start.uid, &real))?, real))
    }

    fn remember(&mut self, process: Identity, agent: &str) {
        if self.reported.len() >= self.tidy_at {
            self.reported.retain(|&(pid, started), _| {
                Process(pid).parent_and_start().is_some_and(|(_, now)| now == started)
            });
            self.tidy_at = self.reported.len() + TIDY_EVERY;
        }
        self.reported.insert(process, agent.into());
    }
}
