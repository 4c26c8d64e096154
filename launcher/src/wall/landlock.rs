//! The Landlock rules: read all but the secrets, write only what is granted.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::stdio::{stderr, stdin, stdout};

use super::handle;
use crate::folder::Folder;
use crate::paths::lies_in;
use crate::plan::{Plan, around};

const DEVICES: [&str; 9] = [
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

/// The rest of /dev stays closed: it holds the disks, with every secret on them.
pub fn devices() -> Vec<PathBuf> {
    DEVICES.map(PathBuf::from).into()
}

struct Rules {
    ruleset: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

/// `copies` are the folders where the seals have put something of the session's own.
pub fn rules(plan: &Plan, folder: &Folder, copies: &[PathBuf]) -> Result<RulesetCreated> {
    let files = &plan.files;
    let mut rules = Rules::new(plan.host.landlock_abi, true)?;
    let (read, write) = (AccessFs::ReadFile.into(), writes(plan.host.landlock_abi));

    let mut writable = Vec::new();
    for grant in &files.writable {
        // Seals cover what lies inside a grant. Without them Landlock has to go around it.
        let mut holes = Vec::new();
        if !plan.host.has_seals() {
            holes.extend(
                files
                    .hidden
                    .iter()
                    .chain(&files.ours)
                    .cloned()
                    .chain([folder.0.clone(), crate::gate::wrappers::shelf(&plan.dirs)]),
            );
            holes.retain(|hole| hole.starts_with(&grant.path));
        }
        writable.extend(around(&grant.path, &holes));
    }
    writable.extend(copies.iter().cloned().chain([folder.tmp(), files.caches.own()]).chain(devices()));
    writable.iter().try_for_each(|path| rules.allow(path, read | write))?;

    let unread: Vec<_> = files.hidden.iter().cloned().chain(["/dev".into()]).collect();
    let mut readable = around(Path::new("/"), &unread);
    for path in &files.revealed {
        readable.extend(around(
            path,
            &unread.iter().filter(|hole| !path.starts_with(hole)).cloned().collect::<Vec<_>>(),
        ));
    }
    readable.iter().filter(|path| !lies_in(path, &writable)).try_for_each(|path| rules.allow(path, read))?;

    for path in files.sockets.iter().chain([&folder.socket()]) {
        rules.allow(path, AccessFs::ResolveUnix.into())?;
    }
    rules.allow_standard_streams()?;
    Ok(rules.ruleset)
}

/// A further layer for this thread and what it starts: writes only beneath these paths.
pub fn confine_writes(host_abi: u32, writable: &[PathBuf]) -> Result<()> {
    let mut rules = Rules::new(host_abi, false)?;
    writable.iter().try_for_each(|path| rules.allow(path, writes(host_abi)))?;
    rules.allow_standard_streams()?;
    enforce(rules.ruleset)
}

pub fn enforce(ruleset: RulesetCreated) -> Result<()> {
    ensure!(
        ruleset.restrict_self()?.ruleset == RulesetStatus::FullyEnforced,
        "the kernel enforced only a part"
    );
    Ok(())
}

/// Making devices is among the rights handled and is never granted.
fn writes(abi: u32) -> BitFlags<AccessFs> {
    AccessFs::from_write(ABI::from(abi.min(3) as i32)) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
}

impl Rules {
    /// With `whole` it is the session's wall. Otherwise it handles writes alone.
    fn new(abi: u32, whole: bool) -> Result<Self> {
        let level = ABI::from(abi as i32);
        let mut handled = writes(abi) | AccessFs::MakeChar | AccessFs::MakeBlock;
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if whole {
            handled |= AccessFs::from_all(level) & (AccessFs::ReadFile | AccessFs::ResolveUnix);
            if !Scope::from_all(level).is_empty() {
                ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
            }
        }
        Ok(Self { ruleset: ruleset.handle_access(handled)?.create()?, handled })
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        handle(path)?.map_or(Ok(()), |fd| self.allow_opened(fd.as_fd(), access))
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
