//! Where the worktree is, for the operator may rename it while the session runs.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agent_shim_fs::disk;

pub struct Worktree {
    at_launch: &'static Path,
    handle: Option<OwnedFd>,
}

impl Worktree {
    pub fn open(path: &'static Path) -> Self {
        Self { at_launch: path, handle: disk::Cursor::default().enter(disk::bytes(path)).ok() }
    }

    /// If something else has taken its path, that is what others will use, and so what is swept.
    pub fn path(&self) -> PathBuf {
        let handle = self.handle.as_ref().filter(|_| self.at_launch.symlink_metadata().is_err());
        let is_linked = |handle: &&OwnedFd| rustix::fs::fstat(handle).is_ok_and(|it| it.st_nlink > 0);
        let now =
            handle.filter(is_linked).and_then(|it| std::fs::read_link(agent_shim_sys::fd_path(it)).ok());
        now.unwrap_or_else(|| self.at_launch.into())
    }
}
