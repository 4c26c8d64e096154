//! Keeping a session within its limits on time, memory and processes.
//!
//! A cgroup, where there is one, is the hard cap. The watcher measures either way, and ends the command at fault.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use agent_shim_policy::{Limit, Limits};
use agent_shim_sys::cgroup::Controller;
use agent_shim_sys::members::Role;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal::{self, counted};
use agent_shim_sys::usage::Usage;
use agent_shim_trail::Event;
use rustix::process::{Signal, pidfd_send_signal};
use rustix::stdio::stderr;
use rustix::termios::isatty;

use super::Watch;

/// The exit code of a clean run that ran out of time, as from `timeout`.
pub const TIMED_OUT: i32 = 124;
const INTERVAL: Duration = Duration::from_millis(50);
const MAX_EVENTS: usize = 100;
/// A group that keeps forking is killed this often before the next look.
const MAX_ROUNDS: usize = 100;

#[derive(Default)]
pub struct Reached(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    gravest: Option<Limit>,
    events: usize,
    /// What each cgroup had counted at the last look.
    hits: [u64; 2],
    is_over: bool,
    /// What the model has yet to hear.
    untold: BTreeMap<Limit, String>,
}

/// Starts the threads that the limits need.
pub fn enforce(watch: &'static Watch) -> io::Result<()> {
    let Limits { time, memory, processes } = watch.launch.plan.limits();
    if let Some(time) = time {
        thread::Builder::new().spawn(move || {
            thread::sleep(time);
            watch.end_for(&mut locked(&watch.limits.0), Limit::Time);
        })?;
    }
    if memory.is_some() || processes.is_some() {
        thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(INTERVAL);
                watch.measure(&mut locked(&watch.limits.0));
            }
        })?;
    }
    Ok(())
}

/// The gravest limit that the session has passed. Call it when the agent has ended, as no later one counts.
pub fn reached(watch: &Watch) -> Option<Limit> {
    let mut tally = locked(&watch.limits.0);
    watch.note_hits(&mut tally);
    tally.is_over = true;
    tally.gravest
}

/// What the model is to be told since it last was.
pub fn news(watch: &Watch) -> impl Iterator<Item = String> {
    let mut tally = locked(&watch.limits.0);
    watch.note_hits(&mut tally);
    std::mem::take(&mut tally.untold).into_values().map(|text| format!("{text}. Do less at once."))
}

impl Watch {
    fn measure(&self, tally: &mut Tally) {
        let Limits { memory, processes, .. } = self.launch.plan.limits();
        let is_capped = self.note_hits(tally);
        if let Some(max) = processes {
            self.limit_processes(tally, max, is_capped);
        }
        if let Some(max) = memory {
            self.limit_memory(tally, max);
        }
    }

    /// Records what the kernel has done since the last look. Returns whether it has refused a fork.
    fn note_hits(&self, tally: &mut Tally) -> bool {
        let mut is_capped = false;
        for (index, cgroup) in self.launch.cgroups.iter().enumerate() {
            let hits = cgroup.hits();
            if hits > std::mem::replace(&mut tally.hits[index], hits) {
                is_capped |= cgroup.controller == Controller::Pids;
                match cgroup.controller {
                    Controller::Memory => self.note(tally, Limit::Memory, "a command was killed"),
                    Controller::Pids => self.note(tally, Limit::Processes, "a process could not start"),
                }
            }
        }
        is_capped
    }

    fn usage(&self) -> Vec<Usage> {
        self.launch.id.members().into_iter().flatten().filter_map(Usage::of).collect()
    }

    /// Without the second wall, all that the agent starts is.
    fn is_command(&self, process: &Usage) -> bool {
        process.pid != self.agent
            && (self.launch.plan.second_wall.is_none()
                || Role::of(process.pid).is_ok_and(|it| it == Role::Command))
    }

    /// Kills the largest command, or the agent if it has passed the limit by itself.
    fn limit_memory(&self, tally: &mut Tally, max: u64) {
        let all = self.usage();
        if self.launch.cgroups.iter().any(|cgroup| cgroup.controller == Controller::Memory) {
            all.iter().filter(|it| self.is_command(it)).for_each(Usage::kill_first);
        }
        if all.iter().map(|it| it.memory).sum::<u64>() <= max {
            return;
        }
        // Between `vfork` and `exec` a child shows its parent's memory as its own.
        let is_borrowing = |child: &&Usage| {
            let is_parent = |it: &&Usage| it.pid.as_raw_pid() as u64 == child.parent;
            all.iter()
                .find(is_parent)
                .is_some_and(|parent| (parent.mapped, parent.memory) == (child.mapped, child.memory))
        };
        let (commands, own): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|it| !is_borrowing(it))
            .map(|it| (it.own_share(), it))
            .partition(|(_, it)| self.is_command(it));
        let sum = |shares: &[(u64, &Usage)]| shares.iter().map(|(bytes, _)| bytes).sum::<u64>();
        let (candidates, what) = match sum(&own) {
            bytes if bytes > max => (&own, "the agent was killed"),
            bytes if bytes + sum(&commands) > max => (&commands, "a command was killed"),
            _ => return,
        };
        if let Some((_, largest)) = candidates.iter().max_by_key(|(bytes, _)| *bytes) {
            self.note(tally, Limit::Memory, what);
            self.kill(largest);
        }
    }

    /// Kills the largest process groups among the commands. Each agent gives a command a group of its own.
    fn limit_processes(&self, tally: &mut Tally, max: u64, is_capped: bool) {
        let all = self.usage();
        let mut total: u64 = all.iter().map(|it| it.threads).sum();
        // A cgroup stops at the limit, and the agent needs room to go on.
        let target = max - max / 10;
        if total <= if is_capped { target } else { max } {
            return;
        }
        let mut groups = BTreeMap::<_, (u64, &Usage)>::new();
        for command in all.iter().filter(|it| self.is_command(it)) {
            groups.entry(command.group).or_insert((0, command)).0 += command.threads;
        }
        if total - groups.values().map(|(threads, _)| threads).sum::<u64>() > max {
            return self.end_for(tally, Limit::Processes);
        }
        let mut doomed: Vec<_> = groups.into_values().collect();
        doomed.sort_by_key(|(threads, _)| std::cmp::Reverse(*threads));
        doomed.retain(|(threads, _)| {
            let before = total;
            total -= threads;
            before > target
        });
        if doomed.is_empty() {
            return;
        }
        let threads = doomed.iter().map(|(threads, _)| *threads as usize).sum();
        let what = format!("a command with {} was killed", counted(threads, "thread"));
        self.note(tally, Limit::Processes, &what);
        for _ in 0..MAX_ROUNDS {
            let mut left = self.usage();
            left.retain(|it| doomed.iter().any(|(_, one)| one.group == it.group) && self.is_command(it));
            if left.is_empty() {
                break;
            }
            left.iter().for_each(|process| self.kill(process));
        }
    }

    fn end_for(&self, tally: &mut Tally, limit: Limit) {
        if !tally.is_over {
            self.note(tally, limit, "it was ended");
            let _ = self.launch.id.stop();
        }
    }

    fn note(&self, tally: &mut Tally, limit: Limit, what: &str) {
        let rule = self.launch.plan.limits().describe(limit).unwrap_or_default();
        let text = format!("the session reached `{rule}`, so {what}");
        if !tally.is_over && (tally.events < MAX_EVENTS || tally.gravest < Some(limit)) {
            (tally.events, tally.gravest) = (tally.events + 1, tally.gravest.max(Some(limit)));
            self.recorder.log(&Event::LimitReached { limit, text: text.clone() });
            // A line from the watcher would garble an agent's screen.
            if limit == Limit::Time || self.launch.plan.options.agent.is_none() || !isatty(stderr()) {
                terminal::say(&text);
            }
        }
        tally.untold.insert(limit, text);
    }

    fn kill(&self, process: &Usage) {
        let _ = self.launch.id.pidfd_of(process.pid).map(|pidfd| pidfd_send_signal(pidfd, Signal::KILL));
    }
}
