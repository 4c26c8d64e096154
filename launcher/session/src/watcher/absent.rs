//! Keeps a command from making a path that the agent's own rules deny it to write, as the agents' sandboxes do.
//!
//! A mount needs something to stand on. While a command runs that is an empty folder, which git does not show.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{RwLock, RwLockReadGuard};

use agent_shim_fs::disk;
use agent_shim_wall as wall;
use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType, Mode, mkdirat, unlinkat};

use super::caller::Caller;
use super::mounts;
use crate::shared::Launch;

/// Sticky and writable by nobody. Other sessions know a placeholder by that, also one that a crash has left.
const MODE: u32 = 0o1500;
const MAX_TRIES: usize = 8;

/// Read while a command has placeholders.
static IN_USE: RwLock<()> = RwLock::new(());

/// One command's. Each folder has a shared lock, and the last to let go removes it.
pub struct Placeholders {
    held: Vec<(PathBuf, File)>,
    _in_use: Option<RwLockReadGuard<'static, ()>>,
}

impl Placeholders {
    /// It also seals a file again that the operator has made or replaced.
    pub fn make(launch: &Launch, caller: &Caller) -> Result<Self> {
        let plan = &launch.plan;
        let mut placeholders = Self { held: Vec::new(), _in_use: IN_USE.read().ok() };
        let (root, mut bare) = (caller.resolve(Path::new("/"))?, Vec::new());
        for path in &plan.files.write_denied {
            match path.ancestors().take_while(|it| is_absent(it)).last() {
                // Where none can be made, the command can make nothing either.
                Some(first) if plan.judge.granted.covers(first) => {
                    let held = (0..MAX_TRIES).find_map(|_| hold(first).ok());
                    placeholders.held.extend(held.map(|dir| (first.to_owned(), dir)));
                    bare.extend(
                        (mounts::seen(&root, first) == Some((FileType::Directory, false))).then_some(first),
                    );
                }
                _ => bare.extend(
                    (mounts::is_bare_file(&root, path) && !plan.agent_rewrites(path)).then_some(&**path),
                ),
            }
        }
        if !bare.is_empty() {
            let sealed = mounts::change(launch, caller.call.thread, || {
                bare.iter().try_for_each(|path| wall::freeze(path))
            });
            sealed.context("a path that its settings deny cannot be sealed")?;
        }
        Ok(placeholders)
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for (path, dir) in self.held.drain(..) {
            if let (Ok(()), Ok((parent, name))) = (dir.try_lock(), disk::parent_of(disk::bytes(&path))) {
                let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
            }
        }
    }
}

/// Call it when no command is left, so that the sweep sees none.
pub fn wait_until_removed() {
    drop(IN_USE.write());
}

fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().map_or(true, |found| found.is_dir() && found.mode() & 0o7777 == MODE)
}

/// It fails if another command is just removing the folder.
fn hold(path: &Path) -> io::Result<File> {
    let (parent, name) = disk::parent_of(disk::bytes(path))?;
    let _ = mkdirat(parent, name, Mode::from_raw_mode(MODE));
    let dir = File::from(disk::Cursor::default().list(disk::bytes(path))?);
    dir.try_lock_shared().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(1)))?;
    if dir.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(dir) }
}
