//! A session's id, and the processes that belong to it.
//!
//! Each carries the id as its RLIMIT_LOCKS. Linux ignores that limit, every child inherits it, and
//! the filter keeps it fixed, so members can be found without a cgroup or a living parent.
//! The soft limit says which side of the second wall a member stands on.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, pidfd_open, pidfd_send_signal, setrlimit};

use crate::ready::is_ready;

const MARK: u64 = 0x5348 << 48;
const GRACE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Only the watcher can change it, and children inherit it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Inside the second wall.
    Command,
    /// What the operator has the agent run. It and all that it starts stay outside the second wall.
    Helper,
    Agent,
}

impl Role {
    pub fn of(pid: Pid) -> io::Result<Self> {
        Ok(match crate::process::lock_limits(pid)? {
            (soft, hard) if soft == hard => Self::Agent,
            (soft, _) if soft == Self::Helper as u64 => Self::Helper,
            _ => Self::Command,
        })
    }
}

/// 48 random bits, written as 12 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionId(u64);

impl SessionId {
    pub fn random() -> io::Result<Self> {
        Ok(Self(crate::random::number()? >> 16))
    }

    pub fn number(self) -> u64 {
        self.0
    }

    /// Makes this process and all that it starts members.
    pub fn join(self) -> io::Result<()> {
        let mark = Some(MARK | self.0);
        Ok(setrlimit(Resource::Locks, Rlimit { current: mark, maximum: mark })?)
    }

    pub fn has_member(self, pid: Pid) -> bool {
        crate::process::lock_limits(pid).is_ok_and(|(_, hard)| hard == MARK | self.0)
    }

    /// Makes a member a command or a helper.
    pub fn assign(self, pid: Pid, role: Role) -> io::Result<()> {
        let limit = Rlimit { current: Some(role as u64), maximum: Some(MARK | self.0) };
        Ok(rustix::process::prlimit(Some(pid), Resource::Locks, limit).map(drop)?)
    }

    /// The pids of the members, those that have ended and wait for their parent included.
    pub fn members(self) -> io::Result<impl Iterator<Item = Pid>> {
        Ok(listed_pids()?.filter_map(Pid::from_raw).filter(move |&pid| self.has_member(pid)))
    }

    /// Asking again once the pidfd is open rules out a reused pid.
    pub fn pidfd_of(self, member: Pid) -> Option<OwnedFd> {
        pidfd_open(member, PidfdFlags::empty()).ok().filter(|_| self.has_member(member))
    }

    /// A pidfd for each member that has not ended.
    pub fn living_members(self) -> io::Result<Vec<OwnedFd>> {
        let pidfds = self.members()?.filter_map(|pid| self.pidfd_of(pid));
        Ok(pidfds.filter(|pidfd| !is_ready(pidfd, PollFlags::IN, Some(Duration::ZERO))).collect())
    }

    /// Waits for the end of one member that `counts`, for at most `timeout`. False if there is none.
    ///
    /// A process that keeps forking slips through a listing, so each pid given out meanwhile is tried too.
    pub fn outwait_one(self, counts: impl Fn(Pid) -> bool, timeout: Duration) -> io::Result<bool> {
        let living = |pid: i32| {
            let pid = Pid::from_raw(pid).filter(|pid| self.has_member(*pid) && counts(*pid))?;
            pidfd_open(pid, PidfdFlags::empty())
                .ok()
                .filter(|it| !is_ready(it, PollFlags::IN, Some(Duration::ZERO)))
        };
        let mut tried = last_pid()?;
        let mut found = listed_pids()?.find_map(living);
        while found.is_none() {
            let last = last_pid()?;
            if last <= tried {
                // The numbers have wrapped if it is less.
                return Ok(last < tried);
            }
            found = (std::mem::replace(&mut tried, last) + 1..=last).find_map(living);
        }
        found.inspect(|pidfd| _ = is_ready(pidfd, PollFlags::IN, Some(timeout)));
        Ok(true)
    }

    /// Returns whether there was any member.
    fn signal_all(self, signal: Signal) -> io::Result<bool> {
        let members = self.living_members()?;
        members.iter().for_each(|pidfd| _ = pidfd_send_signal(pidfd, signal));
        Ok(!members.is_empty())
    }

    /// Kills members until none is left.
    pub fn end_all(self) -> io::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while self.signal_all(Signal::KILL)? {
            if Instant::now() > deadline {
                return Err(io::Error::other("some of its processes did not end"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Asks the members to end, and kills those that do not. Returns whether there was any.
    pub fn stop(self) -> io::Result<bool> {
        let (any, mut asked) = (!self.living_members()?.is_empty(), HashSet::new());
        // The second round is for those that were forked during the first, as a daemon is when it detaches.
        for _ in 0..2 {
            let (deadline, mut pause) = (Instant::now() + GRACE / 2, Duration::from_micros(500));
            let members =
                self.members()?.filter(|pid| asked.insert(*pid)).filter_map(|pid| self.pidfd_of(pid));
            members.for_each(|pidfd| _ = pidfd_send_signal(pidfd, Signal::TERM));
            while self.signal_all(Signal::CONT)? && Instant::now() < deadline {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(20));
            }
        }
        self.end_all().map(|()| any)
    }
}

/// The processes that are known to belong to no session.
pub fn outsiders() -> io::Result<impl Iterator<Item = Pid>> {
    let is_outside =
        |pid: &Pid| crate::process::lock_limits(*pid).is_ok_and(|(_, hard)| hard >> 48 != MARK >> 48);
    Ok(listed_pids()?.filter_map(Pid::from_raw).filter(is_outside))
}

fn listed_pids() -> io::Result<impl Iterator<Item = i32>> {
    Ok(std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn last_pid() -> io::Result<i32> {
    let load = std::fs::read_to_string("/proc/loadavg")?;
    load.split_whitespace().next_back().unwrap_or_default().parse().map_err(io::Error::other)
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl FromStr for SessionId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
