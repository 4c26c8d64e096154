//! Puts a process into a further Landlock domain at its exec, before the new program's first instruction.

mod follow;
mod restart;

use std::io;
use std::os::fd::RawFd;

pub use follow::Observer;
use libc::{c_long, c_uint};
pub use restart::CAN_RESTART_CALLS;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::checked;
use crate::process::{read_memory, write_memory};

const WORD: usize = size_of::<u64>();
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// A process that this thread traces. It dies if the thread does.
pub struct Tracee {
    pid: Pid,
    /// They arrived while it ran our calls, and are sent again afterwards.
    signals: Vec<i32>,
}

impl Tracee {
    /// Call it while the thread waits in `execve`, from a thread that has no child and no other tracee.
    pub fn seize(thread: Pid) -> io::Result<Self> {
        let tracee = Self { pid: thread, signals: Vec::new() };
        let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD;
        tracee.request(libc::PTRACE_SEIZE, 0, options as u64)?;
        // So that it stops after a failed exec too.
        tracee.request(libc::PTRACE_INTERRUPT, 0, 0)?;
        Ok(tracee)
    }

    /// Waits for the exec and, if that succeeds, runs `work` and lets the program start. It is killed if `work` fails.
    ///
    /// With an `observer` this returns when the program has ended, and the thread must then end too.
    pub fn at_exec(
        mut self,
        work: impl FnOnce(&mut Self) -> io::Result<()>,
        observer: Option<&mut dyn Observer>,
    ) -> io::Result<()> {
        let status = self.next_stop()?;
        if status >> 16 != libc::PTRACE_EVENT_EXEC {
            let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
            return self.release(signal);
        }
        if let Err(error) = self.run_to_call_boundary().and_then(|()| work(&mut self)) {
            self.kill();
            return Err(error);
        }
        for signal in self.signals.iter().filter_map(|signal| Signal::from_named_raw(*signal)) {
            let _ = kill_process(self.pid, signal);
        }
        match observer {
            Some(observer) => self.follow(observer),
            None => self.release(0),
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Enforces the ruleset that the tracee has under this number, and closes that.
    pub fn restrict(&mut self, ruleset: RawFd) -> io::Result<()> {
        let saved = self.registers()?;
        let entry = arch::instruction_pointer(&saved);
        let mut code = [0; WORD];
        // SAFETY: the raw call stores one word at `data`.
        checked(unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                libc::PTRACE_PEEKTEXT,
                self.pid.as_raw_pid(),
                entry,
                &raw mut code,
            )
        })?;
        self.request(libc::PTRACE_POKETEXT, entry, arch::CALL_INSTRUCTION)?;
        for call in [libc::SYS_landlock_restrict_self, libc::SYS_close] {
            self.set_registers(arch::calling(saved, call, ruleset as u64))?;
            self.run_to_call_boundary()?;
            self.run_to_call_boundary()?;
            match arch::result(&self.registers()?) {
                0 => {}
                failure => return Err(io::Error::from_raw_os_error(-failure as i32)),
            }
        }
        self.request(libc::PTRACE_POKETEXT, entry, u64::from_ne_bytes(code))?;
        self.set_registers(saved)
    }

    /// Has the new program exit with this code in place of its first instruction.
    pub fn exit(&self, code: u8) -> io::Result<()> {
        let registers = self.registers()?;
        self.request(libc::PTRACE_POKETEXT, arch::instruction_pointer(&registers), arch::CALL_INSTRUCTION)?;
        self.set_registers(arch::calling(registers, libc::SYS_exit_group, code.into()))
    }

    /// Has the process exit with this code as soon as its call, which is to be refused, returns.
    pub fn exit_after_call(mut self, code: u8) -> io::Result<()> {
        self.next_stop()?;
        let exit = |registers| arch::calling(arch::rewound(registers), libc::SYS_exit_group, code.into());
        let outcome = self.registers().and_then(|registers| self.set_registers(exit(registers)));
        self.release(0).and(outcome)
    }

    /// Takes variables out of the new program's environment and wipes their text, and adds some as `NAME=VALUE`.
    pub fn edit_variables(&self, is_removed: impl Fn(&[u8]) -> bool, added: &[Vec<u8>]) -> io::Result<()> {
        let registers = self.registers()?;
        let start = arch::stack_pointer(&registers);
        let stack = self.memory_from(start);
        // The kernel has laid out argc, argv, the environment and pairs up to AT_NULL, each list ended by a zero.
        let words: Vec<_> =
            stack.as_chunks::<WORD>().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let first = words.first().ok_or(Errno::FAULT)?.saturating_add(2) as usize;
        let lists = words.get(first..).ok_or(Errno::FAULT)?;
        let count = lists.iter().position(|word| *word == 0).ok_or(Errno::FAULT)?;
        let pairs = lists[count + 1..].chunks_exact(2).position(|pair| pair[0] == 0).ok_or(Errno::FAULT)? + 1;
        let mut kept = Vec::new();
        for &address in &lists[..count] {
            let text = stack.get(address.wrapping_sub(start) as usize..).ok_or(Errno::FAULT)?;
            let text = text.split(|byte| *byte == 0).next().unwrap_or_default();
            let name = text.split(|byte| *byte == b'=').next().unwrap_or_default();
            let is_replaced = added.iter().any(|new| new.split(|byte| *byte == b'=').next() == Some(name));
            match is_removed(name) || is_replaced {
                true => write_memory(self.pid, address, &vec![0; text.len()])?,
                false => kept.push(address),
            }
        }
        if kept.len() == count && added.is_empty() {
            return Ok(());
        }
        // The lists move down the stack, and the new text goes behind them.
        let text: Vec<_> = added.iter().flat_map(|variable| variable.iter().copied().chain([0])).collect();
        let new_start = start - (added.len() * WORD + text.len()).next_multiple_of(16) as u64;
        let rest = &lists[count..count + 1 + 2 * pairs];
        let mut address = new_start + ((first + kept.len() + added.len() + rest.len()) * WORD) as u64;
        for variable in added {
            kept.push(address);
            address += variable.len() as u64 + 1;
        }
        let all = words[..first].iter().chain(&kept).chain(rest).flat_map(|word| word.to_ne_bytes());
        write_memory(self.pid, new_start, &all.chain(text).collect::<Vec<_>>())?;
        self.set_registers(arch::with_stack(registers, new_start))
    }

    /// Up to the end of the mapping.
    fn memory_from(&self, start: u64) -> Vec<u8> {
        let (mut all, mut part) = (Vec::new(), vec![0; 32 << 10]);
        while let Ok(read) = read_memory(self.pid, start + all.len() as u64, &mut part) {
            all.extend_from_slice(&part[..read]);
            if read < part.len() {
                break;
            }
        }
        all
    }

    fn run_to_call_boundary(&mut self) -> io::Result<()> {
        loop {
            self.request(libc::PTRACE_SYSCALL, 0, 0)?;
            let status = self.next_stop()?;
            match libc::WSTOPSIG(status) {
                SYSCALL_STOP => return Ok(()),
                // A fault in our own instruction would repeat for ever.
                libc::SIGSEGV | libc::SIGILL | libc::SIGBUS | libc::SIGSYS => {
                    return Err(Errno::NOEXEC.into());
                }
                signal if status >> 16 == 0 => self.signals.push(signal),
                _ => {}
            }
        }
    }

    /// A thread that execs takes over its process's id, so this waits for any tracee.
    fn next_stop(&mut self) -> io::Result<i32> {
        let mut status = 0;
        // SAFETY: the status points to a live local.
        let mut wait =
            || checked(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) });
        let pid = rustix::io::retry_on_intr(|| wait().map_err(crate::errno))?;
        self.pid = Pid::from_raw(pid).ok_or(Errno::SRCH)?;
        if libc::WIFSTOPPED(status) { Ok(status) } else { Err(Errno::SRCH.into()) }
    }

    fn release(mut self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, signal as u64).inspect_err(|_| self.kill())
    }

    /// Its parent learns of its end only once the tracer has collected it.
    fn kill(&mut self) {
        // If this fails it was killed already, and its id may be another's.
        if self.registers().is_ok() {
            let _ = kill_process(self.pid, Signal::KILL);
        }
        while self.next_stop().is_ok() {}
    }

    fn registers(&self) -> io::Result<libc::user_regs_struct> {
        // SAFETY: the registers are plain numbers.
        let mut registers = unsafe { std::mem::zeroed() };
        self.transfer(libc::PTRACE_GETREGSET, &mut registers).map(|()| registers)
    }

    fn set_registers(&self, mut registers: libc::user_regs_struct) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET, &mut registers)
    }

    fn transfer(&self, request: c_uint, registers: &mut libc::user_regs_struct) -> io::Result<()> {
        let size = size_of_val(registers);
        let mut set = libc::iovec { iov_base: std::ptr::from_mut(registers).cast(), iov_len: size };
        let (pid, kind) = (self.pid.as_raw_pid(), libc::NT_PRSTATUS as usize);
        // SAFETY: the kernel touches no more than the vector's length.
        checked(unsafe { libc::ptrace(request, pid, kind, &raw mut set) })?;
        // A 32-bit program has a shorter set.
        if set.iov_len == size { Ok(()) } else { Err(Errno::NOEXEC.into()) }
    }

    fn request(&self, request: c_uint, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: no request that is made through here takes a pointer into this process.
        checked::<c_long>(unsafe { libc::ptrace(request, self.pid.as_raw_pid(), address, data) }).map(drop)
    }
}

/// Whether no filter of a container or a service manager refuses the call.
pub(crate) fn may_trace() -> bool {
    let nobody = Tracee { pid: rustix::process::getpid(), signals: Vec::new() };
    nobody.request(libc::PTRACE_CONT, 0, 0).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use libc::user_regs_struct as Registers;

    /// `syscall`
    pub const CALL_INSTRUCTION: u64 = 0x050f;

    pub fn instruction_pointer(registers: &Registers) -> u64 {
        registers.rip
    }

    pub fn stack_pointer(registers: &Registers) -> u64 {
        registers.rsp
    }

    pub fn calling(registers: Registers, call: i64, argument: u64) -> Registers {
        Registers { rax: call as u64, rdi: argument, rsi: 0, ..registers }
    }

    /// Back at the instruction that made the last call.
    pub fn rewound(registers: Registers) -> Registers {
        Registers { rip: registers.rip - 2, ..registers }
    }

    pub fn with_stack(registers: Registers, rsp: u64) -> Registers {
        Registers { rsp, ..registers }
    }

    pub fn result(registers: &Registers) -> i64 {
        registers.rax as i64
    }

    /// At a signal that has interrupted a call: its number, and the registers with which it is made again
    /// whatever the handler asks.
    pub fn restarting(registers: Registers) -> Option<(i64, Registers)> {
        const ERESTARTNOINTR: i64 = 513;
        (result(&registers) == -i64::from(crate::seccomp::ERESTARTSYS))
            .then_some((registers.orig_rax as i64, Registers { rax: -ERESTARTNOINTR as u64, ..registers }))
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use libc::user_regs_struct as Registers;

    /// `svc #0`
    pub const CALL_INSTRUCTION: u64 = 0xd400_0001;

    pub fn instruction_pointer(registers: &Registers) -> u64 {
        registers.pc
    }

    pub fn stack_pointer(registers: &Registers) -> u64 {
        registers.sp
    }

    pub fn calling(mut registers: Registers, call: i64, argument: u64) -> Registers {
        (registers.regs[8], registers.regs[0], registers.regs[1]) = (call as u64, argument, 0);
        registers
    }

    pub fn rewound(registers: Registers) -> Registers {
        Registers { pc: registers.pc - 4, ..registers }
    }

    pub fn with_stack(registers: Registers, sp: u64) -> Registers {
        Registers { sp, ..registers }
    }

    pub fn result(registers: &Registers) -> i64 {
        registers.regs[0] as i64
    }

    /// The kernel has decided before a tracer sees the signal.
    pub fn restarting(_: Registers) -> Option<(i64, Registers)> {
        None
    }
}
