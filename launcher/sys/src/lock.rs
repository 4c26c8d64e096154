//! Locks on single bytes of a file, and leases. The kernel drops them when their last descriptor closes.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::checked;

/// Whether any process has this file open for writing. Only its owner can find out. `file` must be open for reading.
pub fn has_writer(file: File) -> bool {
    // It comes if a writer turns up before the lease has gone with `file`.
    crate::signal::set_ignored(libc::SIGIO, true);
    // SAFETY: the descriptor is open, and this command takes an integer.
    let lease = checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) });
    let is_remote = || rustix::fs::fstatfs(&file).is_ok_and(|it| REMOTE.contains(&(it.f_type as u32)));
    lease.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) && !is_remote()
}

/// NFS and SMB, which refuse a lease in the same way whenever the server has granted none.
const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// The others that several machines can mount: FUSE, 9P, Ceph, AFS twice, Lustre, GPFS, BeeGFS, GFS2 and OCFS2.
const CLUSTERED: [u32; 10] = [
    0x6573_5546,
    0x0102_1997,
    0x00c3_6400,
    0x5346_414f,
    0x6b41_4653,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x0116_1970,
    0x7461_636f,
];

/// Whether other machines may use this folder at the same time.
pub fn is_shared(dir: &Path) -> bool {
    rustix::fs::statfs(dir)
        .is_ok_and(|it| REMOTE.iter().chain(&CLUSTERED).any(|&kind| kind == it.f_type as u32))
}

pub struct ByteLocks(File);

impl ByteLocks {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    pub fn try_take(&self, byte: u64) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub fn take(&self, byte: u64) -> io::Result<()> {
        self.control(libc::F_OFD_SETLKW, libc::F_WRLCK, byte).map(drop)
    }

    pub fn release(&self, byte: u64) -> io::Result<()> {
        self.control(libc::F_OFD_SETLK, libc::F_UNLCK, byte).map(drop)
    }

    /// Whether someone else holds it.
    pub fn is_held(&self, byte: u64) -> io::Result<bool> {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK, byte).map(|kind| kind != libc::F_UNLCK)
    }

    fn control(&self, command: i32, kind: i32, byte: u64) -> io::Result<i32> {
        let mut lock =
            libc::flock { l_type: kind as i16, l_whence: 0, l_start: byte as i64, l_len: 1, l_pid: 0 };
        // SAFETY: these commands take a pointer to a `flock`, which outlives the call.
        checked(unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) })?;
        Ok(lock.l_type.into())
    }
}

/// Whether no process has this file of ours open for writing. It must be open for reading alone.
pub fn has_no_writer(file: &std::fs::File) -> bool {
    const F_SETSIG: i32 = 10;
    // SAFETY: these requests take a number and touch no memory.
    let set = |request, value: i32| unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), request, value) == 0
    };
    // A writer that came meanwhile would raise SIGIO, which kills.
    set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_RDLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}
