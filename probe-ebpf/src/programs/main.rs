//! The two eBPF programs. Both use tracepoints, which every supported kernel allows.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(unsafe_code)]

mod exec;
mod kernel;
mod record;
mod syscall;

use agent_shim_probe_ebpf::{Call, Field, Header, MAX_SESSIONS, SYSCALLS, Session};
use aya_ebpf::helpers::{bpf_get_current_cgroup_id, bpf_get_current_uid_gid};
use aya_ebpf::macros::{map, raw_tracepoint, tracepoint};
use aya_ebpf::maps::{Array, CgroupArray, HashMap, RingBuf};
use aya_ebpf::programs::{RawTracePointContext, TracePointContext};
use aya_log_ebpf::warn;

use crate::kernel::{Address, count_one};
use crate::record::Record;

#[map]
static SESSIONS: HashMap<u64, Session> = HashMap::with_max_entries(MAX_SESSIONS, 0);
/// How to read each traced syscall, by number.
#[map]
static CALLS: Array<Call> = Array::with_max_entries(SYSCALLS, 0);
/// The one subtree in which execs are seen.
#[map]
static WATCHED: CgroupArray = CgroupArray::with_max_entries(1, 0);
/// What sessions do.
#[map]
static WRITES: RingBuf = RingBuf::with_byte_size(8 << 20, 0);
/// Every exec. A ring of its own, so that a busy session cannot crowd out an alert.
#[map]
static EXECS: RingBuf = RingBuf::with_byte_size(2 << 20, 0);
#[map]
static LOST_EXECS: Array<u64> = Array::with_max_entries(1, 0);

/// Attached to the exit of each syscall that can change a file.
#[tracepoint]
fn syscall_ended(context: TracePointContext) {
    if let Some(session) = Member::current()
        && let Some(record) = syscall::describe(&context, &session)
    {
        session.send(record);
    }
}

/// Attached to `sched_process_exec`.
#[raw_tracepoint]
fn program_started(context: RawTracePointContext) {
    if WATCHED.current_task_under_cgroup(0) != Ok(true) {
        return;
    }
    let session = Member::current();
    let Some(record) = exec::describe(Address(context.arg(2)), session.as_ref()) else { return };
    if !record.send(&EXECS)
        && let Some(lost) = LOST_EXECS.get_ptr_mut(0)
    {
        count_one(lost);
        warn!(&context, "the ring of execs is full: pid {} went unchecked", record.header.pid);
    }
    if let Some(session) = session
        && record.header.marks & Header::OWNED != 0
    {
        session.send(record);
    }
}

/// The current process, as a member of a session.
struct Member {
    session: &'static mut Session,
}

impl Member {
    #[inline(always)]
    fn current() -> Option<Self> {
        // SAFETY: the helper takes no arguments.
        let cgroup = unsafe { bpf_get_current_cgroup_id() };
        // SAFETY: a map's value outlives the program's run, and any bits are a valid `Session`.
        Some(Self { session: unsafe { &mut *SESSIONS.get_ptr_mut(cgroup)? } })
    }

    /// A user may register any process of theirs, which may then run `sudo`. Only what cannot have gained
    /// privileges is theirs to see.
    #[inline(always)]
    fn is_owned(&self) -> bool {
        const NO_NEW_PRIVILEGES: u64 = 1;
        let flags: u64 = Address::task().read(Field::TaskAtomicFlags);
        let uid = u64::from(bpf_get_current_uid_gid() as u32);
        flags & NO_NEW_PRIVILEGES != 0 && (self.session.uid == uid || self.session.uid == 0)
    }

    /// Reads must never crowd out writes, whose loss is a gap.
    #[inline(always)]
    fn has_room_for_reads(&self) -> bool {
        const WAITING: u64 = 0;
        WRITES.query(WAITING) < 1 << 20
    }

    #[inline(always)]
    fn send(self, record: &Record) {
        if self.session.root == 0 {
            self.session.root = record.root;
        }
        if record.header.marks & Header::READ == 0 {
            self.session.created = [record.created, record.header.program];
        }
        if !record.send(&WRITES) {
            count_one(&raw mut self.session.lost);
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
