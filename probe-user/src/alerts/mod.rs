//! Alerts for agents that start outside a session.

mod agents;
mod copies;
mod described;
mod installed;
mod resolver;
mod spool;
mod start;
mod stop;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_shim_probe_ebpf::Header;
use agent_shim_probe_protocol::Alert;
use anyhow::Result;

use self::agents::{Agent, is_wrapper, script_argument};
use self::copies::{Copies, Program};
use self::resolver::{Resolver, Script};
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
    copies: Copies,
    mode: stop::Mode,
    /// The agent that each process was reported as. One start often takes several execs and processes.
    reported: HashMap<Identity, String>,
    /// Those of them that were killed. The others may go on, with all that they start of the same agent.
    stopped: HashSet<Identity>,
    tidy_at: usize,
}

impl Lookout {
    pub fn new(spool: Arc<Spool>, sessions: Arc<Sessions>, landlock: LandlockBit, state: &Path) -> Self {
        let reported = spool.reported().into_iter().collect();
        let (resolver, copies, mut mode) = (Resolver::start(), Copies::open(state), stop::Mode::default());
        mode.stops();
        Self {
            spool,
            sessions,
            landlock,
            resolver,
            copies,
            mode,
            reported,
            stopped: HashSet::new(),
            tidy_at: TIDY_EVERY,
        }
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
            self.judge(Start::of_exec(record.header.pid, &exec, is_walled));
        } else if exec.process.size >= copies::MIN_SIZE && Agent::at(path(&exec.program)).is_some() {
            self.copies.recognise(Start::of_exec(record.header.pid, &exec, is_walled).file());
        }
    }

    fn judge(&mut self, start: Start) {
        let Some((agent, program)) = self.recognise(&start) else { return };
        let own = (start.pid, start.started);
        let lineage = start.ancestors.iter().map(|(parent, started)| (parent.pid, *started)).chain([own]);
        let known: Vec<_> = lineage.filter(|process| self.reported.get(process) == Some(&agent)).collect();
        let is_spared = start.already_running || known.iter().any(|process| !self.stopped.contains(process));
        let stopped = !is_spared && self.mode.stops() && stop::stop(&start, &agent, &program);
        self.stopped.extend(stopped.then_some(own));
        self.remember(own, &agent);
        // Its copies are known from now on.
        Agent::at(&start.program).and_then(|_| self.copies.recognise(start.file()));
        if !known.is_empty() {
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
            stopped,
        };
        let parents: Vec<_> = alert.parents.iter().map(|parent| (parent.pid, &parent.program)).collect();
        // `?` escapes what a user could put in a name.
        tracing::warn!(agent, pid = alert.pid, user = ?alert.user, program = ?alert.program, folder = ?alert.folder, ?parents, stopped, "unshimmed-agent");
        self.spool.add(alert, start.started);
    }

    /// The agent that this is, and the file that makes it so.
    fn recognise(&mut self, start: &Start) -> Option<(String, PathBuf)> {
        let described = |path: PathBuf| Some((self.spool.described.at(start.uid, &path)?, path));
        let called = start.folder.join(&start.called).components().collect();
        if let Some(found) = described(start.program.clone()).or_else(|| described(called)) {
            return Some(found);
        }
        let named = std::iter::once(&start.program).chain(&start.aliases).find_map(|name| Agent::at(name));
        if let Some(agent) = named.or_else(|| self.copies.recognise(start.file())) {
            let is_helper = start.words().next().is_some_and(|argv0| agent.is_helper(path(argv0)));
            return (!is_helper).then(|| (agent.name.clone(), start.program.clone()));
        }
        // An argument may be anything, so it counts only if it is a file.
        let script = match start.is_script {
            true => Some(&*start.called),
            false => script_argument(&start.program, start.words()).map(path),
        };
        let file = script.and_then(|script| self.resolver.real_file(&start.folder.join(script), start.uid));
        if let Some((script, file)) = script.zip(file.as_ref())
            && [script, &file.real].iter().any(|name| is_wrapper(&start.program, name, &file.text))
        {
            return None;
        }
        // A link named `claude` may lead to a shim, but `claude-real` is the agent wherever it leads.
        if (start.is_script || start.called.as_os_str().as_encoded_bytes().ends_with(b"-real"))
            && let Some(agent) = Agent::at(&start.called)
        {
            return Some((agent.name.clone(), start.folder.join(&start.called).components().collect()));
        }
        let (script, Script { real, size, .. }) = script.zip(file)?;
        let copied = || self.copies.recognise(Program { path: real.clone(), size, ..start.file() });
        let known =
            Agent::at(&real).or_else(|| Agent::at(script)).or_else(copied).map(|agent| agent.name.clone());
        Some((known.or_else(|| self.spool.described.at(start.uid, &real))?, real))
    }

    fn remember(&mut self, process: Identity, agent: &str) {
        if self.reported.len() >= self.tidy_at {
            self.reported.retain(|&(pid, started), _| {
                Process(pid).parent_and_start().is_some_and(|(_, now)| now == started)
            });
            self.stopped.retain(|process| self.reported.contains_key(process));
            self.tidy_at = self.reported.len() + TIDY_EVERY;
        }
        self.reported.insert(process, agent.into());
    }
}
