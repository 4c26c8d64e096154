//! What a session sees in place of a shared folder: its own ptys, memory, or a copy-on-write layer.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, open};

use crate::mounts::{attach, copy_of, new_mount};

#[derive(Debug, Clone)]
pub enum StandIn {
    Ptys,
    Memory,
    /// The folder at this path, which is made if need be.
    Dir(PathBuf),
    /// Changes go to `store`. No overlay can be made on some file systems, nor over another user's mounts,
    /// and then `fallback` stands in, or nothing does.
    Layer {
        store: PathBuf,
        mode: u32,
        fallback: Option<PathBuf>,
    },
}

impl StandIn {
    /// The mount that is to go on `path`, detached.
    pub(crate) fn make(&self, path: &Path) -> Result<Option<OwnedFd>> {
        Ok(match self {
            Self::Ptys => {
                Some(new_mount("devpts", &[("ptmxmode", "0666".into()), ("mode", "0600".into())], &[])?)
            }
            Self::Memory => Some(new_mount("tmpfs", &[], &[])?),
            Self::Dir(source) => {
                fs::create_dir_all(path)
                    .with_context(|| format!("{} is in the way; remove it", path.display()))?;
                ensure!(!path.is_symlink(), "{} is a link; remove it", path.display());
                make_dir(source, 0o700)?;
                copy_of(source)?
            }
            Self::Layer { store, mode, fallback } => match (overlay(path, store, *mode), fallback) {
                (Err(_), Some(fallback)) => copy_of(fallback)?,
                (layer, _) => layer.ok(),
            },
        })
    }
}

fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
}

fn overlay(lower: &Path, store: &Path, mode: u32) -> io::Result<OwnedFd> {
    // The kernel leaves this mark of a volatile mount, and refuses the next one while it stands.
    let mark = store.join("work/work/incompat/volatile");
    if fs::remove_file(mark.join("dirty")).is_ok() {
        fs::remove_dir(&mark)?;
    }
    let handle = |path: &Path| open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let made = |name| {
        let path = store.join(name);
        handle(&path).or_else(|_| make_dir(&path, mode).and_then(|()| Ok(handle(&path)?)))
    };
    let layers = [("lowerdir", handle(lower)?), ("upperdir", made("upper")?), ("workdir", made("work")?)];
    // Named by descriptor, since a comma or a colon in a path would end the option.
    let options = layers.each_ref().map(|(key, fd)| (*key, agent_shim_sys::fd_path(fd)));
    // Without `volatile`, the end of each session would wait for the whole disk.
    let mount = new_mount("overlay", &options, &["userxattr", "volatile"])?;
    // The kernel makes these with mode 0, which would stop the operator's `rm -rf`.
    mark.ancestors().take(3).for_each(|dir| _ = fs::set_permissions(dir, Permissions::from_mode(0o700)));
    Ok(mount)
}

/// Covers `dir` with a tmpfs, where many small files cost a fraction and need no removal.
/// Some folders and one socket stay on the disk, each given as its source and its place in `dir`.
pub fn move_to_memory(dir: &Path, kept_dirs: &[(&Path, &Path)], kept_socket: &Path) -> Result<()> {
    let kept = kept_dirs.iter().copied().chain([(kept_socket, kept_socket)]);
    let kept: Vec<_> = kept.map(|(source, path)| Ok((copy_of(source)?, path))).collect::<Result<_>>()?;
    attach(&new_mount("tmpfs", &[("mode", "0700".into())], &[])?, dir)?;
    File::create(kept_socket)?;
    kept.iter()
        .try_for_each(|(mount, path)| attach(mount.as_ref().context("the session's folder has gone")?, path))
}
