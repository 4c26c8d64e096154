//! Loading the eBPF programs, and the maps through which they are told and heard.

mod calls;
mod offsets;
mod record;
mod ring;

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::Mutex;

use agent_shim_probe_ebpf::{CAST, Call, Session};
use anyhow::{Context, Result, ensure};
use aya::maps::{Array, CgroupArray, HashMap, Map, MapData};
use aya::programs::{RawTracePoint, TracePoint};
use aya::{Ebpf, EbpfLoader};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use self::calls::Syscall;
use self::offsets::Offsets;
pub use self::record::{ExecRecord, Record};
pub use self::ring::Ring;

const TRACEFS: &str = "/sys/kernel/tracing";
const ON_SYSCALL: &str = "syscall_ended";
const ON_EXEC: &str = "program_started";

/// The programs stay attached while this lives.
pub struct Kernel {
    /// What sessions do.
    pub writes: Ring,
    /// Every exec in the watched subtree.
    pub execs: Ring,
    sessions: Mutex<HashMap<MapData, u64, [u8; size_of::<Session>()]>>,
    lost_execs: Array<MapData, u64>,
    ebpf: Ebpf,
}

impl Kernel {
    /// Starts to watch the cgroup `watched` and those beneath it.
    pub fn attach(watched: &Path) -> Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probe.o"));
        ensure!(
            !object.is_empty(),
            "this debug build has no eBPF programs; run `cargo xtask build-ebpf`, then build again"
        );
        let offsets = Offsets::of_running_kernel()?;
        // Only from Linux 6.17 does the verifier take that function with no type.
        let direct = offsets.cast.and_then(|cast| load(object, &offsets, Some(cast)).ok());
        tracing::info!(direct = direct.is_some(), "reads of kernel memory");
        let mut ebpf = direct.map_or_else(|| load(object, &offsets, None), Ok)?;

        let mut calls =
            Array::<_, [u8; size_of::<Call>()]>::try_from(ebpf.map_mut("CALLS").context("CALLS")?)?;
        for call in Syscall::all() {
            calls.set(
                call.number as u32,
                bytemuck::cast::<_, [u8; _]>(call.instructions(&offsets.arguments)),
                0,
            )?;
        }
        CgroupArray::try_from(ebpf.map_mut("WATCHED").context("WATCHED")?)?.set(
            0,
            File::open(watched)?,
            0,
        )?;

        let on_exec: &mut RawTracePoint = ebpf.program_mut(ON_EXEC).context(ON_EXEC)?.try_into()?;
        on_exec.attach("sched_process_exec")?;
        let on_syscall: &mut TracePoint = ebpf.program_mut(ON_SYSCALL).context(ON_SYSCALL)?.try_into()?;
        std::thread::scope(|scope| scope.spawn(|| attach_to_syscalls(on_syscall)).join().unwrap())?;
        // Before any lasting thread starts, since each has capabilities of its own.
        drop_tracing_capabilities()?;
        let mut log = aya_log::EbpfLogger::init(&mut ebpf)?;
        std::thread::spawn(move || {
            loop {
                ring::has_records(&log, None);
                log.flush();
            }
        });

        let mut take = |name| -> Result<Map> { ebpf.take_map(name).context(name) };
        Ok(Self {
            writes: Ring::new(take("WRITES")?)?,
            execs: Ring::new(take("EXECS")?)?,
            sessions: Mutex::new(take("SESSIONS")?.try_into()?),
            lost_execs: take("LOST_EXECS")?.try_into()?,
            ebpf,
        })
    }

    /// Starts to report what `uid`'s processes in this cgroup write.
    pub fn add_session(&self, cgroup: u64, uid: u32) -> Result<()> {
        let session = Session { uid: uid.into(), ..Session::default() };
        let added = self.sessions.lock().unwrap().insert(cgroup, bytemuck::cast::<_, [u8; _]>(session), 0);
        added.context("the probe has no room for another session")
    }

    pub fn remove_session(&self, cgroup: u64) {
        let _ = self.sessions.lock().unwrap().remove(&cgroup);
    }

    /// How many of a session's records found the ring full.
    pub fn lost_writes(&self, cgroup: u64) -> u64 {
        self.sessions
            .lock()
            .unwrap()
            .get(&cgroup, 0)
            .map_or(0, |bytes| bytemuck::cast::<_, Session>(bytes).lost)
    }

    pub fn lost_execs(&self) -> u64 {
        self.lost_execs.get(&0, 0).unwrap_or(0) + self.skipped_runs(ON_EXEC)
    }

    /// How often the kernel did not run the syscall program because the CPU was busy with eBPF already. It
    /// does not say whose syscalls those were.
    pub fn skipped_syscalls(&self) -> u64 {
        self.skipped_runs(ON_SYSCALL)
    }

    fn skipped_runs(&self, program: &str) -> u64 {
        let count = || {
            let descriptor = self.ebpf.program(program)?.fd().ok()?.as_fd().as_raw_fd();
            let about = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            crate::process::field(&about, "recursion_misses")?.parse().ok()
        };
        count().unwrap_or(0)
    }
}

/// With `cast`, the programs read kernel memory through that function, and otherwise through a helper.
fn load(object: &[u8], offsets: &Offsets, cast: Option<u32>) -> Result<Ebpf> {
    const KERNEL_FUNCTION: u8 = 2 << 4;
    let call = |kind: u8, target: u32| [[0x85, kind, 0, 0], target.to_le_bytes()].concat();
    let mut words = vec![0u64; object.len().div_ceil(8)];
    let patched = &mut bytemuck::cast_slice_mut(&mut words)[..object.len()];
    patched.copy_from_slice(object);
    // Without `cast` these calls are never reached, and the verifier removes them.
    if let Some(cast) = cast {
        let (from, to) = (call(0, CAST), call(KERNEL_FUNCTION, cast));
        patched.chunks_mut(8).filter(|word| **word == from).for_each(|word| word.copy_from_slice(&to));
    }
    let mut ebpf = EbpfLoader::new()
        .override_global("OFFSETS", &offsets.fields, true)
        .override_global("LOADS_DIRECTLY", &u8::from(cast.is_some()), true)
        .load(patched)
        .context("the kernel refused the eBPF maps; the probe needs root, or CAP_BPF and CAP_PERFMON")?;
    <&mut TracePoint>::try_from(ebpf.program_mut(ON_SYSCALL).context(ON_SYSCALL)?)?.load()?;
    <&mut RawTracePoint>::try_from(ebpf.program_mut(ON_EXEC).context(ON_EXEC)?)?.load()?;
    Ok(ebpf)
}

/// Maps that are open need no privilege, so nothing that serves a client can load or attach a program.
fn drop_tracing_capabilities() -> Result<()> {
    let kept = capabilities(None)?.permitted
        & (CapabilitySet::DAC_OVERRIDE | CapabilitySet::KILL | CapabilitySet::SYS_PTRACE);
    let inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
}

/// One tracepoint for each syscall, since a program on `sys_exit` would tax every call on the machine.
///
/// Runs on a thread of its own: where tracefs is not mounted, only that thread gets it.
fn attach_to_syscalls(program: &mut TracePoint) -> Result<()> {
    let events = Path::new(TRACEFS).join("events/syscalls");
    if !events.exists() {
        let mount_privately = || -> std::io::Result<()> {
            crate::sys::unshare_mounts()?;
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            Ok(mount("tracefs", TRACEFS, "tracefs", MountFlags::empty(), None)?)
        };
        mount_privately().with_context(|| format!("no tracefs; run `mount -t tracefs tracefs {TRACEFS}`"))?;
    }
    for call in Syscall::all() {
        let name = format!("sys_exit_{}", call.name);
        if !call.is_recent() || events.join(&name).exists() {
            let attached = program.attach("syscalls", &name);
            attached.with_context(|| {
                format!("cannot attach to {name}; the probe needs CONFIG_FTRACE_SYSCALLS and CAP_SYS_ADMIN")
            })?;
        }
    }
    Ok(())
}
