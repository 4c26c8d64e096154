//! The seals: a private mount namespace in which all is read-only but the granted paths.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agent_shim_sys::sandbox::{make_read_only, unshare};
use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, fstat, mknodat};
use rustix::mount::{UnmountFlags, unmount};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::handle::handle;
use crate::mounts::{attach, attach_to, bind_onto_itself, clone_tree, copy_of, new_mount, read_only_copy_of};
use crate::stand_ins::StandIn;

/// Each detached mount takes a descriptor, and a glob may have more matches than a process has descriptors.
const MAX_DETACHED: usize = 64;

#[derive(Debug, Clone)]
pub struct Seals {
    /// A folder of the session's, for the empty file and folder that cover secrets.
    pub own_dir: PathBuf,
    pub stand_ins: Vec<(PathBuf, StandIn)>,
    pub writable: Vec<PathBuf>,
    /// What must stay as it is, even if something writable is mounted above it.
    pub read_only: Vec<PathBuf>,
}

pub struct Sealed {
    /// The folders that now show a stand-in, which the session may write.
    pub copies: Vec<PathBuf>,
    empty_file: OwnedFd,
    empty_dir: OwnedFd,
}

enum Source {
    Detached(OwnedFd),
    Writable,
    ReadOnly,
}

impl Seals {
    /// Call it in a mount namespace of this process's own.
    pub fn apply(&self) -> Result<Sealed> {
        let (empty_file, empty_dir) = (self.own_dir.join("empty-file"), self.own_dir.join("empty"));
        File::create(&empty_file)?;
        fs::create_dir(&empty_dir)?;
        let mut mounts = Vec::new();
        for (path, stand_in) in &self.stand_ins {
            mounts.extend(stand_in.make(path)?.map(|mount| (&**path, Source::Detached(mount))));
        }
        let copies: Vec<_> = mounts.iter().map(|(path, _)| path.to_path_buf()).collect();
        mounts.extend(self.writable.iter().map(|path| (&**path, Source::Writable)));
        let is_exposed =
            |path: &&PathBuf| copies.iter().chain(&self.writable).any(|above| path.starts_with(above));
        mounts.extend(self.read_only.iter().filter(is_exposed).map(|path| (&**path, Source::ReadOnly)));
        mounts.extend(own_terminal()?.map(|mount| (Path::new("/dev/console"), Source::Detached(mount))));
        mounts.sort_by_cached_key(|(path, _)| path.components().count());
        mount_over_read_only_root(mounts)?;
        Ok(Sealed { copies, empty_file: opened(&empty_file)?, empty_dir: opened(&empty_dir)? })
    }
}

/// Every source is taken from the tree as it was, whole and writable. If they are too many to hold at once,
/// that tree lives on in a second namespace.
fn mount_over_read_only_root(mut mounts: Vec<(&Path, Source)>) -> Result<()> {
    let namespace = || File::open("/proc/self/ns/mnt");
    let enter =
        |namespace: &File| move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount));
    let mut both = None;
    if mounts.len() > MAX_DETACHED {
        let whole = namespace()?;
        unshare(UnshareFlags::NEWNS)?;
        both = Some((whole, namespace()?));
    }
    let mut is_first = true;
    while !mounts.is_empty() {
        both.iter().try_for_each(|(whole, _)| enter(whole))?;
        let mut batch = Vec::new();
        for (path, source) in mounts.drain(..mounts.len().min(MAX_DETACHED)) {
            // A mount on top of the root would not be entered.
            ensure!(path.parent().is_some(), "`/` cannot be writable; grant the folders beneath it");
            let mount = match source {
                Source::Detached(mount) => Some(mount),
                Source::Writable => copy_of(path)?,
                Source::ReadOnly => read_only_copy_of(path)?,
            };
            batch.extend(mount.map(|mount| (mount, path)));
        }
        both.iter().try_for_each(|(_, sealed)| enter(sealed))?;
        if std::mem::take(&mut is_first) {
            make_read_only(opened(Path::new("/"))?.as_fd())?;
        }
        batch.iter().try_for_each(|(mount, path)| attach(mount, path))?;
    }
    Ok(())
}

fn opened(path: &Path) -> Result<OwnedFd> {
    handle(path)?.with_context(|| format!("{} has gone", path.display()))
}

/// The caller's terminal has no name among the session's own ptys, so it appears as the console.
fn own_terminal() -> Result<Option<OwnedFd>> {
    let name = [stdin(), stdout(), stderr()]
        .into_iter()
        .find_map(|fd| rustix::termios::ttyname(fd, Vec::new()).ok());
    name.map_or(Ok(None), |name| read_only_copy_of(Path::new(OsStr::from_bytes(name.as_bytes()))))
}

/// Shows a read-only file with this content at `path`, if a file is there. It is made in `scratch` and has no name afterwards.
pub fn cover(path: &Path, content: &[u8], scratch: &Path) -> Result<()> {
    let name = scratch.join(format!("stand-in-{:x}", agent_shim_sys::random::number()?));
    let mut file = File::create_new(&name)?;
    let covered = file.write_all(content).map_err(Into::into).and_then(|()| {
        let mount = clone_tree(&file.into())?;
        make_read_only(mount.as_fd())?;
        attach(&mount, path)
    });
    fs::remove_file(name)?;
    covered
}

/// Shows a link to `target` in place of the file at `path`, and of what covered that. It cannot be removed.
pub fn link_over(path: &Path, target: &Path, scratch: &Path) -> Result<()> {
    let name = scratch.join(format!("link-{:x}", agent_shim_sys::random::number()?));
    symlink(target, &name)?;
    // Nothing can be mounted on a cover, which has no name.
    let _ = unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    let linked = opened(&name).and_then(|link| attach(&clone_tree(&link)?, path));
    fs::remove_file(name)?;
    linked
}

/// Hides what git may track, so that git takes it for neither emptied nor deleted: it can add no device or socket.
/// `tracked` are the files in it, if it is a folder.
pub fn close<'p>(path: &Path, tracked: impl Iterator<Item = &'p Path>) -> Result<()> {
    let cover = match path.is_dir() {
        true => new_mount("tmpfs", &[("mode", "0755".into())], &[])?,
        false => clone_tree(&opened(Path::new("/dev/null"))?)?,
    };
    for file in tracked.map(|name| Path::new(&agent_shim_sys::fd_path(&cover)).join(name)) {
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        mknodat(CWD, &file, FileType::Socket, Mode::empty(), 0)?;
    }
    make_read_only(cover.as_fd())?;
    attach(&cover, path)
}

/// A writable mount of `source`, to be attached once that is hidden.
pub struct Bind(OwnedFd);

impl Bind {
    pub fn of(source: &Path) -> Result<Self> {
        Ok(Self(clone_tree(&opened(source)?)?))
    }

    pub fn attach(&self, path: &Path) -> Result<()> {
        attach(&self.0, path)
    }
}

/// Takes away what is mounted on `path`. The session may have put links on the way there, and none is followed.
pub fn unseal(path: &Path) -> Result<()> {
    let (Some(dir), Some(name)) = (handle(path.parent().unwrap_or(path))?, path.file_name()) else {
        return Ok(());
    };
    let path = Path::new(&agent_shim_sys::fd_path(&dir)).join(name);
    while unmount(&path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
    Ok(())
}

pub fn freeze(path: &Path) -> Result<()> {
    bind_onto_itself(path, true)
}

impl Sealed {
    /// Binds a folder onto itself, so that it cannot be renamed away with the seals in it.
    pub fn pin(&self, path: &Path) -> Result<()> {
        bind_onto_itself(path, false)
    }

    pub fn hide(&self, path: &Path) -> Result<()> {
        let Some(target) = handle(path)? else { return Ok(()) };
        let cover = match FileType::from_raw_mode(fstat(&target)?.st_mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => &self.empty_dir,
            _ => &self.empty_file,
        };
        let mount = clone_tree(cover)?;
        make_read_only(mount.as_fd())?;
        attach_to(&mount, &target, path)
    }
}
