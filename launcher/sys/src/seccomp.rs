//! Installing a seccomp filter, and answering the calls that it hands over.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::process::Pid;

use crate::checked;

/// A `prctl` option that no kernel has. The filter answers it with [`WALLED`].
pub const ASK_IF_WALLED: u32 = 0x5348_494d;
pub(crate) const ERESTARTSYS: i32 = 512;
pub const WALLED: Errno = Errno::ISCONN;

/// Whether this process runs under the shim's filter. No variable can fake that.
pub fn is_walled() -> bool {
    // SAFETY: an unknown option reads no memory.
    checked(unsafe { libc::prctl(ASK_IF_WALLED as i32, 0, 0, 0, 0) })
        .is_err_and(|error| error.raw_os_error() == Some(WALLED.raw_os_error()))
}

pub(crate) fn is_filtered() -> bool {
    // SAFETY: this option reads no memory.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// Fails if another sandbox holds this process tree's one listener. Call it in a process that ends afterwards.
pub(crate) fn try_listening() -> io::Result<()> {
    let allow = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ALLOW,
    };
    rustix::thread::set_no_new_privs(true)?;
    install_with_listener(&[allow]).map(drop)
}

pub fn install(filter: &[libc::sock_filter]) -> io::Result<()> {
    load(filter, 0).map(drop)
}

pub fn install_with_listener(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    // Once the watcher has taken a call, a signal must not make the caller repeat it.
    let fd =
        load(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn load(filter: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<i64> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the program, whose length is the slice's.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

pub struct Listener(OwnedFd);

/// A system call that waits for its answer.
#[derive(Clone, Copy)]
pub struct Notification {
    id: u64,
    pub thread: Pid,
    pub syscall: i64,
    pub args: [u64; 6],
}

#[derive(Clone, Copy)]
pub enum Answer {
    /// The kernel runs the call, and reads its arguments again.
    Continue,
    /// The call returns 0 without running.
    Done,
    Fail(Errno),
    /// The caller runs its signal handler, and then repeats the call or gets EINTR, as the handler asks.
    /// Only for a thread that the kernel has chosen for a signal.
    Interrupted,
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const WAKE_ON_THE_SAME_CPU: libc::c_ulong = 1;
        // SAFETY: the argument is a plain number. Kernels before 6.6 refuse it and are only slower.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, WAKE_ON_THE_SAME_CPU) };
        Self(fd)
    }

    pub fn receive(&self) -> io::Result<Notification> {
        // SAFETY: `seccomp_notif` is plain data, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request carries the size of the structure that it fills.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) })?;
        let thread = Pid::from_raw(call.pid as i32).ok_or(Errno::SRCH)?;
        Ok(Notification { id: call.id, thread, syscall: call.data.nr.into(), args: call.data.args })
    }

    /// Whether the caller still waits, so that its pid has not gone to another process.
    pub fn is_waiting(&self, call: &Notification) -> bool {
        // SAFETY: the request reads one u64.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id) == 0
        }
    }

    /// Gives the caller `file` under this number, in place of whatever it had there. It outlives an exec.
    pub fn hand_over(&self, call: &Notification, file: BorrowedFd, number: RawFd) -> io::Result<()> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: 0,
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        checked(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        })
        .map(drop)
    }

    /// Ends the call as one that has opened `file`. Returns its number in the caller.
    pub fn answer_with(
        &self,
        call: &Notification,
        file: BorrowedFd,
        close_on_exec: bool,
    ) -> io::Result<RawFd> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        checked(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        })
    }

    pub fn answer(&self, call: &Notification, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done => (0, 0),
            Answer::Interrupted => (-ERESTARTSYS, 0),
            Answer::Fail(errno) => (-errno.raw_os_error(), 0),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the caller has died.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
