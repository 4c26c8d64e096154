//! The Landlock rules: read all but the secrets, write only what is granted.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agent_shim_sys::sandbox::add_landlock_rule;
use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::stdio::{stderr, stdin, stdout};

use crate::handle::{handle, handle_in, handle_within};

/// The rest of /dev stays closed: it holds the disks, with every secret on them.
pub const DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// All that may be reached. Each path stands for what lies beneath it too.
#[derive(Debug, Clone, Default)]
pub struct Access {
    pub readable: Vec<PathBuf>,
    /// Readable too.
    pub writable: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
}

/// Rules that are not in force yet. They are bound to the files that their paths named when they were made.
pub struct Ruleset {
    ruleset: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

/// A further layer for this thread and what it starts: writes only beneath these paths.
pub fn confine_writes(host_abi: u32, writable: &[PathBuf]) -> Result<()> {
    let mut rules = Ruleset::new(host_abi, BitFlags::empty(), false)?;
    writable.iter().try_for_each(|path| rules.allow(path, writes(host_abi)))?;
    rules.allow_standard_streams()?;
    rustix::thread::set_no_new_privs(true)?;
    rules.enforce()
}

/// It is among the rights handled and is never granted.
const DEVICE_MAKING: BitFlags<AccessFs> = landlock::make_bitflags!(AccessFs::{MakeChar | MakeBlock});

fn writes(abi: u32) -> BitFlags<AccessFs> {
    AccessFs::from_write(ABI::from(abi.min(3) as i32)) & !DEVICE_MAKING
}

impl Ruleset {
    pub fn of(abi: u32, access: &Access) -> Result<Self> {
        let mut rules = Self::new(abi, AccessFs::ReadFile | AccessFs::ResolveUnix, true)?;
        let read = BitFlags::from(AccessFs::ReadFile);
        access.writable.iter().try_for_each(|path| rules.allow(path, read | writes(abi)))?;
        rules.allow_reading(&access.readable)?;
        access.sockets.iter().try_for_each(|path| rules.allow(path, AccessFs::ResolveUnix.into()))?;
        rules.allow_standard_streams()?;
        Ok(rules)
    }

    /// For a second domain within the session's. It starts with no file, and leaves signals and sockets to the first.
    pub fn for_files(abi: u32) -> Result<Self> {
        Self::new(abi, AccessFs::ReadFile.into(), false)
    }

    /// Allows what `path` names for a process that has this root folder.
    pub fn allow_within(&mut self, root: BorrowedFd, path: &Path, may_write: bool) -> Result<()> {
        let access = if may_write { self.handled & !DEVICE_MAKING } else { AccessFs::ReadFile.into() };
        handle_within(root, path)?.map_or(Ok(()), |fd| self.allow_opened(fd.as_fd(), access))
    }

    /// For another process to enforce. Whoever holds it can add rules.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        Option::from(self.ruleset.try_clone()?).context("the kernel made no ruleset")
    }

    pub(crate) fn enforce(self) -> Result<()> {
        let status = self.ruleset.restrict_self()?.ruleset;
        ensure!(status == RulesetStatus::FullyEnforced, "the kernel enforced only a part");
        Ok(())
    }

    /// It handles writes and `more`. With `scoped` it keeps signals and abstract sockets inside.
    fn new(abi: u32, more: BitFlags<AccessFs>, scoped: bool) -> Result<Self> {
        let level = ABI::from(abi as i32);
        let handled = writes(abi) | DEVICE_MAKING | (AccessFs::from_all(level) & more);
        let mut ruleset = landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if scoped && !Scope::from_all(level).is_empty() {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        Ok(Self { ruleset: ruleset.handle_access(handled)?.create()?, handled })
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        handle(path)?.map_or(Ok(()), |fd| self.allow_opened(fd.as_fd(), access))
    }

    /// Each entry of a folder that holds a secret needs a rule, and HOME can have thousands.
    fn allow_reading(&self, paths: &[PathBuf]) -> Result<()> {
        const FOR_ONE_THREAD: usize = 1000;
        let (ruleset, read) = (self.descriptor()?, BitFlags::from(AccessFs::ReadFile).bits());
        let allow = |paths: &[PathBuf]| -> Result<()> {
            let mut folder = (None, None);
            for path in paths {
                let parent = path.parent().map(Path::as_os_str);
                if parent != folder.0 {
                    folder = (parent, path.parent().map(handle).transpose()?.flatten());
                }
                let file = match (&folder.1, path.file_name()) {
                    (Some(dir), Some(name)) => handle_in(dir.as_fd(), name)?,
                    _ => handle(path)?,
                };
                let added =
                    file.map_or(Ok(()), |file| add_landlock_rule(ruleset.as_fd(), file.as_fd(), read));
                added.with_context(|| format!("cannot allow reading {}", path.display()))?;
            }
            Ok(())
        };
        let (ours, theirs) =
            paths.split_at(if paths.len() > FOR_ONE_THREAD { paths.len() / 2 } else { paths.len() });
        std::thread::scope(|scope| {
            let start = || std::thread::Builder::new().spawn_scoped(scope, || allow(theirs)).ok();
            let helper = (!theirs.is_empty()).then(start).flatten();
            allow(ours).and(helper.map_or_else(|| allow(theirs), |it| it.join().expect("no panic")))
        })
    }

    fn allow_opened(&mut self, fd: BorrowedFd, access: BitFlags<AccessFs>) -> Result<()> {
        let mut access = access & self.handled;
        let of_files = AccessFs::from_file(ABI::V9);
        if !of_files.contains(access) && FileType::from_raw_mode(fstat(fd)?.st_mode) != FileType::Directory {
            access &= of_files;
        }
        if !access.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, access))?;
        }
        Ok(())
    }

    /// `/dev/stdout` opens the file anew, with the rights that the caller's own descriptor has.
    fn allow_standard_streams(&mut self) -> Result<()> {
        for stream in [stdin(), stdout(), stderr()] {
            let kind = FileType::from_raw_mode(fstat(stream)?.st_mode);
            let access = match fcntl_getfl(stream)? & OFlags::ACCMODE {
                OFlags::RDONLY => AccessFs::ReadFile.into(),
                OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
                _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            };
            if matches!(kind, FileType::RegularFile | FileType::CharacterDevice) {
                // A memfd takes no rule and needs none.
                let _ = self.allow_opened(stream, access);
            }
        }
        Ok(())
    }
}
