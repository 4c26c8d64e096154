//! The record of an exec. It holds all that an alert needs, since the process may be gone when it is read.

use agent_shim_probe_ebpf::{Ancestor, Exec, Field, Header, MAX_ALIASES};
use aya_ebpf::helpers::{bpf_get_current_uid_gid, generated};

use crate::Member;
use crate::kernel::Address;
use crate::record::{PATH_MAX, Program, Record};

const SECCOMP_MODE_FILTER: u32 = 2;

#[inline(always)]
pub fn describe(binprm: Address, member: Option<&Member>) -> Option<&'static Record> {
    let record = Record::begin(Program::Exec, member)?;
    let task = Address::task();
    let name = binprm.follow(Field::ExecName);
    record.header.call = Header::EXEC;
    if member.is_some_and(Member::is_owned) {
        record.header.marks |= Header::OWNED;
    }
    if task.read::<u32>(Field::TaskSeccompMode) == SECCOMP_MODE_FILTER {
        record.header.marks |= Header::FILTERED;
    }
    if binprm.follow(Field::ExecInterpreter) != name {
        record.header.marks |= Header::SCRIPT;
    }
    let size = Address(record.header.program).follow(Field::FileInode).read(Field::InodeSize);
    let process = exec(record);
    process.size = size;
    process.started = task.read(Field::TaskStarted);
    process.uid = bpf_get_current_uid_gid() as u32;
    process.security = security_words(task);
    let mut parent = task;
    for ancestor in &mut process.ancestors {
        parent = parent.follow(Field::TaskParent).follow(Field::TaskLeader);
        describe_ancestor(parent, ancestor);
    }
    record.advance(size_of::<Exec>() as i64);
    record.header.ends[0] = record.length();

    let program = Address(record.header.program);
    record.push_path(program.member(Field::FilePath));
    record.header.ends[1] = record.length();
    record.push_path(task.follow(Field::TaskFs).member(Field::FsCurrent));
    record.header.ends[2] = record.length();
    record.push_kernel_string(name, PATH_MAX);
    record.header.ends[3] = record.length();
    push_aliases(record, program);
    let memory = task.follow(Field::TaskMm);
    record.push_arguments(memory.read(Field::MmArgumentsStart), memory.read(Field::MmArgumentsEnd));
    Some(record)
}

#[inline(always)]
fn exec(record: &mut Record) -> &mut Exec {
    // SAFETY: the body is aligned like the header before it and is longer than an `Exec`, of which any bits
    // are a valid value.
    unsafe { &mut *record.body.as_mut_ptr().cast() }
}

#[inline(always)]
fn security_words(task: Address) -> u32 {
    let words: [u64; 16] = task.follow(Field::TaskCred).follow(Field::CredSecurity).read_at(0);
    // The top bit of `w | -w` is set unless `w` is 0. Branches here would multiply the verifier's paths.
    let is_set = |word: u64| (core::hint::black_box(word | word.wrapping_neg()) >> 63) as u32;
    words.iter().rev().fold(0, |bits, &word| bits << 1 | is_set(word))
}

#[inline(never)]
fn describe_ancestor(task: Address, ancestor: &mut Ancestor) {
    ancestor.pid = task.read(Field::TaskTgid);
    ancestor.started = task.read(Field::TaskStarted);
    let name = task.program().member(Field::FilePath).follow(Field::PathDentry).follow(Field::DentryName);
    let (buffer, size) = (ancestor.name.as_mut_ptr().cast(), ancestor.name.len() as u32);
    // SAFETY: the helper writes at most `size` bytes, and zeros if it fails.
    unsafe { generated::bpf_probe_read_kernel_str(buffer, size, name.0 as *const _) };
}

/// Pushes the names that the kernel has cached for a hard-linked program, which give away a renamed link.
#[inline(always)]
fn push_aliases(record: &mut Record, program: Address) {
    let inode = program.follow(Field::FileInode);
    let mount = program.member(Field::FilePath).follow(Field::PathMount);
    let linked = inode.read::<u32>(Field::InodeLinks) > 1;
    let mut node = if linked { inode.follow(Field::InodeAliases) } else { Address(0) };
    for alias in 0..MAX_ALIASES {
        if node.0 != 0 {
            record.push_base(mount, node.container(Field::DentryAlias));
            node = Address(node.read_at(0));
        }
        exec(record).alias_ends[alias] = record.length();
    }
}
