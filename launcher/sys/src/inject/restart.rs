//! Has a thread make a call again if a signal came before the listener had taken it.

use std::io;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::{Tracee, arch};

pub const CAN_RESTART_CALLS: bool = cfg!(target_arch = "x86_64");

impl Tracee {
    /// Unlike [`Tracee::seize`], it neither stops the thread nor ties its life to the tracer's.
    pub fn watch_signals(thread: Pid) -> io::Result<Self> {
        let tracee = Self { pid: thread, signals: Vec::new() };
        tracee
            .request(libc::PTRACE_SEIZE, 0, (libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT) as u64)
            .map(|()| tracee)
    }

    /// Returns at the thread's end, exec or stop, and the calling thread must then end too.
    pub fn restart_calls(mut self, should_restart: impl Fn(i64) -> bool) -> io::Result<()> {
        let own = WaitIdOptions::from_bits_retain((libc::__WALL | libc::__WNOTHREAD) as u32);
        // Its exit status is left for its parent, which may be this process.
        let peek = || waitid(WaitId::All, own | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        while rustix::io::retry_on_intr(peek)?.is_some_and(|status| status.trapped()) {
            let status = self.next_stop()?;
            if status >> 16 != 0 {
                return self.request(libc::PTRACE_DETACH, 0, 0);
            }
            let restarting = self.registers().ok().and_then(arch::restarting);
            if let Some((_, registers)) = restarting.filter(|(call, _)| should_restart(*call)) {
                self.set_registers(registers)?;
            }
            self.request(libc::PTRACE_CONT, 0, libc::WSTOPSIG(status) as u64)?;
        }
        Ok(())
    }
}
