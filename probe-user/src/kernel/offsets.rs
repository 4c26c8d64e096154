//! Where the running kernel keeps the members that the programs read.

use agent_shim_probe_ebpf::{Field, Register};
use anyhow::{Context, Result};
use btf_rs::{Btf, Struct, Type};

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// The members of `pt_regs` that still hold a syscall's arguments when it returns, each with a distance
/// from that member's start.
#[cfg(target_arch = "x86_64")]
const ARGUMENTS: [(&str, u32); 6] = [("di", 0), ("si", 0), ("dx", 0), ("r10", 0), ("r8", 0), ("r9", 0)];
#[cfg(target_arch = "aarch64")]
const ARGUMENTS: [(&str, u32); 6] =
    [("orig_x0", 0), ("regs", 8), ("regs", 16), ("regs", 24), ("regs", 32), ("regs", 40)];

pub struct Offsets {
    pub fields: [u32; Field::COUNT],
    pub arguments: [Register; 6],
    /// The id of the function `bpf_rdonly_cast`.
    pub cast: Option<u32>,
}

impl Offsets {
    pub fn of_running_kernel() -> Result<Self> {
        let bytes = std::fs::read(BTF).with_context(|| {
            format!("cannot read {BTF}; the probe needs a kernel built with CONFIG_DEBUG_INFO_BTF")
        })?;
        // Given the file, the library makes a syscall for each of its 150,000 types.
        let btf = Btf::from_bytes(&bytes)?;
        drop(bytes);
        let cast = btf.resolve_ids_by_name("bpf_rdonly_cast").ok().and_then(|mut ids| ids.pop());
        let mut offsets = Self { fields: [0; Field::COUNT], arguments: [0; 6], cast };
        for (offset, (structure, names)) in offsets.fields.iter_mut().zip(Field::ALL) {
            *offset = find(&btf, structure, names)?;
        }
        for (offset, (name, distance)) in offsets.arguments.iter_mut().zip(ARGUMENTS) {
            *offset = (find(&btf, "pt_regs", &[name])? + distance).try_into()?;
        }
        Ok(offsets)
    }
}

fn find(btf: &Btf, structure: &str, names: &[&str]) -> Result<u32> {
    let mut candidates =
        btf.resolve_types_by_name(structure)?.into_iter().filter_map(|found| members(btf, found));
    candidates
        .find_map(|candidate| names.iter().find_map(|name| offset(btf, &candidate, name)))
        .with_context(|| format!("this kernel has no `{structure}.{}`; update the probe", names[0]))
}

/// The byte offset of a dotted path of members, which may lie inside anonymous unions.
fn offset(btf: &Btf, structure: &Struct, path: &str) -> Option<u32> {
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    structure.members.iter().find_map(|member| {
        let within = |path| offset(btf, &members(btf, btf.resolve_chained_type(member).ok()?)?, path);
        let inner = match btf.resolve_name(member).unwrap_or_default() {
            name if name.is_empty() => within(path),
            name if name == first => rest.map_or(Some(0), within),
            _ => None,
        };
        Some(member.bit_offset() / 8 + inner?)
    })
}

fn members(btf: &Btf, found: Type) -> Option<Struct> {
    match found {
        Type::Struct(structure) | Type::Union(structure) => Some(structure),
        Type::Const(_) | Type::Volatile(_) | Type::Typedef(_) => {
            members(btf, btf.resolve_chained_type(found.as_btf_type()?).ok()?)
        }
        _ => None,
    }
}
