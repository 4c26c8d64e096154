//! Reading the kernel's structures.

use core::mem::MaybeUninit;

use agent_shim_probe_ebpf::{CAST, Field};
use aya_ebpf::Global;
use aya_ebpf::helpers::generated;
use bytemuck::Pod;

#[unsafe(no_mangle)]
static OFFSETS: [Global<u32>; Field::COUNT] = [const { Global::new(0) }; Field::COUNT];

/// Whether the verifier lets any address be read with a plain load, which takes a tenth of a helper's time.
#[unsafe(no_mangle)]
static LOADS_DIRECTLY: Global<u8> = Global::new(0);

#[inline(always)]
fn loads_directly() -> bool {
    LOADS_DIRECTLY.load() != 0
}

#[inline(always)]
fn offset(field: Field) -> u64 {
    OFFSETS[field as usize].load().into()
}

/// An address in the kernel. Reading from a bad one gives zeros.
#[derive(Clone, Copy, PartialEq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn task() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { generated::bpf_get_current_task() })
    }

    /// The registers with which the current task entered the kernel.
    #[inline(always)]
    pub fn registers() -> Self {
        // SAFETY: the second helper is given the typed pointer that it requires.
        Self(unsafe { generated::bpf_task_pt_regs(generated::bpf_get_current_task_btf()) } as u64)
    }

    #[inline(always)]
    pub fn read_at<T: Pod>(self, offset: u64) -> T {
        if loads_directly() {
            // SAFETY: `CAST` stands for a function of this type. The kernel turns a load through its result
            // into one that gives zero if it faults, and any bits are a valid `T`.
            return unsafe {
                let cast = core::mem::transmute::<usize, extern "C" fn(u64, u32) -> *const T>(CAST as usize);
                cast(self.0 + offset, 0).read_volatile()
            };
        }
        let mut value = MaybeUninit::<T>::uninit();
        let source = (self.0 + offset) as *const _;
        // SAFETY: the helper fills all of `value`, with zeros if it fails, and any bits are a valid `T`.
        unsafe {
            generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        self.read_at(offset(field))
    }

    /// What a pointer member points to.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }

    /// A member that is embedded in this structure.
    #[inline(always)]
    pub fn member(self, field: Field) -> Self {
        Self(self.0 + offset(field))
    }

    /// The structure in which this is the given member.
    #[inline(always)]
    pub fn container(self, field: Field) -> Self {
        Self(self.0 - offset(field))
    }

    /// The `struct file` of this task's program.
    #[inline(always)]
    pub fn program(self) -> Self {
        self.follow(Field::TaskMm).follow(Field::MmProgram)
    }

    /// The `struct file` behind one of this task's descriptors.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Self {
        let table = self.follow(Field::TaskFiles).follow(Field::FilesTable);
        // A call that seccomp answered was never checked, and may name any number.
        if descriptor >= table.read::<u32>(Field::TableSize) {
            return Self(0);
        }
        Self(table.follow(Field::TableFiles).read_at(u64::from(descriptor) * 8))
    }
}

/// Room for the start of a structure.
pub type Room = [u64; 16];

/// A structure whose start was read in one go, where each read is a call to the kernel.
pub struct Head<'r> {
    address: Address,
    start: &'r Room,
    size: u64,
}

impl<'r> Head<'r> {
    #[inline(always)]
    pub fn of<const SIZE: usize>(address: Address, room: &'r mut Room) -> Self {
        const { assert!(SIZE <= size_of::<Room>()) };
        if !loads_directly() {
            // SAFETY: the helper writes `SIZE` bytes, zeros if it fails.
            unsafe {
                generated::bpf_probe_read_kernel(room.as_mut_ptr().cast(), SIZE as u32, address.0 as *const _)
            };
        }
        Self { address, start: room, size: SIZE as u64 }
    }

    /// The verifier knows the offsets, and drops the branch that is not taken.
    #[inline(always)]
    pub fn read_at<T: Pod>(&self, offset: u64) -> T {
        if loads_directly() || offset > self.size - size_of::<T>() as u64 {
            return self.address.read_at(offset);
        }
        // SAFETY: it lies within what was read, and the kernel aligns its members.
        unsafe { self.start.as_ptr().byte_add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn read<T: Pod>(&self, field: Field) -> T {
        self.read_at(offset(field))
    }

    #[inline(always)]
    pub fn follow(&self, field: Field) -> Address {
        Address(self.read(field))
    }

    /// What a pointer within an embedded structure points to.
    #[inline(always)]
    pub fn follow_within(&self, outer: Field, field: Field) -> Address {
        Address(self.read_at(offset(outer) + offset(field)))
    }
}

/// Adds one to a counter in a map. The target has no `fetch_add`.
#[inline(always)]
pub fn count_one(counter: *mut u64) {
    // SAFETY: the verifier refuses the program unless `counter` is an aligned word in a map.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) 1u64) };
}
