//! This process, and looking into others.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, ptr};

use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags, open, statx};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdGetfdFlags, pidfd_getfd};

use crate::checked;

/// Returns the child's pid in the parent. Only the launch calls this, before it starts any thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child inherits no held lock.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Only the launch and `doctor` call this, before they start any thread.
pub fn set_variable(name: &str, value: &OsStr) {
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe { std::env::set_var(name, value) }
}

/// Ends a forked child without running the handlers that it shares with its parent.
pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// The path that was passed to `execve`. Unlike argv0, the caller cannot choose it freely.
pub fn started_as() -> &'static Path {
    // SAFETY: the kernel always supplies AT_EXECFN, as a C string that lasts as long as the process.
    let path = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const libc::c_char) };
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

/// A static program finds only the names in /etc/passwd.
pub fn user_name() -> String {
    let listed = uzers::get_effective_username().map(|name| name.to_string_lossy().into_owned());
    listed
        .or_else(|| std::env::var("USER").ok())
        .unwrap_or_else(|| rustix::process::geteuid().as_raw().to_string())
}

/// The home folder in /etc/passwd, which ssh and Java use whatever HOME says.
pub fn account_home() -> Option<std::path::PathBuf> {
    use uzers::os::unix::UserExt;
    uzers::get_user_by_uid(rustix::process::geteuid().as_raw()).map(|user| user.home_dir().to_owned())
}

/// The descriptors that outlive an exec.
fn inherited() -> io::Result<Vec<RawFd>> {
    let numbers = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: F_GETFD only reads a flag.
    Ok(numbers.filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0).collect())
}

/// The descriptors above stderr that the caller left open. Call it once.
pub fn adopt_inherited() -> io::Result<Vec<OwnedFd>> {
    // SAFETY: everything that this program opens is close-on-exec, so nothing else owns these.
    Ok(inherited()?.into_iter().filter(|&fd| fd > 2).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
}

/// Whether the next program may be handed a file or folder to read, as with `< FILE`.
pub fn may_pass_on_input_file() -> bool {
    let is_input_file = |fd: RawFd| {
        // SAFETY: F_GETFL only reads flags.
        let for_reading = unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_ACCMODE == libc::O_RDONLY;
        let found = std::fs::metadata(format!("/proc/self/fd/{fd}"));
        for_reading && found.is_ok_and(|found| found.is_file() || found.is_dir())
    };
    inherited().map_or(true, |all| all.into_iter().any(is_input_file))
}

/// Another process's soft and hard RLIMIT_LOCKS. rustix can read a limit only by setting it.
pub fn lock_limits(pid: Pid) -> io::Result<(u64, u64)> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the new limit may be null, and the old one points to a live local.
    checked(unsafe { libc::prlimit(pid.as_raw_pid(), libc::RLIMIT_LOCKS, ptr::null(), &mut limit) })?;
    Ok((limit.rlim_cur, limit.rlim_max))
}

pub fn write_memory(pid: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel only reads `bytes`, and checks the remote address itself.
    let written =
        checked(unsafe { libc::process_vm_writev(pid.as_raw_pid(), &local, 1, &remote, 1, 0) } as i64)?;
    if written as usize == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Copies from another process, and returns how many bytes were mapped there.
pub fn read_memory(pid: Pid, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, and checks the remote address itself.
    let read = unsafe { libc::process_vm_readv(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    checked(read as i64).map(|read| read as usize)
}

/// The wait status of a reaped process that was not our child. Linux 6.15 and later know it.
pub fn wait_status(pidfd: BorrowedFd) -> Option<i32> {
    // SAFETY: `pidfd_info` is plain data, for which zero is valid.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: the request carries the size of the structure that it fills.
    checked(unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) }).ok()?;
    (info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
}

/// Waits until a child of this thread has ended or stopped, and leaves that to be collected.
/// `None` if it has stopped for a tracer.
pub fn peek_at_children() -> io::Result<Option<Pid>> {
    // SAFETY: `siginfo_t` is plain data, for which zero is valid.
    let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
    let options = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WNOTHREAD;
    // SAFETY: the pointer is to a live local.
    checked(unsafe { libc::waitid(libc::P_ALL, 0, &mut info, options) })?;
    // SAFETY: a `waitid` that has succeeded has set `si_pid`.
    Ok(Pid::from_raw(unsafe { info.si_pid() }).filter(|_| info.si_code != libc::CLD_TRAPPED))
}

/// Another process's open file, to write a message to. Docker's filter refuses `pidfd_getfd`, so there it
/// is opened anew, which a socket cannot be.
pub fn output_of(pid: Pid, pidfd: BorrowedFd, number: RawFd) -> io::Result<OwnedFd> {
    match pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty()) {
        Err(Errno::PERM | Errno::NOSYS) => {}
        taken => return Ok(taken?),
    }
    let entry = |kind: &str| format!("/proc/{}/{kind}/{number}", pid.as_raw_pid());
    let handle = open(entry("fd"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let found = statx(&handle, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)?;
    // One read says which file the number stands for and how it is open, so a swap gains no access.
    let info = std::fs::read_to_string(entry("fdinfo"))?;
    let field = |key, radix| {
        u64::from_str_radix(info.lines().find_map(|it| it.strip_prefix(key))?.trim(), radix).ok()
    };
    let access = field("flags:", 8).map(|flags| flags as i32 & libc::O_ACCMODE);
    if !matches!(access, Some(libc::O_WRONLY | libc::O_RDWR))
        || [field("ino:", 10), field("mnt_id:", 10)] != [Some(found.stx_ino), Some(found.stx_mnt_id)]
    {
        return Err(Errno::BADF.into());
    }
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open(crate::fd_path(&handle), flags, Mode::empty())?)
}
