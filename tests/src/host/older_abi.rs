//! Makes a process believe in an older Landlock, which this kernel then enforces as an old one would.
//!
//! The launcher has no switch for this, on purpose. So a tracer follows the test's own child until its
//! first version query returns, changes the answer and detaches. Everything here runs between fork
//! and exec, so nothing may allocate.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{c_long, c_uint, pid_t};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{PTracer, set_ptracer};

use super::LANDLOCK_CREATE_RULESET_VERSION;

/// Starts the tracer of the calling process, as nobody's child so that no `wait` finds it.
pub fn answer_next_query_with(abi: u32) -> io::Result<()> {
    let target = rustix::process::getpid().as_raw_nonzero().get();
    let (attached, announce) = pipe_with(PipeFlags::CLOEXEC)?;
    // Without Yama this fails and is not needed.
    let _ = set_ptracer(PTracer::Any);
    // SAFETY: the process has one thread, and both children end in `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            if libc::fork() == 0 {
                libc::setsid();
                trace(target, announce, abi);
            }
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    drop(announce);
    let announced = rustix::io::read(&attached, &mut [0])?;
    let _ = set_ptracer(PTracer::None);
    if announced == 1 { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn trace(target: pid_t, announce: OwnedFd, abi: u32) {
    let request = |request: c_uint, data: i32| {
        // SAFETY: none of the requests made through here takes a pointer.
        unsafe { libc::ptrace(request, target, 0usize, data as usize) == 0 }
    };
    if !request(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD) || !request(libc::PTRACE_INTERRUPT, 0) {
        return;
    }
    // SAFETY: the tracer uses no descriptor after this, and must not keep the command's pipes open.
    unsafe {
        libc::write(announce.as_raw_fd(), b"!".as_ptr().cast(), 1);
        libc::close_range(0, c_uint::MAX, 0);
    }
    std::mem::forget(announce);

    let mut in_query = false;
    while let Some(status) = next_stop(target) {
        let mut signal = 0;
        if libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80 {
            if in_query {
                edit_registers(target, |registers| *Call::of(registers).result = abi.into());
                request(libc::PTRACE_DETACH, 0);
                return;
            }
            edit_registers(target, |registers| in_query = Call::of(registers).is_version_query());
        } else if status >> 16 == 0 {
            signal = libc::WSTOPSIG(status);
        }
        request(libc::PTRACE_SYSCALL, signal);
    }
}

fn next_stop(target: pid_t) -> Option<i32> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let found = unsafe { libc::waitpid(target, &raw mut status, libc::__WALL) };
    (found == target && libc::WIFSTOPPED(status)).then_some(status)
}

fn edit_registers(target: pid_t, edit: impl FnOnce(&mut libc::user_regs_struct)) {
    // SAFETY: the registers are plain integers, and `span` covers exactly them during both calls.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let registers = &raw mut registers;
        let mut span =
            libc::iovec { iov_base: registers.cast(), iov_len: size_of::<libc::user_regs_struct>() };
        libc::ptrace(libc::PTRACE_GETREGSET, target, libc::NT_PRSTATUS as usize, &raw mut span);
        edit(&mut *registers);
        libc::ptrace(libc::PTRACE_SETREGSET, target, libc::NT_PRSTATUS as usize, &raw mut span);
    }
}

struct Call<'a> {
    number: u64,
    third_argument: u64,
    result: &'a mut u64,
}

impl<'a> Call<'a> {
    #[cfg(target_arch = "x86_64")]
    fn of(registers: &'a mut libc::user_regs_struct) -> Self {
        Self { number: registers.orig_rax, third_argument: registers.rdx, result: &mut registers.rax }
    }

    #[cfg(target_arch = "aarch64")]
    fn of(registers: &'a mut libc::user_regs_struct) -> Self {
        Self { number: registers.regs[8], third_argument: registers.regs[2], result: &mut registers.regs[0] }
    }

    fn is_version_query(&self) -> bool {
        self.number as c_long == libc::SYS_landlock_create_ruleset
            && self.third_argument as u32 == LANDLOCK_CREATE_RULESET_VERSION
    }
}
