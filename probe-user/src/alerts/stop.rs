//! Killing an agent that starts outside a session, where the machine's policy says so.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use agent_shim_policy::{MachinePolicy, Unshimmed};
use rustix::fs::{AtFlags, FileType, StatxFlags, statx};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::start::Start;
use crate::process::Process;

/// The top bits of `RLIMIT_LOCKS` in every process of a session.
const SESSION_MARK: u64 = 0x5348;

/// What the machine's policy last said.
#[derive(Default)]
pub struct Mode(Unshimmed);

impl Mode {
    /// Reads the policy again, so that an edit needs no restart. A broken file leaves the mode as it was.
    pub fn stops(&mut self) -> bool {
        match MachinePolicy::read() {
            Ok(policy) => self.0 = policy.map(|it| it.unshimmed).unwrap_or_default(),
            Err(error) => tracing::warn!(%error, mode = ?self.0, "the machine's policy cannot be used"),
        }
        self.0 == Unshimmed::Stop
    }
}

/// Returns whether the process was killed.
pub fn stop(start: &Start, agent: &str, program: &Path) -> bool {
    let process = Process(start.pid);
    let pidfd = Pid::from_raw(start.pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    // Asking once the pidfd is open rules out a reused pid.
    let is_same = process.parent_and_start().is_some_and(|(_, started)| started == start.started);
    // A shim that found no probe has no cgroup to show.
    let Some(pidfd) = pidfd.filter(|_| is_same && !(start.is_walled && has_session_mark(process))) else {
        return false;
    };
    if let Some(mut terminal) = terminal_of(process) {
        let _ = terminal.write(advice(agent, program).as_bytes());
    }
    let sent = pidfd_send_signal(pidfd, Signal::KILL);
    if let Some(error) = sent.err().filter(|error| *error != Errno::SRCH) {
        tracing::error!(%error, pid = start.pid, "cannot stop an agent; the probe needs CAP_KILL");
    }
    sent.is_ok()
}

fn has_session_mark(process: Process) -> bool {
    let limits = process.text("limits").unwrap_or_default();
    let hard = limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().nth(1));
    hard.and_then(|it| it.parse::<u64>().ok()).is_some_and(|it| it >> 48 == SESSION_MARK)
}

fn advice(agent: &str, program: &Path) -> String {
    // The bare name may lead to the real program again.
    let shim = Path::new("/usr/local/bin").join(agent);
    let instead = match shim.read_link().is_ok_and(|target| target.ends_with("agent-shim")) {
        true => format!("Type `{}` instead", shim.display()),
        false => format!("Run `agent-shim install`, and type `{agent}` instead"),
    };
    format!(
        "agent-shim: stopped {program:?}: this machine runs {agent} only through its shim. {instead}.\r\n"
    )
}

/// A terminal among its streams or else its stderr if that is a pipe, opened anew so that no write blocks.
/// Root must write nowhere that the process could not, and open no other device.
fn terminal_of(process: Process) -> Option<File> {
    let open = |number: u8, kind: FileType| {
        let link = process.path(&format!("fd/{number}"));
        let place = File::options().read(true).custom_flags(libc::O_PATH).open(&link).ok()?;
        let found =
            statx(&place, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()?;
        let own = format!("/proc/self/fd/{}", place.as_raw_fd());
        let is_plain = matches!(found.stx_rdev_major, 4 | 136..=143)
            || fs::read_link(&own).ok()?.as_os_str().as_encoded_bytes().starts_with(b"pipe:");
        let is_writable = link.symlink_metadata().ok()?.mode() & 0o200 != 0;
        (FileType::from_raw_mode(found.stx_mode.into()) == kind && is_plain && is_writable).then_some(())?;
        File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(own).ok()
    };
    let terminal = [2, 1, 0].into_iter().find_map(|number| open(number, FileType::CharacterDevice));
    terminal.or_else(|| open(2, FileType::Fifo))
}
