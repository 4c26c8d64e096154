//! The seccomp filter: what Landlock does not see, and the calls that go to the watcher.

use std::os::fd::OwnedFd;

use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::process::may_pass_on_input_file;
use agent_shim_sys::seccomp;
use agent_shim_sys::seccomp::{ASK_IF_WALLED, WALLED};
use anyhow::{Result, ensure};
use libc::sock_filter;

#[cfg(target_arch = "x86_64")]
const NATIVE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const NATIVE: u32 = 0xC000_00B7;
/// Calls of the x32 ABI have this bit.
const FOREIGN_CALLS: u32 = 0x4000_0000;
const SYS_OPEN_TREE_ATTR: i64 = 467;
const SOCKET_KIND: u32 = 0xf;

/// A test on the low or high half of an argument.
#[derive(Clone, Copy)]
struct Test {
    offset: u32,
    mask: u32,
    value: u32,
    equal: bool,
}

const fn masked(argument: u32, mask: u32, value: i32) -> Test {
    Test { offset: 16 + 8 * argument, mask, value: value as u32, equal: true }
}

const fn is(argument: u32, value: i32) -> Test {
    masked(argument, u32::MAX, value)
}

const fn not(test: Test) -> Test {
    Test { equal: false, ..test }
}

const fn high(test: Test) -> Test {
    Test { offset: test.offset + 4, ..test }
}

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// The call returns 0 and does nothing.
const SKIP: u32 = fail(0);

/// What the listener is asked about, besides each exec.
#[derive(Debug, Clone, Copy)]
pub struct Calls {
    pub connections: bool,
    pub servers: bool,
    /// Also leaves the session no way to send a packet unasked.
    pub network: bool,
    /// The null signal, by which a program asks whether a process lives.
    pub liveness: bool,
}

/// Those of IPv4, IPv6 and `sockaddr_storage`. A filter sees the size of an address, and not its family.
const NETWORK_ADDRESS_SIZES: [usize; 3] = [16, 28, 128];

/// Whether a connection to this path goes to the watcher even if `connections` is off. A client may count the final NUL.
pub fn asks_about_socket(path: &std::path::Path) -> bool {
    [2, 3].iter().all(|more| !NETWORK_ADDRESS_SIZES.contains(&(path.as_os_str().len() + more)))
}

pub fn leave_only_files() -> std::io::Result<()> {
    use libc::*;
    let mut filter = Filter::new();
    filter.each(
        &[SYS_socket, SYS_socketpair, SYS_execve, SYS_execveat, SYS_io_uring_setup, SYS_truncate],
        fail(EPERM),
    );
    filter.each(&[SYS_kill, SYS_pidfd_open, SYS_fchmodat, SYS_fchmod, SYS_keyctl], fail(EPERM));
    #[cfg(target_arch = "x86_64")]
    filter.each(&[SYS_chmod], fail(EPERM));
    filter.when(SYS_ioctl, &[is(1, TIOCSTI as i32)], fail(EPERM));
    seccomp::install(&filter.finish())
}

pub fn install(kernel: &Kernel, calls: Calls) -> Result<Option<OwnedFd>> {
    match seccomp::install_with_listener(&program(kernel, calls, true)) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            ensure!(
                !calls.connections,
                "another sandbox holds the one seccomp listener, so connections cannot be checked; start outside it"
            );
            seccomp::install(&program(kernel, calls, false))?;
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

fn program(kernel: &Kernel, calls: Calls, listener: bool) -> Vec<sock_filter> {
    use libc::*;
    let mut filter = Filter::new();
    if listener {
        filter.each(&[SYS_execve, SYS_execveat], SECCOMP_RET_USER_NOTIF);
        // Those that set a handler for it, which could fail an exec.
        filter.when(SYS_rt_sigaction, &[is(0, SIGCHLD), not(is(1, 0))], SECCOMP_RET_USER_NOTIF);
    }
    if calls.connections {
        filter.each(&[SYS_connect, SYS_bind], SECCOMP_RET_USER_NOTIF);
        if agent_shim_sys::inject::CAN_RESTART_CALLS {
            filter.each(&[SYS_setitimer], SECCOMP_RET_USER_NOTIF);
        }
    }
    if listener && !calls.connections && kernel.can_take_descriptors {
        // Landlock is the wall here. The watcher is asked only so that a socket can be granted later.
        filter.when(
            SYS_connect,
            &NETWORK_ADDRESS_SIZES.map(|size| not(is(2, size as i32))),
            SECCOMP_RET_USER_NOTIF,
        );
    }
    if calls.servers {
        filter.each(&[SYS_listen], SECCOMP_RET_USER_NOTIF);
    }
    if listener && calls.liveness && kernel.landlock_stops_signals() {
        filter.when(SYS_kill, &[is(1, 0), masked(0, 1 << 31, 0)], SECCOMP_RET_USER_NOTIF);
    }
    if calls.network {
        leave_only_checked_tcp(&mut filter);
    }
    if !kernel.landlock_stops_sockets() {
        // A datagram names its receiver in memory that no filter can read.
        let kinds = [not(masked(1, SOCKET_KIND, SOCK_STREAM)), not(masked(1, SOCKET_KIND, SOCK_SEQPACKET))];
        for call in [SYS_socket, SYS_socketpair] {
            filter.when(call, &[is(0, AF_UNIX), kinds[0], kinds[1]], fail(EACCES));
        }
    }
    if calls.connections && !kernel.can_take_descriptors {
        // The watcher can reach only the sockets that it has made itself. This follows all that refuses one.
        filter.each(&[SYS_listen], SECCOMP_RET_USER_NOTIF);
        for family in [AF_UNIX, AF_INET, AF_INET6] {
            for kind in [SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET] {
                filter.when(
                    SYS_socket,
                    &[is(0, family), masked(1, SOCKET_KIND, kind)],
                    SECCOMP_RET_USER_NOTIF,
                );
            }
        }
    }
    // /dev/stdin leads to the caller's own mount of the file, which no seal makes read-only.
    if !kernel.landlock_stops_truncation() && (!kernel.has_seals() || may_pass_on_input_file()) {
        close_truncation(&mut filter);
    }
    if !kernel.has_seals() {
        // The watcher could not read such a process, and would have to refuse all that it starts.
        filter.when(SYS_prctl, &[is(0, PR_SET_DUMPABLE), is(1, 0)], SKIP);
    }
    filter.when(SYS_prctl, &[is(0, ASK_IF_WALLED as i32)], fail(WALLED.raw_os_error()));

    // Libraries take ENOSYS as a reason to use the older call.
    filter.each(&[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], fail(ENOSYS));
    filter.each(&[SYS_keyctl, SYS_add_key, SYS_request_key], fail(ENOSYS));
    filter.each(&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr, SYS_move_mount], fail(EPERM));
    filter.each(
        &[SYS_open_tree, SYS_OPEN_TREE_ATTR, SYS_fsopen, SYS_fspick, SYS_fsmount, SYS_setns, SYS_bpf],
        fail(EPERM),
    );
    for typing in [TIOCSTI, TIOCLINUX] {
        filter.when(SYS_ioctl, &[is(1, typing as i32)], fail(EPERM));
    }
    // Once the watcher has died, a survivor could otherwise answer its own calls.
    let new_listener = SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    filter.when(
        SYS_seccomp,
        &[is(0, SECCOMP_SET_MODE_FILTER as i32), not(masked(1, new_listener, 0))],
        fail(EBUSY),
    );
    // This limit is the mark of membership, and a limit on another process can end it as a signal would.
    filter.when(SYS_setrlimit, &[is(0, RLIMIT_LOCKS as i32)], SKIP);
    for sets_limit in [not(is(2, 0)), high(not(is(2, 0)))] {
        filter.when(SYS_prlimit64, &[sets_limit, not(is(0, 0))], fail(EPERM));
        filter.when(SYS_prlimit64, &[sets_limit, is(1, RLIMIT_LOCKS as i32)], SKIP);
    }
    filter.finish()
}

/// Refuses whatever could send a packet to an address that the watcher has not judged.
fn leave_only_checked_tcp(filter: &mut Filter) {
    use libc::*;
    let others = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| not(is(0, family)));
    filter.when(SYS_socket, &others, fail(EAFNOSUPPORT));
    filter.when(SYS_socketpair, &[not(is(0, AF_UNIX))], fail(EOPNOTSUPP));
    // Programs list the interfaces through this one.
    filter.when(SYS_socket, &[is(0, AF_NETLINK), not(is(2, NETLINK_ROUTE))], fail(EPROTONOSUPPORT));
    for family in [is(0, AF_INET), is(0, AF_INET6)] {
        // The watcher refuses it too and notes who asked, or makes one that cannot send.
        filter.when(SYS_socket, &[family, masked(1, SOCKET_KIND, SOCK_DGRAM)], SECCOMP_RET_USER_NOTIF);
        filter.when(SYS_socket, &[family, not(masked(1, SOCKET_KIND, SOCK_STREAM))], fail(EACCES));
        // As from a kernel without MPTCP or SCTP, so that programs go on to TCP.
        filter.when(SYS_socket, &[family, not(is(2, 0)), not(is(2, IPPROTO_TCP))], fail(EPROTONOSUPPORT));
    }
    // TCP Fast Open connects without `connect`.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        filter.when(call, &[not(masked(flags, MSG_FASTOPEN as u32, 0))], fail(EOPNOTSUPP));
    }
    // These put off the connection, send its packets by another hop or interface, or announce a multicast group.
    for (level, option) in [
        (IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
        (IPPROTO_IP, IP_OPTIONS),
        (IPPROTO_IPV6, IPV6_RTHDR),
        (IPPROTO_IPV6, IPV6_2292PKTOPTIONS),
        (SOL_SOCKET, SO_BINDTODEVICE),
        (SOL_SOCKET, SO_BINDTOIFINDEX),
        (IPPROTO_IP, IP_ADD_MEMBERSHIP),
        (IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP),
        (IPPROTO_IP, MCAST_JOIN_GROUP),
        (IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP),
        (IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP),
        (IPPROTO_IPV6, MCAST_JOIN_GROUP),
        (IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP),
    ] {
        filter.when(SYS_setsockopt, &[is(1, level), is(2, option)], fail(ENOPROTOOPT));
    }
}

/// Before ABI 3 a file could be truncated by path, or by an open that Landlock takes for a read.
fn close_truncation(filter: &mut Filter) {
    use libc::*;
    filter.each(&[SYS_truncate], fail(EACCES));
    filter.each(&[SYS_openat2], fail(ENOSYS));
    let opens = [
        (SYS_openat, 2),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, 1),
    ];
    for (call, flags) in opens {
        for mode in [O_RDONLY, O_ACCMODE] {
            filter.when(call, &[masked(flags, (O_ACCMODE | O_TRUNC) as u32, mode | O_TRUNC)], fail(EACCES));
        }
    }
}

/// Classic BPF. Between rules the accumulator holds the call's number.
struct Filter(Vec<sock_filter>);

impl Filter {
    fn new() -> Self {
        let mut filter = Self(Vec::new());
        filter.load(4);
        filter.jump(libc::BPF_JEQ, NATIVE, 1, 0);
        filter.give(fail(libc::ENOSYS));
        filter.load(0);
        filter.jump(libc::BPF_JGE, FOREIGN_CALLS, 0, 1);
        filter.give(fail(libc::ENOSYS));
        filter
    }

    fn each(&mut self, calls: &[i64], action: u32) {
        for (index, &call) in calls.iter().enumerate() {
            let later = calls.len() - 1 - index;
            self.jump(libc::BPF_JEQ, call as u32, later, usize::from(later == 0));
        }
        self.give(action);
    }

    fn when(&mut self, call: i64, tests: &[Test], action: u32) {
        self.jump(libc::BPF_JEQ, call as u32, 0, 3 * tests.len() + 2);
        for (index, test) in tests.iter().enumerate() {
            let past_action = 3 * (tests.len() - 1 - index) + 1;
            self.load(test.offset);
            self.push(libc::BPF_ALU | libc::BPF_AND, test.mask, 0, 0);
            let (if_equal, if_not) = if test.equal { (0, past_action) } else { (past_action, 0) };
            self.jump(libc::BPF_JEQ, test.value, if_equal, if_not);
        }
        self.give(action);
        self.load(0);
    }

    fn finish(mut self) -> Vec<sock_filter> {
        self.give(libc::SECCOMP_RET_ALLOW);
        self.0
    }

    fn load(&mut self, offset: u32) {
        self.push(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    }

    fn jump(&mut self, comparison: u32, value: u32, if_true: usize, if_false: usize) {
        self.push(libc::BPF_JMP | comparison, value, if_true as u8, if_false as u8);
    }

    fn give(&mut self, action: u32) {
        self.push(libc::BPF_RET, action, 0, 0);
    }

    fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        self.0.push(sock_filter { code: code as u16, jt, jf, k });
    }
}
