//! A seccomp filter that refuses what a host lacks.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter};

use super::{Host, Landlock, Namespaces};

const ANY_NAMESPACE: i32 = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWNET;

/// Empty if the host lacks nothing.
pub fn for_host(host: &Host) -> Vec<sock_filter> {
    let mut filter = match host.namespaces {
        Namespaces::Native => Vec::new(),
        Namespaces::NoUser => refuse_namespaces(libc::CLONE_NEWUSER),
        Namespaces::Denied => refuse_namespaces(ANY_NAMESPACE),
        Namespaces::Docker => {
            let mounts = [libc::SYS_mount, libc::SYS_umount2, libc::SYS_open_tree, libc::SYS_setns];
            let others = [libc::SYS_pidfd_getfd, libc::SYS_kcmp, libc::SYS_process_madvise, libc::SYS_keyctl];
            let refused = mounts.into_iter().chain(others).flat_map(|call| refuse(call, libc::EPERM));
            refuse_namespaces(ANY_NAMESPACE).into_iter().chain(refused).collect()
        }
        Namespaces::Powerless => {
            [libc::SYS_mount, libc::SYS_mount_setattr, libc::SYS_move_mount, libc::SYS_fsopen]
                .map(|call| refuse(call, libc::EPERM))
                .concat()
        }
    };
    if host.landlock == Landlock::Missing {
        filter.extend(refuse(libc::SYS_landlock_create_ruleset, libc::ENOSYS));
    }
    if !filter.is_empty() {
        filter.push(answer(libc::SECCOMP_RET_ALLOW));
    }
    filter
}

pub fn install(filter: &[sock_filter]) -> io::Result<()> {
    if filter.is_empty() {
        return Ok(());
    }
    if !rustix::process::getuid().is_root() {
        rustix::thread::set_no_new_privs(true)?;
    }
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: `program` points to `len` instructions, which the kernel only reads.
    match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `test` as if inside another sandbox, which holds the one listener that a process tree can have.
pub fn under_another_listener(test: impl FnOnce() + Send) {
    let filtered = || {
        rustix::thread::set_no_new_privs(true).unwrap();
        let mut filter = [answer(libc::SECCOMP_RET_ALLOW)];
        let program = libc::sock_fprog { len: 1, filter: filter.as_mut_ptr() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // SAFETY: `program` points to its one instruction. The filter binds this thread alone, and its listener stays open.
        assert!(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } > 0);
        test();
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap());
}

fn refuse_namespaces(flags: i32) -> Vec<sock_filter> {
    // A filter cannot see clone3's flags; libc falls back to clone.
    let mut filter = refuse(libc::SYS_clone3, libc::ENOSYS).to_vec();
    for call in [libc::SYS_unshare, libc::SYS_clone] {
        filter.extend([
            load(offset_of!(seccomp_data, nr)),
            skip_unless(BPF_JEQ, call as u32, 3),
            load(offset_of!(seccomp_data, args)),
            skip_unless(BPF_JSET, flags as u32, 1),
            answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        ]);
    }
    filter
}

fn refuse(call: c_long, errno: i32) -> [sock_filter; 3] {
    [
        load(offset_of!(seccomp_data, nr)),
        skip_unless(BPF_JEQ, call as u32, 1),
        answer(libc::SECCOMP_RET_ERRNO | errno as u32),
    ]
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn skip_unless(test: u32, value: u32, instructions: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: 0, jf: instructions, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
