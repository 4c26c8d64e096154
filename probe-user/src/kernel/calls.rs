//! The syscalls that can change a file: where each keeps its arguments, and what it means.

use agent_shim_probe_ebpf::{ABSENT, CURRENT_FOLDER, Call, Header, Operand, Register};
use agent_shim_probe_protocol::Action;
use libc::c_long;

use self::Kind::*;
use self::Place::*;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Open,
    OpenHow,
    /// `creat`, which has no flags and always truncates.
    #[cfg(target_arch = "x86_64")]
    Creat,
    Mknod,
    Truncate,
    Rename,
    Link,
    Symlink,
    Unlink,
    Mkdir,
    #[cfg(target_arch = "x86_64")]
    Rmdir,
    Chmod,
    Times,
    Attributes,
    /// Attributes of a link itself.
    LinkAttributes,
}

/// Which arguments name a file, by position.
#[derive(Clone, Copy)]
enum Place {
    Nowhere,
    Descriptor(usize),
    Path(usize),
    /// A folder's descriptor, and a path in the next argument.
    At(usize),
    /// Text that is not looked up.
    Text(usize),
}

pub struct Syscall {
    pub name: &'static str,
    pub number: c_long,
    kind: Kind,
    first: Place,
    second: Place,
    value: Option<usize>,
    flags: Option<usize>,
}

const fn call(name: &'static str, number: c_long, kind: Kind, first: Place) -> Syscall {
    Syscall { name, number, kind, first, second: Nowhere, value: None, flags: None }
}

/// Calls from this number on came after Linux 6.1, and are numbered alike on all architectures.
const FIRST_RECENT: c_long = 452;

const EVERYWHERE: &[Syscall] = &[
    call("openat", libc::SYS_openat, Open, At(0)).flags(2),
    call("openat2", libc::SYS_openat2, OpenHow, At(0)).flags(2),
    call("mknodat", libc::SYS_mknodat, Mknod, At(0)),
    call("truncate", libc::SYS_truncate, Truncate, Path(0)).value(1),
    call("ftruncate", libc::SYS_ftruncate, Truncate, Descriptor(0)).value(1),
    call("renameat", libc::SYS_renameat, Rename, At(0)).to(At(2)),
    call("renameat2", libc::SYS_renameat2, Rename, At(0)).to(At(2)).flags(4),
    call("linkat", libc::SYS_linkat, Link, At(0)).to(At(2)).flags(4),
    call("symlinkat", libc::SYS_symlinkat, Symlink, At(1)).to(Text(0)),
    call("unlinkat", libc::SYS_unlinkat, Unlink, At(0)).flags(2),
    call("mkdirat", libc::SYS_mkdirat, Mkdir, At(0)),
    call("fchmod", libc::SYS_fchmod, Chmod, Descriptor(0)).value(1),
    call("fchmodat", libc::SYS_fchmodat, Chmod, At(0)).value(2),
    call("fchmodat2", 452, Chmod, At(0)).value(2).flags(3),
    call("utimensat", libc::SYS_utimensat, Times, At(0)).flags(3),
    call("fchown", libc::SYS_fchown, Attributes, Descriptor(0)),
    call("fchownat", libc::SYS_fchownat, Attributes, At(0)).flags(4),
    call("setxattr", libc::SYS_setxattr, Attributes, Path(0)),
    call("lsetxattr", libc::SYS_lsetxattr, LinkAttributes, Path(0)),
    call("fsetxattr", libc::SYS_fsetxattr, Attributes, Descriptor(0)),
    call("setxattrat", 463, Attributes, At(0)).flags(2),
    call("removexattr", libc::SYS_removexattr, Attributes, Path(0)),
    call("lremovexattr", libc::SYS_lremovexattr, LinkAttributes, Path(0)),
    call("fremovexattr", libc::SYS_fremovexattr, Attributes, Descriptor(0)),
    call("removexattrat", 466, Attributes, At(0)).flags(2),
    call("file_setattr", 469, Attributes, At(0)).flags(4),
];

#[cfg(target_arch = "x86_64")]
const LEGACY: &[Syscall] = &[
    call("open", libc::SYS_open, Open, Path(0)).flags(1),
    call("creat", libc::SYS_creat, Creat, Path(0)),
    call("mknod", libc::SYS_mknod, Mknod, Path(0)),
    call("rename", libc::SYS_rename, Rename, Path(0)).to(Path(1)),
    call("link", libc::SYS_link, Link, Path(0)).to(Path(1)),
    call("symlink", libc::SYS_symlink, Symlink, Path(1)).to(Text(0)),
    call("unlink", libc::SYS_unlink, Unlink, Path(0)),
    call("mkdir", libc::SYS_mkdir, Mkdir, Path(0)),
    call("rmdir", libc::SYS_rmdir, Rmdir, Path(0)),
    call("chmod", libc::SYS_chmod, Chmod, Path(0)).value(1),
    call("utime", libc::SYS_utime, Times, Path(0)),
    call("utimes", libc::SYS_utimes, Times, Path(0)),
    call("futimesat", libc::SYS_futimesat, Times, At(0)),
    call("chown", libc::SYS_chown, Attributes, Path(0)),
    call("lchown", libc::SYS_lchown, LinkAttributes, Path(0)),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[Syscall] = &[];

impl Syscall {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        EVERYWHERE.iter().chain(LEGACY)
    }

    const fn to(self, second: Place) -> Self {
        Self { second, ..self }
    }

    const fn value(self, argument: usize) -> Self {
        Self { value: Some(argument), ..self }
    }

    const fn flags(self, argument: usize) -> Self {
        Self { flags: Some(argument), ..self }
    }

    /// Whether a supported kernel may lack it.
    pub fn is_recent(&self) -> bool {
        self.number >= FIRST_RECENT
    }

    /// Instructions for the eBPF program, given where each argument is saved.
    pub fn instructions(&self, arguments: &[Register; 6]) -> Call {
        let operand = |place| {
            let (descriptor, name) = match place {
                Nowhere => (ABSENT, ABSENT),
                Descriptor(at) => (arguments[at], ABSENT),
                Path(at) => (CURRENT_FOLDER, arguments[at]),
                At(at) => (arguments[at], arguments[at + 1]),
                Text(at) => (ABSENT, arguments[at]),
            };
            Operand { descriptor, name }
        };
        Call {
            first: operand(self.first),
            second: operand(self.second),
            value: self.value.map_or(ABSENT, |at| arguments[at]),
            flags: self.flags.map_or(ABSENT, |at| arguments[at]),
            returns: match self.kind {
                Open => Call::DESCRIPTOR,
                #[cfg(target_arch = "x86_64")]
                Creat => Call::DESCRIPTOR,
                OpenHow => Call::DESCRIPTOR_BY_HOW,
                Chmod | Times | Attributes => Call::METADATA,
                _ => Call::STATUS,
            },
        }
    }

    /// What a record of this call says was done, and whether a link at the end of its first path is followed.
    pub fn meaning(&self, header: &Header) -> (Action, bool) {
        let has = |flag: i32| header.flags & flag as u32 != 0;
        let marked = |mark| header.marks & mark != 0;
        let follows = !has(libc::AT_SYMLINK_NOFOLLOW);
        let open = |truncates| match truncates {
            _ if marked(Header::READ) => Action::Read,
            _ if marked(Header::CREATED) => Action::Create,
            true => Action::Truncate { length: 0 },
            false => Action::Open,
        };
        match self.kind {
            Open | OpenHow => (open(has(libc::O_TRUNC)), !has(libc::O_NOFOLLOW)),
            #[cfg(target_arch = "x86_64")]
            Creat => (open(true), true),
            Mknod => (Action::Create, false),
            Truncate => (Action::Truncate { length: header.value }, true),
            Rename if has(libc::RENAME_EXCHANGE as i32) => (Action::Exchange, false),
            Rename => (Action::Rename, false),
            Link => (Action::Link, has(libc::AT_SYMLINK_FOLLOW)),
            Symlink => (Action::Symlink, false),
            Unlink if has(libc::AT_REMOVEDIR) => (Action::Rmdir, false),
            Unlink => (Action::Unlink, false),
            Mkdir => (Action::Mkdir, false),
            #[cfg(target_arch = "x86_64")]
            Rmdir => (Action::Rmdir, false),
            Chmod => (Action::Chmod { mode: header.value as u32 & 0o7777 }, follows),
            Times if marked(Header::AT_START) => (Action::Touch, follows),
            Times => (Action::SetTimes, follows),
            Attributes => (Action::SetAttributes, follows),
            LinkAttributes => (Action::SetAttributes, false),
        }
    }
}
