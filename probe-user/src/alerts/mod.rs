//! Alerts for agents that start outside a session.

mod agents;
mod copies;
mod described;
mod installed;
mod resolver;
mod spool;
mod start;
mod stop;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_shim_probe_ebpf::Header;
use agent_shim_probe_protocol::Alert;
use anyhow::Result;

use self::agents::{Agent, is_wrapper, script_argument};
use self::copies::{Copies, Program};
use self::installed::MachineAgents;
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

/// What became of a reported process. It holds for all that this starts of the same agent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Reported,
    Stopped,
    /// It ran before the probe, or before the probe was told to stop agents.
    Spared,
}

struct Sighting {
    agent: String,
    /// The file that makes it one.
    program: PathBuf,
    /// Whether more than a common name speaks for it. Only then may it be killed.
    is_certain: bool,
}

impl Sighting {
    /// An agent is large, or a package's script, or what `install` kept. A small launcher leads to one of those.
    fn by_path(agent: &Agent, program: PathBuf, size: u64) -> Self {
        let ends_with = |end: &str| program.as_os_str().as_encoded_bytes().ends_with(end.as_bytes());
        let is_certain = size >= copies::MIN_SIZE || ends_with(".js") || ends_with("-real");
        Self { agent: agent.name.clone(), program, is_certain }
    }
}

pub struct Lookout {
    spool: Arc<Spool>,
    sessions: Arc<Sessions>,
    landlock: LandlockBit,
    resolver: Resolver,
    copies: Copies,
    of_machine: MachineAgents,
    mode: stop::Mode,
    /// The agent that each process was reported as. One start often takes several execs and processes.
    reported: HashMap<Identity, (String, Fate)>,
    tidy_at: usize,
}

impl Lookout {
    pub fn new(spool: Arc<Spool>, sessions: Arc<Sessions>, landlock: LandlockBit, state: &Path) -> Self {
        let reported =
            spool.reported().into_iter().map(|(it, agent)| (it, (agent, Fate::Reported))).collect();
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
            of_machine: MachineAgents::default(),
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
        let Some(Sighting { agent, program, is_certain }) = self.recognise(&start) else { return };
        let own = (start.pid, start.started);
        let lineage = start.ancestors.iter().map(|(parent, started)| (parent.pid, *started)).chain([own]);
        let earlier =
            lineage.filter_map(|process| self.reported.get(&process)).filter(|(name, _)| *name == agent);
        let known = earlier.map(|(_, fate)| *fate).max();
        let is_spared = start.already_running || known == Some(Fate::Spared) || !self.mode.stops();
        let stopped = !is_spared && is_certain && stop::stop(&start, &agent, &program);
        let fate = match is_spared {
            true => Fate::Spared,
            false if stopped => Fate::Stopped,
            false => known.unwrap_or(Fate::Reported),
        };
        self.remember(own, &agent, fate);
        // Its copies are known from now on.
        Agent::at(&start.program).and_then(|_| self.copies.recognise(start.file()));
        if known.is_some_and(|known| !stopped || known == Fate::Stopped) {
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

    fn recognise(&mut self, start: &Start) -> Option<Sighting> {
        let mut described = |program: PathBuf| {
            let agent =
                self.spool.described.at(start.uid, &program).or_else(|| self.of_machine.at(&program))?;
            Some(Sighting { agent, program, is_certain: true })
        };
        let called = start.folder.join(&start.called).components().collect();
        if let Some(found) = described(start.program.clone()).or_else(|| described(called)) {
            return Some(found);
        }
        let named = std::iter::once(&start.program).chain(&start.aliases).find_map(|name| Agent::at(name));
        if let Some(agent) = named.or_else(|| self.copies.recognise(start.file())) {
            let is_helper = start.words().next().is_some_and(|argv0| agent.is_helper(path(argv0)));
            return (!is_helper).then(|| Sighting::by_path(agent, start.program.clone(), start.size));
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
            let called = start.folder.join(&start.called).components().collect();
            let is_behind = |it: Script| Sighting::by_path(agent, it.real, it.size).is_certain;
            let named = Sighting::by_path(agent, called, 0);
            return Some(Sighting { is_certain: named.is_certain || file.is_some_and(is_behind), ..named });
        }
        let (script, Script { real, size, .. }) = script.zip(file)?;
        let copied = || self.copies.recognise(Program { path: real.clone(), size, ..start.file() });
        match Agent::at(&real).or_else(|| Agent::at(script)).or_else(copied) {
            Some(agent) => Some(Sighting::by_path(agent, real, size)),
            None => described(real),
        }
    }

    fn remember(&mut self, process: Identity, agent: &str, fate: Fate) {
        if self.reported.len() >= self.tidy_at {
            self.reported.retain(|&(pid, started), _| {
                Process(pid).parent_and_start().is_some_and(|(_, now)| now == started)
            });
            self.tidy_at = self.reported.len() + TIDY_EVERY;
        }
        self.reported.insert(process, (agent.into(), fate));
    }
}
