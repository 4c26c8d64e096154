//! What the eBPF programs and the service that loads them agree on.
#![no_std]

mod field;

use bytemuck::{Pod, Zeroable};
pub use field::Field;

/// Syscall numbers below this can be traced.
pub const SYSCALLS: u32 = 1024;
/// The most sessions that can be live at once.
pub const MAX_SESSIONS: u32 = 8192;
/// How much of a command line is kept.
pub const MAX_ARGUMENTS: usize = 8192;
/// How many names of a hard-linked program are reported.
pub const MAX_ALIASES: usize = 4;

/// The number of a helper that no kernel has. The service turns each call of it into one of `bpf_rdonly_cast`.
pub const CAST: u32 = 0x7ca5_7ca5;

/// A live session, keyed by the id of its cgroup.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Session {
    /// Records that found the ring full.
    pub lost: u64,
    /// The dentry where paths end: the root at the first record, so that `chroot` disguises nothing.
    pub root: u64,
    pub uid: u64,
    /// If its last record was of a new file: the addresses of that `struct file` and of the program's.
    pub created: [u64; 2],
}

/// Where a syscall keeps an argument: an offset into `pt_regs`, or one of the constants.
pub type Register = u16;
/// The syscall has no such argument.
pub const ABSENT: Register = u16::MAX;
/// The syscall has no folder argument, and starts from the current folder.
pub const CURRENT_FOLDER: Register = u16::MAX - 1;

/// A file as a syscall names it: a descriptor, a path, or a path relative to a descriptor.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Operand {
    pub descriptor: Register,
    pub name: Register,
}

/// How to read one syscall. The service supplies these, so the programs know no architecture.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Call {
    pub first: Operand,
    pub second: Operand,
    /// A length, a mode, or the like.
    pub value: Register,
    pub flags: Register,
    /// One of the constants below.
    pub returns: u16,
}

impl Call {
    pub const STATUS: u16 = 0;
    /// An open whose `flags` register holds the flags.
    pub const DESCRIPTOR: u16 = 1;
    /// An open whose `flags` register points to the flags.
    pub const DESCRIPTOR_BY_HOW: u16 = 2;
    /// The status of a change to a file's mode, owner, times or attributes.
    pub const METADATA: u16 = 3;
}

/// The start of the record of a syscall. Four parts follow: a base and a name for each operand.
///
/// A base is a path taken from the kernel's dentries, written from the leaf up with a NUL after each
/// component. A name is the string that the caller passed, with its NUL.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub cgroup: u64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The address of the program's `struct file`, which forks share and each exec reports.
    pub program: u64,
    pub value: u64,
    /// The modification time of a file that was reached through a descriptor, in nanoseconds.
    pub modified: i64,
    pub pid: u32,
    pub flags: u32,
    /// The syscall's number, or [`Header::EXEC`].
    pub call: u16,
    pub errno: u16,
    pub marks: u32,
    /// Where each part ends, counted from the end of this header.
    pub ends: [u16; 4],
}

impl Header {
    /// An [`Exec`] follows the header, and is counted in the first part.
    pub const EXEC: u16 = u16::MAX;

    /// A path was too long or could not be read.
    pub const CUT: u32 = 1;
    /// The file was made by the open that gave its descriptor.
    pub const CREATED: u32 = 1 << 1;
    /// The file was reached through a descriptor, so `modified` is set.
    pub const OPENED: u32 = 1 << 2;
    /// That descriptor is still at the start of the file.
    pub const AT_START: u32 = 1 << 3;
    /// The process is its session's user's and can gain no privilege.
    pub const OWNED: u32 = 1 << 4;
    pub const FILTERED: u32 = 1 << 5;
    /// The program interprets the script that the exec named.
    pub const SCRIPT: u32 = 1 << 6;
    /// An open for reading that failed, or that met a file with a mount of its own, as a seal's cover has.
    pub const READ: u32 = 1 << 7;
}

/// What the record of an exec adds. Its four parts are this struct, then the bases of the program and of
/// the current folder, then the name given to `execve`. Aliases and arguments come after them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exec {
    /// Nanoseconds from boot to the fork.
    pub started: u64,
    /// The size of the program's file.
    pub size: u64,
    pub uid: u32,
    /// A bit for each word of the credentials' LSM data that is not zero. One is the Landlock domain.
    pub security: u32,
    /// Where the base of each name of a hard-linked program ends. The arguments fill the rest.
    pub alias_ends: [u16; MAX_ALIASES],
    /// Nearest first. A pid of 0 ends the chain.
    pub ancestors: [Ancestor; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ancestor {
    pub started: u64,
    pub pid: u32,
    /// The file name of its program, ended by a NUL.
    pub name: [u8; 36],
}
