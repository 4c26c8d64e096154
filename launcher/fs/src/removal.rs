//! Removing a tree that an agent shaped. Each step starts from an open folder, so no link is ever followed.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, chmod, openat2, renameat, unlinkat};

use crate::disk;

/// Folders that are not empty are moved to the top, so that no depth of nesting exhausts the descriptors.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let (parent, name) = disk::parent_of(disk::bytes(path))?;
    remove_tree_in(&parent, name)
}

pub fn remove_tree_in(parent: &OwnedFd, name: &[u8]) -> io::Result<()> {
    let top = unlock(parent, name)?;
    let (mut pending, mut moved) = (Vec::new(), 0u64);
    empty(&top, |name| {
        let _: () = pending.push(name);
        Ok(())
    })?;
    while let Some(name) = pending.pop() {
        let dir = unlock(&top, &*name)?;
        empty(&dir, |inner| {
            // A folder needs its own write bit to change its parent.
            unlock(&dir, &*inner)?;
            moved += 1;
            let new = CString::new(format!("{moved}.{}", std::process::id()))?;
            renameat(&dir, &inner, &top, &new)?;
            pending.push(new);
            Ok(())
        })?;
        unlinkat(&top, name, AtFlags::REMOVEDIR)?;
    }
    Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Removes what one call can, and hands over the names of the other folders.
fn empty(dir: &OwnedFd, mut take: impl FnMut(CString) -> io::Result<()>) -> io::Result<()> {
    disk::names(dir.as_fd())?.into_iter().try_for_each(|(name, kind)| match kind {
        FileType::Directory => unlinkat(dir, &name, AtFlags::REMOVEDIR).or_else(|_| take(name)),
        _ => Ok(unlinkat(dir, &name, AtFlags::empty())?),
    })
}

/// Opens a folder for listing, whatever mode a build has left it in.
fn unlock(parent: &OwnedFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let (flags, resolve) =
        (OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV);
    let handle = openat2(parent, name, flags | OFlags::PATH, Mode::empty(), resolve)?;
    chmod(agent_shim_sys::fd_path(&handle), Mode::RWXU)?;
    Ok(openat2(handle, ".", flags, Mode::empty(), resolve)?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::atomic::{AtomicBool, Ordering};

    use rustix::fs::{CWD, RenameFlags, renameat_with};

    use super::*;

    #[test]
    fn a_survivor_that_swaps_a_folder_for_a_link_leads_the_removal_nowhere() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (tree, kept) = (root.join("tree"), root.join("kept"));
        fs::create_dir(&kept).unwrap();
        fs::write(kept.join("file"), "").unwrap();
        for _ in 0..300 {
            let _ = fs::remove_dir_all(&tree);
            fs::create_dir_all(tree.join("dir/file")).unwrap();
            std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        let _ = renameat_with(
                            CWD,
                            tree.join("dir"),
                            CWD,
                            tree.join("link"),
                            RenameFlags::EXCHANGE,
                        );
                    }
                });
                let _ = remove_tree(&tree);
                is_done.store(true, Ordering::Relaxed);
            });
            assert!(kept.join("file").exists());
        }
    }
}
