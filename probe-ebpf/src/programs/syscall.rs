//! The record of a syscall that changed a file or was refused.

use agent_shim_probe_ebpf::{ABSENT, CURRENT_FOLDER, Call, Field, Header, Operand, Register};
use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::programs::TracePointContext;

use crate::kernel::{Address, Head};
use crate::record::{Program, Record};
use crate::{CALLS, Member};

const EPERM: i64 = 1;
const ENOENT: i64 = 2;
const EACCES: i64 = 13;
const EBUSY: i64 = 16;
const EROFS: i64 = 30;
const AT_FDCWD: i32 = -100;
/// `O_WRONLY | O_RDWR | O_CREAT | O_TRUNC`
const WRITE_FLAGS: u32 = 0o1103;
const FMODE_WRITE: u32 = 0x2;
const FMODE_CREATED: u32 = 0x10_0000;
const S_IFMT: u16 = 0o170_000;
const S_IFDIR: u16 = 0o040_000;
const S_IFREG: u16 = 0o100_000;

/// What every `sys_exit_*` tracepoint passes.
#[repr(C)]
struct Exit {
    _common: u64,
    number: u32,
    result: i64,
}

#[inline(always)]
pub fn describe(context: &TracePointContext, member: &Member) -> Option<&'static Record> {
    // SAFETY: the program is attached to `sys_exit_*` tracepoints only.
    let Exit { number, result, .. } = *unsafe { &*context.as_ptr().cast::<Exit>() };
    // Landlock answers EACCES, seals EROFS, EBUSY or, in a hidden folder, ENOENT, and seccomp EPERM.
    if result < 0 && !matches!(-result, EPERM | ENOENT | EACCES | EBUSY | EROFS) {
        return None;
    }
    let call = CALLS.get(number)?;
    let mut flags = argument(call.flags);
    let is_open = matches!(call.returns, Call::DESCRIPTOR | Call::DESCRIPTOR_BY_HOW);
    let opened = (is_open && result >= 0).then(|| Address::task().file(result as u32));
    if call.returns == Call::DESCRIPTOR_BY_HOW {
        flags = user_word(flags);
    }
    // Another thread may have changed the flags of `openat2` since the kernel read them.
    let is_read = is_open
        && call.flags != ABSENT
        && flags as u32 & WRITE_FLAGS == 0
        && opened.is_none_or(|file| file.read::<u32>(Field::FileMode) & FMODE_WRITE == 0);
    let matters = match is_read {
        true => opened.is_none_or(has_own_mount) && member.has_room_for_reads(),
        false => result != -ENOENT && !(result == 0 && is_finishing_new_file(call, member)),
    };
    if !matters || !member.is_owned() {
        return None;
    }

    let record = Record::begin(Program::Syscall, Some(member))?;
    record.header.call = number as u16;
    record.header.errno = (-result).max(0) as u16;
    record.header.flags = flags as u32;
    record.header.value = argument(call.value);
    if is_read {
        record.header.marks = Header::READ;
    }
    if let Some(file) = opened {
        if is_read {
            record.push_path(file.member(Field::FilePath));
        } else if !push_file(record, file) {
            return None;
        } else if record.header.marks & Header::CREATED != 0 {
            record.created = file.0;
        }
        record.header.ends = [record.length(); 4];
        return Some(record);
    }
    // A link may give a name to a file that has none.
    if !push_operand(record, &call.first, 0) && call.second.name == ABSENT {
        return None;
    }
    push_operand(record, &call.second, 2);
    Some(record)
}

#[inline(always)]
fn has_own_mount(file: Address) -> bool {
    let path = file.member(Field::FilePath);
    path.follow(Field::PathDentry)
        == path.follow(Field::PathMount).container(Field::MountVfs).follow(Field::MountRoot)
}

/// Whether the call sets the metadata of the file that its program made with the session's last record, as
/// `tar` and `cp` do for each file. That record says all there is to say.
#[inline(always)]
fn is_finishing_new_file(call: &Call, member: &Member) -> bool {
    let [created, program] = member.session.created;
    if call.returns != Call::METADATA || created == 0 || call.first.descriptor == CURRENT_FOLDER {
        return false;
    }
    let task = Address::task();
    let file = task.file(argument(call.first.descriptor) as u32);
    // The address may since have been given to another open file, which then made none.
    argument(call.first.name) == 0
        && file.0 == created
        && task.program().0 == program
        && file.read::<u32>(Field::FileMode) & FMODE_CREATED != 0
}

#[inline(always)]
fn argument(register: Register) -> u64 {
    if register == ABSENT { 0 } else { Address::registers().read_at(register.into()) }
}

#[inline(always)]
fn user_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

/// If it cannot be read, the name is taken as relative, and pushing it marks the record as cut.
#[inline(always)]
fn first_byte(name: u64) -> u8 {
    if name == 0 {
        return 0;
    }
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(name as *const u8) }.unwrap_or(b'.')
}

/// Pushes two parts, a base and a name. Returns false if the operand is no file with a name.
#[inline(never)]
fn push_operand(record: &mut Record, operand: &Operand, part: usize) -> bool {
    let task = Address::task();
    let mut name = argument(operand.name);
    let mut named = true;
    if operand.descriptor != ABSENT {
        let mut descriptor = match operand.descriptor {
            CURRENT_FOLDER => AT_FDCWD,
            register => argument(register) as i32,
        };
        let mut first = first_byte(name);
        if first == b'/'
            && let Some((own, rest)) = own_descriptor(name)
        {
            (descriptor, name) = (own, rest);
            first = if first_byte(name) == 0 { 0 } else { b'.' };
        }
        if first == 0 {
            name = 0;
        }
        if first == b'/' {
            record.push_path(task.follow(Field::TaskFs).member(Field::FsRoot));
        } else if descriptor == AT_FDCWD {
            record.push_path(task.follow(Field::TaskFs).member(Field::FsCurrent));
        } else if name != 0 {
            record.push_path(task.file(descriptor as u32).member(Field::FilePath));
        } else {
            named = push_file(record, task.file(descriptor as u32));
        }
    }
    record.header.ends[part & 2] = record.length();
    if name != 0 {
        record.push_user_string(name);
    }
    record.header.ends[part & 2 | 1] = record.length();
    named
}

/// For a name that begins `/proc/self/fd/N`, the descriptor and the rest of the name. Only the kernel knows
/// where such a path leads.
#[inline(always)]
fn own_descriptor(name: u64) -> Option<(i32, u64)> {
    if user_word(name).to_ne_bytes() != *b"/proc/se" || user_word(name + 6).to_ne_bytes() != *b"self/fd/" {
        return None;
    }
    let mut number = 0;
    for rest in (14..22).map(|offset| name + offset) {
        match first_byte(rest) {
            0 | b'/' => return Some((number, rest)),
            digit @ b'0'..=b'9' => number = number * 10 + i32::from(digit - b'0'),
            _ => break,
        }
    }
    None
}

/// Pushes the base of an open file. Returns false for a device, a pipe or a file that no folder lists.
#[inline(always)]
fn push_file(record: &mut Record, file: Address) -> bool {
    let file = Head::of::<120>(file, &mut record.room);
    let [mount, dentry] =
        [Field::PathMount, Field::PathDentry].map(|part| file.follow_within(Field::FilePath, part));
    let created = if file.read::<u32>(Field::FileMode) & FMODE_CREATED != 0 { Header::CREATED } else { 0 };
    let at_start = if file.read::<u64>(Field::FilePosition) == 0 { Header::AT_START } else { 0 };
    let inode = Head::of::<120>(file.follow(Field::FileInode), &mut record.room);
    if !matches!(inode.read::<u16>(Field::InodeMode) & S_IFMT, S_IFREG | S_IFDIR)
        || inode.read::<u32>(Field::InodeLinks) == 0
    {
        return false;
    }
    let seconds: i64 = inode.read(Field::InodeModifiedSeconds);
    let nanoseconds: u32 = inode.read(Field::InodeModifiedNanoseconds);
    record.header.modified = seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds.into());
    record.header.marks |= Header::OPENED | created | at_start;
    record.push_base(mount, dentry);
    true
}
