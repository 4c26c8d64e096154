//! Makes one system call that a shell cannot, for the wall tests. Exits 0 if the kernel allowed it.

#![allow(unsafe_code)]

use std::ffi::c_long;
use std::fs::File;
use std::io::{Error, Read, Result, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use rustix::fs::{Mode, OFlags, XattrFlags};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["truncate", path] => {
            let path = std::ffi::CString::new(path)?;
            // SAFETY: `path` ends in NUL and outlives the call.
            checked(unsafe { libc::truncate(path.as_ptr(), 0) }.into())
        }
        ["truncate-on-reading", path] => {
            Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::TRUNC, Mode::empty()).map(drop)?)
        }
        ["set-attribute", path] => Ok(rustix::fs::setxattr(path, "user.test", b"1", XattrFlags::empty())?),
        ["rename", from, to] => std::fs::rename(from, to),
        ["connect", name] => UnixStream::connect_addr(&address(name)?).map(drop),
        ["send", name] => UnixDatagram::unbound()?.send_to_addr(b"!", &address(name)?).map(drop),
        ["talk-to-self", name] => talk_to_self(&address(name)?),
        ["start-thread"] => {
            std::thread::Builder::new().spawn(|| ())?.join().map_err(|_| Error::other("died"))
        }
        ["type-into-terminal"] => {
            // SAFETY: TIOCSTI reads one byte from the pointer.
            checked(unsafe { libc::ioctl(0, libc::TIOCSTI, c" ".as_ptr()) }.into())
        }
        ["open-terminal", path] => {
            let terminal = rustix::fs::open(path, OFlags::RDONLY | OFlags::NOCTTY, Mode::empty())?;
            File::from(terminal).metadata().map(drop)
        }
        ["io_uring"] => {
            let mut parameters = [0u64; 15];
            // SAFETY: `parameters` has the size of `struct io_uring_params`.
            checked(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) })
        }
        ["clone3"] => reaches_kernel(libc::SYS_clone3, libc::EINVAL),
        ["mount_setattr"] => reaches_kernel(libc::SYS_mount_setattr, libc::EINVAL),
        ["bpf"] => reaches_kernel(libc::SYS_bpf, libc::EINVAL),
        #[cfg(target_arch = "x86_64")]
        ["32-bit-call"] => {
            const GETPID: i32 = 20;
            let mut result = GETPID;
            // SAFETY: getpid touches no memory, and the registers that the entry may clear are listed.
            unsafe {
                std::arch::asm!("int 0x80", inout("eax") result, out("r8") _, out("r9") _, out("r10") _, out("r11") _)
            };
            if result > 0 { Ok(()) } else { Err(Error::from_raw_os_error(-result)) }
        }
        _ => panic!("no such attempt: {args:?}"),
    }
}

/// `@name` is abstract; anything else is a path.
fn address(name: &str) -> Result<SocketAddr> {
    name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name)
}

fn talk_to_self(address: &SocketAddr) -> Result<()> {
    let listener = UnixListener::bind_addr(address)?;
    UnixStream::connect_addr(address)?.write_all(b"!")?;
    listener.accept()?.0.read_exact(&mut [0])
}

/// Makes `call` with empty arguments, which the kernel answers with `complaint` if no filter is in the way.
fn reaches_kernel(call: c_long, complaint: i32) -> Result<()> {
    // SAFETY: with null pointers and zero sizes the call reads nothing and fails.
    match checked(unsafe { libc::syscall(call, 0usize, 0usize, 0usize, 0usize, 0usize) }) {
        Err(error) if error.raw_os_error() == Some(complaint) => Ok(()),
        other => other,
    }
}

fn checked(result: c_long) -> Result<()> {
    if result < 0 { Err(Error::last_os_error()) } else { Ok(()) }
}
