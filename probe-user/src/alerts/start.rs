//! A program that has started, whether the kernel just said so or `/proc` shows it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agent_shim_probe_protocol::Parent;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::copies::Program;
use crate::kernel::ExecRecord;
use crate::process::{NANOSECONDS_PER_TICK, Process};

const MAX_ANCESTORS: usize = 16;

pub struct Start {
    pub pid: u32,
    /// In ticks since boot, as are the ancestors'.
    pub started: u64,
    pub uid: u32,
    pub program: PathBuf,
    pub size: u64,
    /// Other names of a hard-linked program.
    pub aliases: Vec<PathBuf>,
    /// The path that the caller gave, if that is known.
    pub called: PathBuf,
    /// Whether that is a script whose `#!` line named the program.
    pub is_script: bool,
    /// Each ended by a NUL.
    pub arguments: Vec<u8>,
    pub folder: PathBuf,
    pub ancestors: Vec<(Parent, u64)>,
    pub already_running: bool,
    /// Whether it is known to be in a Landlock domain and under a seccomp filter.
    pub is_walled: bool,
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Start {
    pub fn of_exec(pid: u32, exec: &ExecRecord, is_walled: bool) -> Self {
        let ancestors =
            exec.process.ancestors.iter().take_while(|ancestor| ancestor.pid != 0).map(|ancestor| {
                let program = CStr::from_bytes_until_nul(&ancestor.name)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned();
                (Parent { pid: ancestor.pid, program }, ancestor.started / NANOSECONDS_PER_TICK)
            });
        Self {
            pid,
            started: exec.process.started / NANOSECONDS_PER_TICK,
            uid: exec.process.uid,
            program: path(&exec.program).into(),
            size: exec.process.size,
            aliases: exec.aliases.iter().map(|alias| path(alias).into()).collect(),
            called: path(exec.called).into(),
            is_script: exec.is_script,
            arguments: exec.arguments.into(),
            folder: path(&exec.folder).into(),
            ancestors: ancestors.collect(),
            already_running: false,
            is_walled,
        }
    }

    /// `None` for a kernel thread, or a process that has gone.
    pub fn of_running(process: Process) -> Option<Self> {
        let program = path(&process.link("exe")?).into();
        let (mut parent, started) = process.parent_and_start()?;
        let ancestors = std::iter::from_fn(|| {
            let (grandparent, started) = parent.parent_and_start()?;
            let program = parent.link("exe").unwrap_or_default();
            let program = path(&program).file_name().unwrap_or_default().to_string_lossy().into_owned();
            Some((Parent { pid: std::mem::replace(&mut parent, grandparent).0, program }, started))
        });
        Some(Self {
            pid: process.0,
            started,
            uid: process.uids()?[0],
            program,
            size: statx(CWD, process.path("exe"), AtFlags::STATX_DONT_SYNC, StatxFlags::SIZE)
                .map_or(0, |it| it.stx_size),
            aliases: Vec::new(),
            called: PathBuf::new(),
            is_script: false,
            arguments: process.read("cmdline")?,
            folder: path(&process.link("cwd")?).into(),
            ancestors: ancestors.take(MAX_ANCESTORS).collect(),
            already_running: true,
            is_walled: false,
        })
    }

    pub fn file(&self) -> Program {
        Program { pid: self.pid, uid: self.uid, path: self.program.clone(), size: self.size }
    }

    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.arguments.split(|&byte| byte == 0)
    }
}
