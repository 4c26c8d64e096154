//! The session's own /tmp, ptys, shared memory, caches and throwaway folders.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::layers::{self, Slot};
use super::mounts::{attach, copy_of, new_mount};
use crate::folder::Folder;
use crate::paths;

use crate::plan::Plan;

/// Returns each mount, detached, with the place where it goes.
pub fn make(plan: &Plan, folder: &Folder, slot: &Slot) -> Result<Vec<(PathBuf, OwnedFd)>> {
    if plan.host.tmpfs_holds_layers() {
        move_to_memory(folder)?;
    }
    folder.furnish(plan)?;
    let (files, tmp) = (&plan.files, Path::new("/tmp"));
    let ptys = new_mount("devpts", &[("ptmxmode", "0666".into()), ("mode", "0600".into())], &[])?;
    let mut mounts =
        vec![("/dev/pts".into(), ptys), (paths::real(Path::new("/dev/shm")), new_mount("tmpfs", &[], &[])?)];
    if files.grant_of(tmp).is_none() {
        // No overlay can be made on some file systems, nor over another user's mounts. TMPDIR then stands in.
        let layer = layers::overlay(tmp, &folder.0, 0o1777).ok();
        mounts.extend(
            layer.map_or_else(|| copy_of(&folder.tmp()), |layer| Ok(Some(layer)))?.map(|it| (tmp.into(), it)),
        );
    }
    for cache in
        files.caches.each.iter().filter(|it| !files.is_hidden(&it.operators) && it.operators.is_dir())
    {
        mounts.extend(slot.layer_over(cache).ok().map(|layer| (cache.operators.clone(), layer)));
    }
    for path in plan.all_needs().flat_map(|needs| &needs.copied).map(|path| paths::real(path)) {
        let layer = layers::overlay(&path, &folder.0.join(mounts.len().to_string()), 0o700);
        mounts.extend(layer.ok().map(|layer| (path, layer)));
    }
    for path in &files.throwaway {
        fs::create_dir_all(path).with_context(|| format!("{} is in the way; remove it", path.display()))?;
        ensure!(!path.is_symlink(), "{} is a link; remove it", path.display());
        let empty = folder.0.join(mounts.len().to_string());
        fs::create_dir(&empty)?;
        fs::set_permissions(&empty, Permissions::from_mode(0o700))?;
        mounts.extend(copy_of(&empty)?.map(|mount| (path.clone(), mount)));
    }
    Ok(mounts)
}

/// Covers the session's folder with a tmpfs, where its many small files cost a fraction and need no removal.
/// TMPDIR and the gate's socket stay on the disk.
fn move_to_memory(folder: &Folder) -> Result<()> {
    let kept = [(copy_of(&folder.tmp())?, folder.tmp()), (copy_of(&folder.socket())?, folder.socket())];
    attach(&new_mount("tmpfs", &[("mode", "0700".into())], &[])?, &folder.0)?;
    File::create(folder.socket())?;
    kept.iter()
        .try_for_each(|(mount, path)| attach(mount.as_ref().context("the session's folder has gone")?, path))
}
