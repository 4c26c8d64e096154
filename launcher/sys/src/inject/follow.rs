//! Follows a short program and all that it starts, for the files that they are refused to write.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::{SYSCALL_STOP, Tracee, arch};
use crate::checked;
use crate::process::read_memory;

const GET_SYSCALL_INFO: i64 = 0x420e;
const ENTRY: u8 = 1;

pub trait Observer {
    fn refused(&mut self, path: &Path);

    /// The program is about to exit with this code. Returns the one that its parent gets.
    fn exits(&mut self, code: u8) -> u8;
}

/// The kernel's `ptrace_syscall_info`, which musl lacks.
#[derive(Default)]
#[repr(C)]
struct Call {
    stop: u8,
    _architecture: u32,
    _pointers: [u64; 2],
    /// The call's number at its entry, and its result at its exit.
    value: i64,
    args: [u64; 6],
}

impl Tracee {
    /// What the program leaves running is let go when this thread ends.
    pub(super) fn follow(mut self, observer: &mut dyn Observer) -> io::Result<()> {
        use libc::*;
        let options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
        self.request(PTRACE_SETOPTIONS, 0, (options | PTRACE_O_TRACESYSGOOD) as u64)?;
        let (program, mut writing, mut signal) = (self.pid, HashMap::new(), 0);
        loop {
            // It may have been killed meanwhile.
            let _ = self.request(PTRACE_SYSCALL, 0, std::mem::take(&mut signal));
            let status = loop {
                match self.next_stop() {
                    Ok(status) => break status,
                    Err(error) if error.raw_os_error() == Some(ESRCH) && self.pid != program => {}
                    Err(_) => return Ok(()),
                }
            };
            match (WSTOPSIG(status), self.call()) {
                (SYSCALL_STOP, Ok(call)) if call.stop != ENTRY => {
                    let is_refused = [EACCES, EROFS].contains(&(-call.value as i32));
                    let path = writing.remove(&self.pid).filter(|_| is_refused).and_then(|it| self.path(it));
                    path.iter().for_each(|path| observer.refused(path));
                }
                (SYSCALL_STOP, Ok(call)) if call.value == SYS_exit_group && self.is_thread_of(program) => {
                    let code = observer.exits(call.args[0] as u8).into();
                    self.set_registers(arch::calling(self.registers()?, SYS_exit_group, code))?;
                }
                (SYSCALL_STOP, Ok(call)) => writing.extend(written(&call).map(|file| (self.pid, file))),
                (pending, _) if status >> 16 == 0 && pending != SYSCALL_STOP => signal = pending as u64,
                _ => {}
            }
        }
    }

    fn call(&self) -> io::Result<Call> {
        let (mut call, pid) = (Call::default(), self.pid.as_raw_pid());
        // SAFETY: the kernel writes no more than the size that it is given.
        checked(unsafe {
            libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, pid, size_of::<Call>(), &raw mut call)
        })?;
        Ok(call)
    }

    fn is_thread_of(&self, process: Pid) -> bool {
        Path::new(&format!("/proc/{}/task/{}", process.as_raw_pid(), self.pid.as_raw_pid())).exists()
    }

    fn path(&self, (dir, address): (i32, u64)) -> Option<PathBuf> {
        let mut text = [0; libc::PATH_MAX as usize];
        read_memory(self.pid, address, &mut text).ok()?;
        let dir = if dir == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{dir}") };
        let dir = std::fs::read_link(format!("/proc/{}/{dir}", self.pid.as_raw_pid())).unwrap_or_default();
        Some(dir.join(OsStr::from_bytes(text.split(|byte| *byte == 0).next()?)))
    }
}

/// The folder's descriptor and the address of the path, if the call makes a file or opens one to write.
fn written(call: &Call) -> Option<(i32, u64)> {
    let [first, second, third, ..] = call.args;
    let writes = |flags: u64| flags as i32 & (libc::O_ACCMODE | libc::O_CREAT) != 0;
    match call.value {
        libc::SYS_openat if writes(third) => Some((first as i32, second)),
        libc::SYS_mkdirat => Some((first as i32, second)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open if writes(second) => Some((libc::AT_FDCWD, first)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat | libc::SYS_mkdir => Some((libc::AT_FDCWD, first)),
        _ => None,
    }
}
