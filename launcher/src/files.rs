//! Small operations on files that several parts need.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use rustix::fs::CWD;

use crate::sweep::disk;

/// Makes a folder and those above it, closed to other users.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// What can be listed of a folder, which need not exist.
pub fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// A regular file of at most `limit` bytes, which an agent could have swapped for a link or a FIFO.
pub fn read_untrusted(path: &Path, limit: u64) -> Option<Vec<u8>> {
    disk::open_in(CWD, path).and_then(|opened| disk::read_opened(opened, limit)).ok()
}

/// A reader sees the old file or the new one, never a part, after a power cut too.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.write_all(content)?;
    new.as_file().set_permissions(Permissions::from_mode(mode))?;
    new.as_file().sync_all()?;
    Ok(new.into_temp_path().persist(path)?)
}
