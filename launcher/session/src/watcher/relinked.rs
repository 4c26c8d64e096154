//! Without seals: granted files that the operator saves by rename.
//!
//! Landlock's rule stays with the old file. So that is kept under a second name, and before the next program starts
//! it gets the new contents and takes its place again.

use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use agent_shim_sys::lock::has_no_writer;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::shared::Launch;

const MAX_FILES: usize = 64;
/// The session's programs wait for the copy.
const MAX_SIZE: u64 = 64 << 20;

/// Each file with its second name and its inode.
pub struct Relinked(Vec<(&'static Path, PathBuf, u64)>);

impl Relinked {
    pub fn new(Launch { plan, dir, .. }: &'static Launch) -> Self {
        let judge = &plan.judge;
        let has_own_rule = |path: &&Path| {
            !plan.kernel.has_seals()
                && !path.starts_with(&plan.repo.worktree)
                && path.parent().is_some_and(|above| judge.rule_outside(above).grant.is_err())
                && !plan.needs.outputs.iter().any(|(_, output)| output == path)
        };
        let keep = |(index, path): (usize, &'static Path)| {
            let (found, kept) =
                (path.symlink_metadata().ok()?, dir.stored(plan).join(format!("granted-{index}")));
            (found.is_file() && fs::hard_link(path, &kept).is_ok()).then(|| (path, kept, found.ino()))
        };
        let granted = judge.granted.starts().chain(judge.hidden.holes()).filter(has_own_rule);
        Self(
            std::collections::BTreeSet::from_iter(granted)
                .into_iter()
                .enumerate()
                .filter_map(keep)
                .take(MAX_FILES)
                .collect(),
        )
    }

    /// If it fails the file stays as the operator left it, and the next program tries again.
    pub fn before_exec(&self) {
        for (path, kept, inode) in &self.0 {
            if path.symlink_metadata().is_ok_and(|now| now.is_file() && now.ino() != *inode) {
                let _ = put_back(path, kept);
            }
        }
    }
}

fn put_back(path: &Path, kept: &Path) -> io::Result<()> {
    let mut new = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let (saved, old) = (new.metadata()?, kept.metadata()?);
    // Another name of the old one may be an editor's backup.
    let is_alone = |file: &Metadata| file.nlink() == 1 && (file.uid(), file.gid()) == (old.uid(), old.gid());
    if !is_alone(&saved) || !is_alone(&old) || saved.len() > MAX_SIZE || !has_no_writer(&new) {
        return Ok(());
    }
    let mut old = File::create(kept)?;
    io::copy(&mut new, &mut old)?;
    old.set_permissions(saved.permissions())?;
    old.set_times(FileTimes::new().set_modified(saved.modified()?))?;
    old.sync_all()?;
    let aside = path.with_file_name(format!(".agent-shim-{}", std::process::id()));
    let exchange = || renameat_with(CWD, &aside, CWD, path, RenameFlags::EXCHANGE);
    let version = |file: Metadata| (file.ino(), file.len(), file.modified().ok());
    fs::hard_link(kept, &aside)?;
    // The operator may have saved again meanwhile.
    if exchange().is_ok()
        && (aside.symlink_metadata().ok().map(version) != Some(version(saved)) || !has_no_writer(&new))
    {
        exchange()?;
    }
    fs::remove_file(aside)
}
