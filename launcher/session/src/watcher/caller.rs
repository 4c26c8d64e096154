//! Looking into the process whose call waits: its memory, descriptors and view of the disk.

use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use agent_shim_sys::errno;
use agent_shim_sys::members::Role;
use agent_shim_sys::process::{output_of, read_memory};
use agent_shim_sys::seccomp::{Answer, Listener, Notification};
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const PAGE: usize = 4096;
const MAX_PAGES: usize = 8;
/// The kernel's own limits on one argument and on all of them.
const MAX_TEXT: usize = 32 * PAGE;
const MAX_ARGUMENTS: usize = 6 << 20;

#[derive(Clone)]
pub struct Caller {
    listener: &'static Listener,
    pub call: Notification,
    /// By address, since arguments mostly lie side by side.
    pages: RefCell<BTreeMap<u64, Vec<u8>>>,
}

/// The path of an open file, as its own mount namespace names it.
pub fn path_of(fd: &OwnedFd) -> Result<PathBuf> {
    fs::read_link(agent_shim_sys::fd_path(fd)).map_err(errno)
}

impl Caller {
    pub fn new(listener: &'static Listener, call: Notification) -> Self {
        Self { listener, call, pages: RefCell::default() }
    }

    /// Call it after looking and before acting: until then the pid could have been another process's.
    pub fn confirm(&self) -> Result<()> {
        if self.listener.is_waiting(&self.call) { Ok(()) } else { Err(Errno::SRCH) }
    }

    pub fn answer(&self, answer: Answer) {
        self.listener.answer(&self.call, answer);
    }

    pub fn hand_over(&self, file: BorrowedFd, number: RawFd) -> std::io::Result<()> {
        self.listener.hand_over(&self.call, file, number)
    }

    pub fn role(&self) -> Result<Role> {
        Role::of(self.call.thread).map_err(errno)
    }

    pub fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.call.thread.as_raw_pid()).into()
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = read_memory(self.call.thread, address, &mut bytes).map_err(errno)?;
        if read == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// Reads items of `width` bytes up to one that is all zero.
    fn terminated(&self, mut address: u64, width: usize, limit: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut searched) = (Vec::new(), 0);
        let mut pages = self.pages.borrow_mut();
        while bytes.len() <= limit {
            let offset = address as usize % PAGE;
            if pages.len() == MAX_PAGES {
                pages.clear();
            }
            let page = match pages.entry(address - offset as u64) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.bytes(address - offset as u64, PAGE)?),
            };
            let end = PAGE.min(offset + 256);
            bytes.extend_from_slice(&page[offset..end]);
            if let Some(item) =
                bytes[searched..].chunks_exact(width).position(|item| item.iter().all(|&byte| byte == 0))
            {
                bytes.truncate(searched + item * width);
                return Ok(bytes);
            }
            searched = bytes.len() - bytes.len() % width;
            address = address.checked_add((end - offset) as u64).ok_or(Errno::FAULT)?;
        }
        Err(Errno::TOOBIG)
    }

    pub fn text(&self, address: u64) -> Result<Vec<u8>> {
        self.terminated(address, 1, MAX_TEXT)
    }

    /// A list such as argv.
    pub fn texts(&self, address: u64) -> Result<Vec<String>> {
        let pointers = if address == 0 { Vec::new() } else { self.terminated(address, 8, MAX_ARGUMENTS)? };
        let mut room = MAX_ARGUMENTS;
        let read = |pointer: &[u8; 8]| {
            let text = self.text(u64::from_ne_bytes(*pointer))?;
            room = room.checked_sub(text.len()).ok_or(Errno::TOOBIG)?;
            Ok(String::from_utf8_lossy(&text).into_owned())
        };
        pointers.as_chunks().0.iter().map(read).collect()
    }

    /// The environment of an exec.
    pub fn variables(&self) -> Result<Vec<String>> {
        self.texts(self.call.args[if self.call.syscall == libc::SYS_execve { 2 } else { 3 }])
    }

    /// The caller's own open file, not a new opening of it.
    pub fn descriptor(&self, number: u64) -> Result<OwnedFd> {
        pidfd_getfd(self.pidfd()?, number as i32, PidfdGetfdFlags::empty())
    }

    pub fn stderr(&self) -> Result<OwnedFd> {
        self.output(2)
    }

    pub fn output(&self, number: RawFd) -> Result<OwnedFd> {
        output_of(self.call.thread, self.pidfd()?.as_fd(), number).map_err(errno)
    }

    /// Ends the call as one that has opened `file`. Returns its number in the caller.
    pub fn answer_with(&self, file: BorrowedFd, close_on_exec: bool) -> Result<RawFd> {
        self.listener.answer_with(&self.call, file, close_on_exec).map_err(errno)
    }

    fn pidfd(&self) -> Result<OwnedFd> {
        // Before Linux 6.9 only a process's first thread has a pidfd.
        let process = pidfd_open(self.call.thread, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD))
            .or_else(|_| pidfd_open(self.call.thread, PidfdFlags::empty()))
            .or_else(|_| pidfd_open(self.relative("Tgid:")?, PidfdFlags::empty()))?;
        self.confirm().map(|()| process)
    }

    /// How to end a call that waits, if a signal is due. The kernel holds those back once the watcher has the call.
    pub fn interruption(&self) -> Option<Answer> {
        let status = fs::read(self.proc("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |key, radix| {
            u64::from_str_radix(status.lines().find_map(|it| it.strip_prefix(key))?.trim(), radix).ok()
        };
        let is_due = |key| Some(field(key, 16)? & !field("SigBlk:", 16)? != 0);
        let is_leader = field("Tgid:", 10) == field("Pid:", 10);
        match (is_due("SigPnd:")?, is_due("ShdPnd:")?, field("Threads:", 10)?) {
            (true, ..) | (_, true, 1) => Some(Answer::Interrupted),
            // A process's signal goes to its first thread, but another may yet take it.
            (_, true, _) if is_leader && field("SigCgt:", 16)? & field("ShdPnd:", 16)? != 0 => {
                Some(Answer::Fail(Errno::INTR))
            }
            _ => None,
        }
    }

    /// Whether it is a child of the agent's that still runs the agent's program, as Codex's starter of commands does.
    pub fn is_agents_starter(&self) -> bool {
        let program = |pid: Pid| fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid())).ok();
        self.relative("PPid:").is_ok_and(|parent| {
            Role::of(parent).is_ok_and(|role| role == Role::Agent)
                && program(parent) == program(self.call.thread)
        })
    }

    fn relative(&self, key: &str) -> Result<Pid> {
        let status = fs::read(self.proc("status")).map_err(errno)?;
        let status = String::from_utf8_lossy(&status);
        status
            .lines()
            .find_map(|line| Pid::from_raw(line.strip_prefix(key)?.trim().parse().ok()?))
            .ok_or(Errno::SRCH)
    }

    /// The absolute path that the caller means, given the folder descriptor of an `…at` call.
    pub fn absolute(&self, dir: i32, path: &Path) -> Result<PathBuf> {
        let link = |entry: &Path| fs::read_link(self.proc("").join(entry)).map_err(errno);
        let mut parts =
            path.strip_prefix("/proc/self").or(path.strip_prefix("/dev")).unwrap_or(Path::new("")).iter();
        let own = |first: &str| first == "exe" || first == "cwd";
        Ok(match parts.next().and_then(|first| first.to_str()) {
            Some("fd") => {
                link(&Path::new("fd").join(parts.next().ok_or(Errno::NOENT)?))?.iter().chain(parts).collect()
            }
            Some(first) if own(first) => link(Path::new(first))?.iter().chain(parts).collect(),
            _ if path.is_absolute() => path.to_owned(),
            _ if dir == libc::AT_FDCWD => link(Path::new("cwd"))?.join(path),
            _ => link(&Path::new("fd").join(dir.to_string()))?.iter().chain(path).collect(),
        })
    }

    /// A handle on what an absolute path names in the caller's mount namespace. It gives no access.
    pub fn resolve(&self, path: &Path) -> Result<OwnedFd> {
        let root = open(self.proc("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        open_within(&root, path, OFlags::empty())
    }
}

/// A handle on what `path` names for a process that has this root.
pub fn open_within(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let (flags, resolve) =
        (flags | OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    // The kernel asks for another try whenever a rename anywhere races with a `..`.
    let mut attempts = (0..16).map(|_| openat2(root, path, flags, Mode::empty(), resolve));
    attempts.find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}
