//! The seals: a private mount namespace in which all is read-only but the granted paths.

use std::env;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, fstat};
use rustix::stdio::{stderr, stdin, stdout};

use super::layers::Slot;
use super::mounts::{attach, clone_tree, copy_of, read_only_copy_of};
use super::{handle, stand_ins};
use crate::dirs;
use crate::folder::Folder;
use crate::host::Namespaces;
use crate::paths::lies_in;
use crate::plan::{Plan, around};
use crate::sweep::Guarded;
use crate::sys::sandbox::make_read_only;

pub struct Sealed {
    /// The folders that now show a copy or a stand-in, which the session may write.
    pub copies: Vec<PathBuf>,
    empty_file: OwnedFd,
    empty_folder: OwnedFd,
}

pub fn apply(plan: &Plan, namespaces: Namespaces, folder: &Folder, slot: &Slot) -> Result<Sealed> {
    let files = &plan.files;
    namespaces.enter().context("cannot enter a mount namespace")?;

    // Every source is taken while the tree is still whole and writable.
    let mut mounts = stand_ins::make(plan, folder, slot)?;
    let (empty_file, empty_folder) = (folder.0.join("empty-file"), folder.0.join("empty"));
    File::create(&empty_file)?;
    fs::create_dir(&empty_folder)?;
    let copies: Vec<_> = mounts.iter().map(|(path, _)| path.clone()).collect();
    for path in
        files.granted().into_iter().chain(files.pinned.clone()).chain([folder.tmp(), files.caches.own()])
    {
        mounts.extend(copy_of(&path)?.map(|mount| (path, mount)));
    }
    let writable: Vec<_> = mounts.iter().map(|(path, _)| path.clone()).collect();
    mounts.extend(own_terminal()?);
    for path in read_only_within(plan, folder, &copies, &writable) {
        mounts.extend(read_only_copy_of(&path)?.map(|mount| (path, mount)));
    }
    let opened = |path: &Path| handle(path)?.with_context(|| format!("{} has gone", path.display()));
    make_read_only(opened(Path::new("/"))?.as_fd())?;

    mounts.sort_by_key(|(path, _)| path.components().count());
    for (path, mount) in &mounts {
        // A mount on top of the root would not be entered.
        ensure!(path.parent().is_some(), "`/` cannot be writable; grant the folders beneath it");
        attach(mount, path)?;
    }
    let sealed = Sealed { copies, empty_file: opened(&empty_file)?, empty_folder: opened(&empty_folder)? };
    for path in files.hidden.iter().flat_map(|hidden| around(hidden, &files.revealed)) {
        // Landlock already refuses a file outside the grants, with an error that says more than emptiness.
        if lies_in(&path, &writable) || path.is_dir() {
            sealed.hide(&path)?;
        }
    }
    Ok(sealed)
}

/// What must stay as it is although something writable is mounted above it.
fn read_only_within(plan: &Plan, folder: &Folder, copies: &[PathBuf], writable: &[PathBuf]) -> Vec<PathBuf> {
    let (files, dirs) = (&plan.files, &plan.dirs);
    let guarded = files.protected.iter().chain(&files.ours).chain([&folder.0, &dirs.cache]);
    let mut paths: Vec<_> =
        guarded.filter(|path| lies_in(path, writable) && !plan.may_be_tracked(path)).cloned().collect();
    if plan.read_only.is_some() && plan.has_project() && !writable.contains(&plan.repo.worktree) {
        let git = plan.repo.common_dir.iter();
        paths.extend(git.chain([&plan.repo.worktree]).filter(|path| lies_in(path, writable)).cloned());
    }
    // In a copy, a write to these would seem to work. A socket cannot be reached through one.
    let real =
        [dirs.home.clone()].into_iter().chain(dirs::search_path()).chain(files.sockets.iter().cloned());
    paths.extend(
        real.filter(|path| lies_in(path, copies) && !copies.contains(path) && files.grant_of(path).is_none()),
    );
    paths.sort();
    paths.dedup();
    paths
}

/// The caller's terminal has no name among the session's own ptys, so it appears as the console.
fn own_terminal() -> Result<Option<(PathBuf, OwnedFd)>> {
    let name = [stdin(), stdout(), stderr()]
        .into_iter()
        .find_map(|fd| rustix::termios::ttyname(fd, Vec::new()).ok());
    let Some(name) = name else { return Ok(None) };
    Ok(read_only_copy_of(Path::new(std::ffi::OsStr::from_bytes(name.as_bytes())))?
        .map(|mount| ("/dev/console".into(), mount)))
}

impl Sealed {
    pub fn guard_worktree(&self, plan: &Plan, guarded: &Guarded) -> Result<()> {
        for path in &guarded.pinned {
            copy_of(path)?.map_or(Ok(()), |mount| attach(&mount, path))?;
        }
        for path in guarded.read_only.iter().filter(|path| !plan.agent_rewrites(path)) {
            read_only_copy_of(path)?.map_or(Ok(()), |mount| attach(&mount, path))?;
        }
        guarded.hidden.iter().try_for_each(|path| self.hide(path))?;
        // The old working folder lies beneath the new mounts.
        let cwd = &plan.order.call.cwd;
        env::set_current_dir(cwd)
            .with_context(|| format!("cannot enter {}; start in another folder", cwd.display()))
    }

    fn hide(&self, path: &Path) -> Result<()> {
        let Some(target) = handle(path)? else { return Ok(()) };
        let cover = match FileType::from_raw_mode(fstat(&target)?.st_mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => &self.empty_folder,
            _ => &self.empty_file,
        };
        let mount = clone_tree(cover)?;
        make_read_only(mount.as_fd())?;
        attach(&mount, path)
    }
}
