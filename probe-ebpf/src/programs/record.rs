//! Building a record. `bpf_d_path` is not allowed on tracepoints, so paths are walked by hand.

use core::ffi::c_void;
use core::ptr;

use agent_shim_probe_ebpf::{Field, Header, MAX_ARGUMENTS};
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};

use crate::Member;
use crate::kernel::{Address, Head, Room};

/// No part starts past this. A power of two, so that a mask proves it to the verifier.
const LAST_START: usize = 16384;
const NAME_MAX: u32 = 256;
pub const PATH_MAX: u32 = 4096;

/// One for each program: the kernel may preempt one with the other, but never with itself.
#[map]
static RECORDS: PerCpuArray<Record> = PerCpuArray::with_max_entries(2, 0);

/// A name that its dentry holds within itself, with its NUL.
type ShortName = [u64; 4];

pub enum Program {
    Syscall,
    Exec,
}

#[repr(C)]
pub struct Record {
    /// The dentry where paths end.
    pub root: u64,
    /// The `struct file` of the file that the call made, or 0.
    pub created: u64,
    length: usize,
    pub room: Room,
    pub header: Header,
    pub body: [u8; LAST_START + MAX_ARGUMENTS],
}

impl Record {
    #[inline(always)]
    pub fn begin(program: Program, member: Option<&Member>) -> Option<&'static mut Self> {
        // SAFETY: the slot is this program's on this CPU, and any bits are a valid `Record`.
        let record = unsafe { &mut *RECORDS.get_ptr_mut(program as u32)? };
        let task = Address::task();
        (record.length, record.created) = (0, 0);
        record.root = match member {
            Some(member) if member.session.root != 0 => member.session.root,
            _ => task.follow(Field::TaskFs).member(Field::FsRoot).read(Field::PathDentry),
        };
        let header = &mut record.header;
        // SAFETY: the helpers take no arguments.
        unsafe {
            header.cgroup = generated::bpf_get_current_cgroup_id();
            header.time = generated::bpf_ktime_get_ns();
        }
        header.program = task.program().0;
        header.pid = (bpf_get_current_pid_tgid() >> 32) as u32;
        header.marks = 0;
        Some(record)
    }

    #[inline(always)]
    pub fn length(&self) -> u16 {
        self.length as u16
    }

    /// Volatile, or the compiler drops the mask that the verifier needs.
    #[inline(always)]
    fn tail(&mut self) -> *mut c_void {
        // SAFETY: `length` is a live field, and the mask keeps the offset inside `body`.
        unsafe { self.body.as_mut_ptr().add(ptr::read_volatile(&self.length) & (LAST_START - 1)).cast() }
    }

    /// Takes in what a helper says that it wrote at the tail.
    #[inline(always)]
    pub fn advance(&mut self, written: i64) -> bool {
        let length = self.length.wrapping_add(written as usize);
        let fits = written > 0 && length < LAST_START;
        if fits {
            self.length = length;
        } else {
            self.header.marks |= Header::CUT;
        }
        fits
    }

    #[inline(always)]
    pub fn push_user_string(&mut self, string: u64) {
        // SAFETY: `PATH_MAX` bytes fit behind any tail.
        let written =
            unsafe { generated::bpf_probe_read_user_str(self.tail(), PATH_MAX, string as *const _) };
        self.advance(written);
    }

    #[inline(always)]
    pub fn push_kernel_string(&mut self, string: Address, limit: u32) -> bool {
        // SAFETY: the verifier refuses a limit that does not fit behind the tail.
        let written =
            unsafe { generated::bpf_probe_read_kernel_str(self.tail(), limit, string.0 as *const _) };
        self.advance(written)
    }

    #[inline(always)]
    fn push_short_name(&mut self, name: ShortName, length: u32) -> bool {
        let tail = self.tail().cast::<u64>();
        for (index, word) in name.into_iter().enumerate() {
            // SAFETY: a short name fits behind any tail. In Rust an unaligned store would go byte by byte.
            unsafe {
                core::arch::asm!("*(u64 *)({0} + 0) = {1}", in(reg) tail.wrapping_add(index), in(reg) word)
            };
        }
        self.advance(i64::from(length) + 1)
    }

    /// Nothing can be pushed after this.
    #[inline(always)]
    pub fn push_arguments(&mut self, start: u64, end: u64) {
        let size = ((end - start) as usize).min(MAX_ARGUMENTS - 1);
        // SAFETY: `size` is a live variable, and the mask makes it fit behind any tail.
        let failed = unsafe {
            let size = ptr::read_volatile(&size) & (MAX_ARGUMENTS - 1);
            generated::bpf_probe_read_user(self.tail(), size as u32, start as *const _) != 0
        };
        if !failed {
            self.length += size;
        }
    }

    /// Pushes the base of a `struct path`.
    #[inline(always)]
    pub fn push_path(&mut self, path: Address) {
        self.push_base(path.follow(Field::PathMount), path.follow(Field::PathDentry));
    }

    #[inline(never)]
    pub fn push_base(&mut self, vfsmount: Address, dentry: Address) {
        let mount = vfsmount.container(Field::MountVfs);
        let mut walk = Walk { record: self, dentry, mount, mount_root: mount.follow(Field::MountRoot) };
        // Each step up a folder takes two bytes or more, so `advance` stops the walk before this does.
        let steps = LAST_START as u32;
        // SAFETY: `step` has the signature that the helper calls, and `walk` outlives the loop.
        let taken = unsafe { generated::bpf_loop(steps, step as *mut c_void, (&raw mut walk).cast(), 0) };
        if taken as u32 >= steps {
            self.header.marks |= Header::CUT;
        }
    }

    /// Says whether the ring had room.
    #[inline(always)]
    pub fn send(&self, ring: &RingBuf) -> bool {
        // SAFETY: `length` is a live field.
        let length = unsafe { ptr::read_volatile(&self.length) }.min(self.body.len());
        // SAFETY: `body` follows `header` with no padding, and `length` is within it.
        let bytes = unsafe {
            let header = ptr::from_ref(self).cast::<u8>().add(core::mem::offset_of!(Self, header));
            core::slice::from_raw_parts(header, size_of::<Header>() + length)
        };
        // With no flags the kernel wakes the reader only if it has caught up, so once for each batch.
        ring.output::<[u8]>(bytes, 0).is_ok()
    }
}

struct Walk<'a> {
    record: &'a mut Record,
    dentry: Address,
    mount: Address,
    mount_root: Address,
}

/// Goes up one folder or one mount. Returns 1 to stop.
extern "C" fn step(_index: u64, walk: &mut Walk) -> i64 {
    if walk.dentry.0 == walk.record.root {
        return 1;
    }
    if walk.dentry == walk.mount_root {
        let mount = Head::of::<32>(walk.mount, &mut walk.record.room);
        let parent = mount.follow(Field::MountParent);
        if parent == walk.mount {
            return 1;
        }
        walk.dentry = mount.follow(Field::MountPoint);
        walk.mount = parent;
        walk.mount_root = parent.follow(Field::MountRoot);
        return 0;
    }
    let dentry = Head::of::<88>(walk.dentry, &mut walk.record.room);
    let (parent, name) = (dentry.follow(Field::DentryParent), dentry.follow(Field::DentryName));
    let length: u32 = dentry.read(Field::DentryNameLength);
    if parent == walk.dentry {
        return 1;
    }
    let pushed =
        if name == walk.dentry.member(Field::DentryShortName) && (length as usize) < size_of::<ShortName>() {
            let name = dentry.read(Field::DentryShortName);
            walk.record.push_short_name(name, length)
        } else {
            walk.record.push_kernel_string(name, NAME_MAX)
        };
    walk.dentry = parent;
    (!pushed).into()
}
